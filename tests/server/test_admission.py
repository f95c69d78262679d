"""The limits on bytes in flight and on heavy work, and who waits at them."""

import asyncio
import gzip
import threading

import pytest

from tests.support.edge import PATIENCE, body_of, connection_to, error_in, eventually, feed_for, head_of
from tests.support.histories import TOOLS, opening, prose, run, step, user
from tests.support.wire import PATHS
from trimtab.conversation.pacing import give_way
from trimtab.engine import past

CHAT = PATHS["openai"]
TIGHT = {"max_inflight_mib": 4, "queue_seconds": 0.05}


def pictured(size, dialect="openai", **fields):
    """A body that is large, and no work."""
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "QUJD" * (size // 4)}}
    return body_of(dialect, [user([{"type": "text", "text": "What is this?"}, picture])], **fields)


async def admission(proxy, family):
    return {
        limit: value for limit, value in (await proxy.metrics()).by("limit", f"admission_{family}").items() if value
    }


async def until(proxy, family, wanted):
    async def reached():
        return await admission(proxy, family) == wanted

    await eventually(reached)


async def holding(proxy, size=1_500_000):
    """A request that holds its body until the feed ends."""
    feed = feed_for(proxy, "openai", stream=False)
    held = asyncio.create_task(proxy.client.post(CHAT, content=pictured(size)))
    await feed.asked.wait()
    return feed, held


async def in_chunks(body):
    for start in range(0, len(body), 50_000):
        yield body[start : start + 50_000]


@pytest.fixture
def endless(monkeypatch):
    """Deciding a long history goes on until `end` is set, or until it is abandoned."""

    class Endless:
        began, stopped, end = threading.Semaphore(0), threading.Event(), threading.Event()

    def decide_each(decided, ends, *arguments, real=past.decide_each):
        if len(ends) >= 40:
            Endless.began.release()
            try:
                while not Endless.end.wait(0.002):
                    give_way()
            finally:
                Endless.stopped.set()
        return real(decided, ends, *arguments)

    monkeypatch.setattr(past, "decide_each", decide_each)
    yield Endless
    Endless.end.set()


def heavy(proxy, task, **options):
    return asyncio.create_task(proxy.chat(run(40, lines=120, task=task), tools=TOOLS, **options))


async def test_past_the_bytes_in_flight_a_large_body_gets_a_503_in_its_dialect_and_smaller_ones_pass(start):
    proxy = await start(**TIGHT)
    feed, held = await holding(proxy)
    for dialect in ("openai", "ollama", "responses", "messages"):
        response = await proxy.client.post(PATHS[dialect], content=pictured(1_500_000, dialect))
        assert (response.status_code, response.headers["retry-after"]) == (503, "5")
        assert "--max-inflight-mib" in error_in(dialect, response.json())
    assert (await proxy.client.post("/api/context/inspect", content=pictured(1_500_000))).status_code == 503
    assert (await proxy.client.post(CHAT, content=pictured(900_000))).status_code == 200
    assert await admission(proxy, "refusals_total") == {"large_bodies": 5}
    feed.end()
    await held
    await until(proxy, "fill_ratio", {})


@pytest.mark.parametrize("sent", ["chunked", "gzip"])
async def test_a_body_that_hides_its_size_is_counted_too(start, sent):
    def post(size):
        if sent == "chunked":
            return proxy.client.post(CHAT, content=in_chunks(pictured(size)))
        return proxy.client.post(CHAT, content=gzip.compress(pictured(size)), headers={"content-encoding": "gzip"})

    proxy = await start(**TIGHT)
    feed, held = await holding(proxy)
    assert [(await post(size)).status_code for size in (1_500_000, 500_000)] == [503, 200]
    feed.end()
    await held
    assert (await post(5_000_000)).status_code == 200
    await until(proxy, "fill_ratio", {})


async def test_a_queued_body_is_served_when_room_comes_and_tiny_ones_and_notes_never_wait(start):
    proxy = await start(max_inflight_mib=1)
    feed, held = await holding(proxy, 500_000)
    queued = asyncio.create_task(proxy.client.post(CHAT, content=pictured(200_000)))
    await until(proxy, "queued", {"small_bodies": 1})
    await proxy.sent(opening())
    note = b'{"text": "Gate 2 closes at noon."' + b" " * 200_000 + b"}"
    assert (await proxy.client.post("/api/context/notes", content=note)).status_code == 201
    assert not queued.done()
    feed.end()
    await held
    assert (await queued).status_code == 200


async def test_heavy_work_takes_turns_and_light_work_passes_it(start, endless):
    proxy = await start()
    herd = [heavy(proxy, f"Task {number}.") for number in range(3)]
    await until(proxy, "queued", {"heavy_work": 2})
    for lines in (600, 2000):
        await proxy.sent(opening() + step(0, prose(0, lines)), tools=TOOLS)
    assert (await proxy.client.post("/api/context/notes", json={"text": "Gate 2 closes at noon."})).status_code == 201
    assert not any(request.done() for request in herd)
    endless.end.set()
    assert [response.status_code for response in await asyncio.gather(*herd)] == [200] * 3
    await until(proxy, "fill_ratio", {})


async def test_heavy_work_that_gets_no_turn_gets_a_503_except_in_shadow_mode(start, endless):
    proxy = await start(**TIGHT, max_heavy=2)
    running = [heavy(proxy, task) for task in ("One.", "Two.")]
    for _ in running:
        assert await asyncio.to_thread(endless.began.acquire, timeout=PATIENCE)
    response = await heavy(proxy, "Three.")
    assert (response.status_code, "retry-after" in response.headers, "--max-heavy" in response.text) == (
        503,
        True,
        True,
    )
    assert not proxy.upstream.prompts
    shadow = await heavy(proxy, "Four.", headers={"x-trimtab-mode": "shadow"})
    assert proxy.upstream.last.body == shadow.request.content
    endless.end.set()
    await asyncio.gather(*running)
    assert (await proxy.metrics()).total("fail_opens_total") == 0


async def test_work_stops_when_its_client_leaves_whether_it_runs_or_waits(start, endless):
    proxy = await start()
    running = heavy(proxy, "One.")
    assert await asyncio.to_thread(endless.began.acquire, timeout=PATIENCE)
    queued = heavy(proxy, "Two.")
    await until(proxy, "queued", {"heavy_work": 1})
    queued.cancel()
    await until(proxy, "queued", {})
    running.cancel()
    assert await asyncio.to_thread(endless.stopped.wait, PATIENCE)
    await until(proxy, "fill_ratio", {})
    assert not endless.began.acquire(blocking=False) and not proxy.upstream.prompts
    endless.end.set()
    assert (await heavy(proxy, "One.")).status_code == 200
    assert (await proxy.metrics()).total("fail_opens_total") == 0


@pytest.mark.parametrize("path", [CHAT, "/api/context/notes", "/v1/embeddings"])
@pytest.mark.parametrize("mode", ["enforce", "shadow"])
async def test_a_stalled_upload_gets_a_408_and_gives_its_room_back(start, path, mode):
    proxy = await start(f"mode: {mode}", upload_timeout=0.1)
    async with connection_to(proxy.url) as (reader, writer):
        writer.write(head_of(path, 500_000) + b'{"model": ')
        answer = await reader.read()
    assert answer.startswith(b"HTTP/1.1 408") and b"stopped arriving" in answer
    await until(proxy, "fill_ratio", {})


async def test_a_trickle_keeps_no_room_for_ever(start):
    proxy = await start(upload_timeout=0.3)
    async with connection_to(proxy.url) as (reader, writer):
        writer.write(head_of(CHAT, 500_000))
        answer = asyncio.create_task(reader.readline())
        while not answer.done():
            writer.write(b" ")
            await asyncio.wait([answer], timeout=0.02)
    assert answer.result().startswith(b"HTTP/1.1 408")
