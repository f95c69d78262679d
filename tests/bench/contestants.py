"""Starts the servers of a row, each a process of its own on loopback, and reads their clocks from outside."""

import asyncio
import os
import signal
import subprocess
import sys
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
import psutil

from tests.support import wire
from tests.support.lab import free_port

ROOT = Path(__file__).parents[2]
START_SECONDS = 120
# The key is the one that the kit gives LiteLLM.
HEADERS = {"authorization": "Bearer sk-replay", "content-type": "application/json"}
TRIMTAB = (sys.executable, "-m", "trimtab", "serve", "--port", "{port}", "--upstream", "{upstream}")
PAUSABLE = (sys.executable, "-m", "tests.bench.pausable", *TRIMTAB[3:])
_ENDINGS = {"openai": b"[DONE]", "ollama": b'"done"', "messages": b"message_stop", "responses": b"response.completed"}


class BadReply(Exception):
    pass


class Server:
    def __init__(self, url, pid, client, start_seconds):
        self.url, self.start_seconds = url, start_seconds
        self._process, self._client = psutil.Process(pid), client

    async def ask(self, body, dialect="openai"):
        """The seconds until the whole reply was here."""
        began = time.perf_counter()
        async with self._client.post(self.url + wire.PATHS[dialect], data=aiohttp.BytesPayload(body)) as response:
            reply = await response.read()
        seconds = time.perf_counter() - began
        if response.status != 200 or _ENDINGS[dialect] not in reply:
            raise BadReply(f"{self.url} answered {response.status}: {reply[-300:]!r}")
        return seconds

    async def get(self, target):
        async with self._client.get(self.url + target, raise_for_status=True) as response:
            return await response.read()

    async def count(self, metric):
        """The sum of a counter of trimtab's over its labels."""
        async with self._client.get(f"{self.url}/metrics") as response:
            lines = (await response.text()).splitlines()
        return int(sum(float(line.rpartition(" ")[2]) for line in lines if line.startswith(metric)))

    def cpu_seconds(self):
        if sys.platform == "linux":  # The process's own clock: psutil's figure moves in steps of 10 ms.
            return time.clock_gettime(~self._process.pid << 3 | 2)
        return sum(self._process.cpu_times()[:2])

    def skip_an_hour(self):
        """For one that was started as `PAUSABLE`."""
        self._process.send_signal(signal.SIGUSR1)

    def command(self):
        return self._process.cmdline()

    def megabytes(self):
        return self._process.memory_info().rss / 1e6


class Arena(AsyncExitStack):
    """`scale` is the share of each row's full load, and `kit` the folder with the peers and the referee, or None."""

    def __init__(self, kit, scale):
        super().__init__()
        self.kit, self.scale = kit, scale

    async def __aenter__(self):
        self.folder = Path(self.enter_context(TemporaryDirectory(prefix="trimtab-bench-")))
        connector = aiohttp.TCPConnector(limit=0, keepalive_timeout=3)
        self._client = await self.enter_async_context(aiohttp.ClientSession(connector=connector, headers=HEADERS))
        self.upstream = await self._start([sys.executable, "-m", "tests.bench.model_server", "{port}"], "")
        return self

    def scaled(self, amount):
        return max(round(amount * self.scale), 1)

    async def trimtab(self, *options, policy="", command=TRIMTAB):
        """With the defaults: the balanced preset, a SQLite file, and a log line for each request."""
        policies = self.enter_context(TemporaryDirectory(dir=self.folder))
        await asyncio.to_thread(Path(policies, "default.yaml").write_text, policy)
        return await self._start([*command, "--policies", policies, *options], self.upstream.url)

    async def bare(self):
        return await self._start([sys.executable, "-m", "tests.bench.bare", "{port}", "{upstream}"], self.upstream.url)

    async def cliff(self):
        return await self._start(self.peer("cliff"), self.upstream.url)

    async def headroom(self):
        return await self._start(self.peer("headroom"), self.upstream.url)

    async def litellm(self):
        return await self._start(self.peer("litellm"), self.upstream.url)

    def peer(self, name):
        """Its command. It is installed first, so that no start includes an install."""
        subprocess.run([self.kit / "peers/start", name], check=True)
        return [str(self.kit / "peers/start"), name, "{port}", "{upstream}"]

    async def _start(self, command, upstream):
        port, began = free_port(), time.perf_counter()
        words = [word.replace("{port}", str(port)).replace("{upstream}", upstream) for word in command]
        process, log = self._spawn(words, self.folder / str(port))
        while not await _listens(port):
            if process.poll() is not None or time.perf_counter() - began > START_SECONDS:
                raise RuntimeError(f"{' '.join(words)} did not start:\n{log.read_text(errors='replace')[-2000:]}")
            await asyncio.sleep(0.01)
        return Server(f"http://127.0.0.1:{port}", process.pid, self._client, time.perf_counter() - began)

    def _spawn(self, words, state):
        state.mkdir(exist_ok=True)
        env = clean_environment() | {"XDG_STATE_HOME": str(state)}
        with (state / "log").open("wb") as log:
            process = subprocess.Popen(words, cwd=ROOT, env=env, stdout=log, stderr=log, start_new_session=True)
        self.callback(_stop, process)
        return process, state / "log"


def clean_environment():
    """The user's own settings must not send the load to their store."""
    return {name: value for name, value in os.environ.items() if not name.startswith("TRIMTAB_")}


def _stop(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


async def _listens(port):
    try:
        _, writer = await asyncio.open_connection("127.0.0.1", port)
    except OSError:
        return False
    writer.close()
    return True
