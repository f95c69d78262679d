"""Two `trimtab serve` processes on one real Redis take turns at a conversation."""

import asyncio
import re
import sys
from contextlib import ExitStack
from itertools import pairwise

import httpx

from tests.support.histories import TOOLS, prose, run, step
from tests.support.lab import SLOW_SECONDS, free_port, running
from tests.support.proxy import FakeUpstream
from tests.support.redis_server import RedisServer

POLICY = "budget: {max_tokens: 6000}"
NOTE = "The nightly export fails when the staging disk is full."
LATER_NOTE = "The nightly export fails if its code word, PELICAN-7, has expired."


class Replica(ExitStack):
    def __init__(self, folder, upstream, store):
        super().__init__()
        self._log, self._flags = folder / "replicas.log", {"upstream": upstream, "store": store, "policies": folder}

    def restart(self):
        """With SIGKILL, so nothing is saved on the way out."""
        self.close()
        flags = self._flags | {"port": free_port()}
        self.url = f"http://127.0.0.1:{flags['port']}"
        command = [sys.executable, "-m", "trimtab", "serve", *(f"--{name}={value}" for name, value in flags.items())]
        self.enter_context(running(command, self._log, f"{self.url}/readyz"))


def recalling(seen):
    return {"calls": [("context_recall", {"ref": re.search(r"ref=([\w-]+)", seen.text)[1], "lines": "20-22"})]}


async def test_replicas_keep_one_prefix_across_a_restart(start, tmp_path):
    (tmp_path / "default.yaml").write_text(POLICY)
    upstream = await start.enter_async_context(FakeUpstream(window=32_768).running())
    client = await start.enter_async_context(httpx.AsyncClient(timeout=SLOW_SECONDS, trust_env=False))
    redis = start.enter_context(RedisServer(tmp_path))
    one, other = (start.enter_context(Replica(tmp_path, upstream.url, redis.url)) for _ in range(2))
    await asyncio.gather(asyncio.to_thread(one.restart), asyncio.to_thread(other.restart))

    async def post(replica, path, **body):
        response = await client.post(replica.url + path, json=body)
        assert response.is_success, response.text

    async def chat(replica, messages):
        await post(replica, "/v1/chat/completions", model="m", messages=messages, tools=TOOLS)
        return upstream.last

    await post(other, "/api/context/notes", text=NOTE)
    assert NOTE in (await chat(one, run(0))).text
    await post(one, "/api/context/notes", text=LATER_NOTE)
    for steps in range(1, 9):
        await chat((one, other)[steps % 2], run(steps))

    history = run(9)
    upstream.script += [recalling, {"calls": [("read_file", {"path": "src/part_9_0.py"})]}]
    prompts = [await chat(other, history)]
    for number, replica in enumerate((one, other, one, other), start=9):
        if number == 11:
            await asyncio.to_thread(one.restart)
        history += step(number, f"Step {number} is fine.")
        prompts.append(await chat(replica, history))

    assert all(later.extends(earlier) for earlier, later in pairwise(prompts))
    assert "\n".join(prose(0, 60).split("\n")[19:22]) in prompts[-1].results
    assert {seen.texts[1] for seen in upstream.prompts} == {upstream.prompts[0].texts[1]}

    # A new conversation gets the later note, so it was the pin that kept it out of this one.
    assert LATER_NOTE in (await chat(one, run(0))).text
    assert LATER_NOTE not in prompts[-1].text
