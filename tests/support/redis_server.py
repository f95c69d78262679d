"""A real Redis of the test's own, on a free loopback port, that can be frozen, killed and restarted."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


def redis_binary():
    """Skips the test where there is no Redis, or fails it under TRIMTAB_REQUIRE_REAL=1."""
    lab = os.environ.get("TRIMTAB_LAB")
    found = shutil.which("redis-server") or (lab and shutil.which(Path(lab, "redis/bin/redis-server")))
    if not found:
        stop = pytest.fail if os.environ.get("TRIMTAB_REQUIRE_REAL") == "1" else pytest.skip
        stop("no redis-server on PATH or in $TRIMTAB_LAB/redis/bin")
    return found


class RedisServer:
    """Use as `with RedisServer(tmp_path) as server`. It keeps nothing across a restart unless `options` say so."""

    def __init__(self, folder, *options, password=None):
        self._command = [redis_binary(), "--bind", "127.0.0.1", "--dir", str(folder), "--save", "", *options]
        self._command += ["--requirepass", password] if password else []
        self._password = password
        self._process = None
        # Holding the port, without listening, keeps other tests off it while this Redis is down.
        self._reservation = socket.socket()
        self._reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self._reservation.bind(("127.0.0.1", 0))
        self.port = self._reservation.getsockname()[1]
        self.url = f"redis://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        self._reservation.close()

    def start(self):
        self._process = subprocess.Popen([*self._command, "--port", str(self.port)], stdout=subprocess.DEVNULL)
        give_up = time.monotonic() + 30
        while self._process.poll() is None and time.monotonic() < give_up:
            try:
                self.command("PING")
                return
            except redis.ConnectionError:
                time.sleep(0.01)
        self.kill()
        raise RuntimeError("redis-server did not start")

    def command(self, *words):
        with redis.Redis("127.0.0.1", self.port, password=self._password, retry=Retry(NoBackoff(), 0)) as client:
            return client.execute_command(*words)

    def freeze(self):
        """It goes on accepting connections, and never replies."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def fill(self):
        self.command("CONFIG", "SET", "maxmemory", 1)

    def make_room(self):
        self.command("CONFIG", "SET", "maxmemory", 0)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.kill()
        self.start()
