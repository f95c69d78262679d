"""Two `trimtab serve` processes take turns at several conversations while their Redis primary is killed."""

import asyncio
import json
import re
import sys
from itertools import count, pairwise

import httpx
import pytest

from tests.support.histories import TOOLS, run, step
from tests.support.lab import SLOW_SECONDS, free_port, running
from tests.support.proxy import FakeUpstream
from tests.support.redis_groups import PASSWORD, Cluster, Sentinels
from trimtab.cli.main import main
from trimtab.store.redis_keys import Layout

# The opening history is cut to the budget. The steps after it are too small to need another cut.
POLICY = "budget: {max_tokens: 12000}"
NOTES = "/api/context/notes"
CONVERSATIONS = 4
STEP_SECONDS = 0.2


def recalling(seen):
    return {"calls": [("context_recall", {"ref": re.search(r"ref=([\w-]+)", seen.text)[1], "lines": "20-22"})]}


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_a_killed_primary_fails_no_chat_and_loses_no_replicated_note(start, tmp_path, capsys, kind):
    (tmp_path / "default.yaml").write_text(POLICY)
    upstream = await start.enter_async_context(FakeUpstream(window=131_072).running())
    client = await start.enter_async_context(httpx.AsyncClient(timeout=SLOW_SECONDS, trust_env=False))
    group = Sentinels(tmp_path, replicas=1, sentinels=3) if kind == "sentinel" else Cluster(tmp_path, replicas=1)
    redis = await asyncio.to_thread(start.enter_context, group)

    def serve(port):
        flags = {"upstream": upstream.url, "store": redis.url, "policies": tmp_path, "port": port}
        command = [sys.executable, "-m", "trimtab", "serve", *(f"--{name}={value}" for name, value in flags.items())]
        start.enter_context(running(command, tmp_path / "proxies.log", f"http://127.0.0.1:{port}/readyz"))
        return f"http://127.0.0.1:{port}"

    proxies = await asyncio.gather(*(asyncio.to_thread(serve, free_port()) for _ in range(2)))
    tasks = [f"Job {number}: find out why the nightly export fails." for number in range(CONVERSATIONS)]
    prompts, is_over = {task: [] for task in tasks}, asyncio.Event()

    async def chat(proxy, task, history):
        body = {"model": "m", "messages": history, "tools": TOOLS}
        response = await client.post(f"{proxy}/v1/chat/completions", json=body)
        assert response.status_code == 200, response.text
        prompts[task].append(next(seen for seen in reversed(upstream.prompts) if task.encode() in seen.body))

    async def converse(task):
        history = run(20, task=task)
        for number in count(20):
            if is_over.is_set():
                return
            history += step(number, "Fine.")
            await chat(proxies[number % 2], task, history)
            await asyncio.sleep(STEP_SECONDS)

    async def steps(more):
        goals = {task: len(sent) + more for task, sent in prompts.items()}
        while any(len(prompts[task]) < goal for task, goal in goals.items()):  # noqa: ASYNC110
            await asyncio.sleep(STEP_SECONDS)

    async def add_note(proxy, text):
        """Returns how often it was refused first."""
        refusals = 0
        while (response := await client.post(proxy + NOTES, json={"text": text, "key": text})).status_code == 503:
            refusals += 1
            await asyncio.sleep(0.1)
        assert response.is_success, response.text
        return refusals

    # Each conversation gets what only the store can give the other proxy: an attached note, and a hidden turn.
    notes = ["The nightly export fails when the staging disk is full.", "One proxy is back.", "So is the other."]
    await add_note(proxies[0], notes[0])
    for task in tasks:
        await chat(proxies[0], task, run(0, task=task))
        upstream.script += [recalling, {"calls": [("read_file", {"path": "src/part_20_0.py"})]}]
        await chat(proxies[1], task, run(20, task=task))
        del prompts[task][0]
        assert notes[0] in prompts[task][0].text and b'"lines' in prompts[task][0].body.replace(b"\\", b"")

    async with asyncio.timeout(SLOW_SECONDS), asyncio.TaskGroup() as load:
        for task in tasks:
            load.create_task(converse(task))
        await steps(3)
        primary = redis.primary_of(Layout().notes("notes", "default"))
        await asyncio.to_thread(redis.wait_for_replicas, primary)
        primary.kill()
        assert sum(await asyncio.gather(*map(add_note, proxies, notes[1:]))) > 0
        await steps(8)
        is_over.set()

    for proxy in proxies:
        held = (await client.get(proxy + NOTES)).json()["notes"]
        assert set(notes) <= {note["text"] for note in held}
        assert "default" in (await client.get(f"{proxy}/trimtab/")).text
        await client.get(f"{proxy}/api/context/requests")  # writes what waited out the outage
    assert await asyncio.to_thread(main, ["stats", "--json", "--store", redis.url]) == 0
    # A batch that the primary acknowledged in its last moment may not have reached the replica.
    sent, (recorded,) = sum(map(len, prompts.values())) + CONVERSATIONS, json.loads(capsys.readouterr().out)["rows"]
    assert sent - 3 * CONVERSATIONS <= recorded["requests"] <= sent
    assert PASSWORD not in (tmp_path / "proxies.log").read_text()
    breaks = [sum(not later.extends(earlier) for earlier, later in pairwise(sent)) for sent in prompts.values()]
    assert max(breaks) <= 1, breaks
