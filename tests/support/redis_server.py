"""A real Redis of the test's own, on a free loopback port, that can be frozen, killed and restarted."""

import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import redis
import trustme
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.lab import missing


def redis_binary():
    lab = os.environ.get("TRIMTAB_LAB")
    found = shutil.which("redis-server") or (lab and shutil.which(Path(lab, "redis/bin/redis-server")))
    return found or missing("no redis-server on PATH or in $TRIMTAB_LAB/redis/bin")


def reserved_port():
    """Holding a port, without listening, keeps other tests off it while its Redis is down."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


def certificates(folder):
    """Writes an authority's certificate, and one that it signed for 127.0.0.1."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    return folder


class RedisServer:
    """Use as `with RedisServer(tmp_path) as server`. It keeps nothing across a restart unless `options` say so.

    `tls` is the folder that `certificates` filled. `sentinel` is the text of a sentinel's configuration.
    """

    def __init__(self, folder, *options, password=None, tls=None, sentinel=None):
        self._reservation = reserved_port()
        self.port = self._reservation.getsockname()[1]
        self._command = [redis_binary()]
        if sentinel:
            Path(folder, "sentinel.conf").write_text(sentinel)
            self._command += [f"{folder}/sentinel.conf", "--sentinel"]
        self._command += ["--bind", "127.0.0.1", "--dir", str(folder), "--save", "", *options]
        self._command += ["--requirepass", password] if password else []
        self._command += ["--port", "0" if tls else str(self.port)]
        self._login = {"password": password}
        self._process = self._client = None
        self.url = f"redis{'s' if tls else ''}://{f':{password}@' if password else ''}127.0.0.1:{self.port}/0"
        if tls:
            self._command += ["--tls-port", str(self.port), "--tls-auth-clients", "no", "--tls-replication", "yes"]
            self._command += ["--tls-cert-file", f"{tls}/server.pem", "--tls-key-file", f"{tls}/server.pem"]
            self._command += ["--tls-ca-cert-file", f"{tls}/ca.pem"]
            self._login |= {"ssl": True, "ssl_ca_certs": f"{tls}/ca.pem"}
            self.url += f"?ssl_ca_certs={tls}/ca.pem"

    @property
    def primaries(self):
        return [self]

    @property
    def is_running(self):
        return self._process.poll() is None

    def primary_of(self, key):
        return self

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.kill()
        self._reservation.close()

    def start(self):
        self._process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        self._client = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0), protocol=2, **self._login)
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
        return self._client.execute_command(*words)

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
        self._client.close()
        self._process.kill()
        self._process.wait()

    def restart(self):
        self.kill()
        self.start()
