import asyncio
import gzip
import socket

import pytest

from tests.support import wire
from tests.support.edge import (
    CLEARING,
    PATIENCE,
    Feed,
    body_of,
    both_kinds,
    connection_to,
    error_in,
    eventually,
    every_dialect,
    feed_for,
    head_of,
    nobody_at,
    outcomes,
    raw_answer,
    streamed,
)
from tests.support.wire import PATHS, read_reply

NOT_HTTP = [
    b"",
    b"\x16\x03\x01 junk\r\n\r\n",
    b"HTTP/1.1 999 What\r\nContent-Length: 0\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nX-Odd: a\x01b\r\nContent-Length: 0\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nContent-Length: many\r\n\r\n",
]


def last_event(received):
    return wire.events_in(received.rstrip().rpartition(b"\n")[2])[-1]


def is_error(event):
    return "error" in event or event.get("type") in ("error", "response.failed")


async def test_a_dead_upstream_gives_a_502_in_the_clients_shape_and_one_log_line(start, log):
    with socket.socket() as reserved:
        proxy = await start(upstream=nobody_at(reserved))
        for dialect, path in PATHS.items():
            for body in (body_of(dialect), body_of(dialect, stream=True), b"junk"):
                response = await proxy.client.post(path, content=body)
                assert response.status_code == 502
                assert "connection refused" in error_in(dialect, response.json())
        for dialect, path in (("ollama", "/api/tags"), ("openai", "/v1/models"), ("messages", "/v1/messages/batches")):
            response = await proxy.client.get(path)
            assert response.status_code == 502
            assert proxy.upstream.url in error_in(dialect, response.json())
        assert await outcomes(proxy, 15) == {"upstream_error": 15}
        assert (await proxy.client.get("/readyz")).status_code == 200
    assert len([line for line in log.messages if line.startswith("502 ") and "connection refused" in line]) == 18


@every_dialect
async def test_an_answer_that_is_not_http_gives_a_502_and_nothing_is_resent(start, dialect):
    proxy = await start()
    for body in (body_of(dialect), body_of(dialect, stream=True), b"passed on as it is"):
        for answer in NOT_HTTP:
            proxy.upstream.script.append(raw_answer(answer))
            response = await proxy.client.post(PATHS[dialect], content=body)
            assert response.status_code == 502, answer
            assert "upstream" in error_in(dialect, response.json())
    assert len(proxy.upstream.prompts) == 3 * len(NOT_HTTP)


async def test_silence_past_the_read_timeout_is_a_504_or_a_broken_stream(start):
    proxy = await start(read_timeout=1)

    async def stall(dialect, midway):
        return await streamed(proxy.client, PATHS[dialect], body_of(dialect, stream=True, midway=midway))

    async def stalling(request):
        dialect = next(name for name, path in PATHS.items() if path == request.path)
        first = wire.reply_events(dialect, "hi")[:1] if (await request.json())["midway"] else []
        return await Feed(wire.content_type(dialect, True)).write(*first).answer(request)

    cases = [(dialect, midway) for dialect in PATHS for midway in (False, True)]
    proxy.upstream.script += [stalling] * len(cases)
    results = await asyncio.gather(*(stall(*case) for case in cases))
    for (_, midway), (response, received, whole) in zip(cases, results, strict=True):
        assert (response.status_code, whole) == ((200, False) if midway else (504, True))
        assert b"read timeout" in received and is_error(last_event(received))
    assert len(proxy.upstream.prompts) == len(cases)


async def test_a_reply_may_take_longer_in_all_than_the_read_timeout(start):
    proxy = await start(read_timeout=2)
    feed, events = feed_for(proxy, "openai"), wire.reply_events("openai", "slow")
    response = asyncio.create_task(proxy.client.post(PATHS["openai"], content=body_of("openai", stream=True)))
    for _ in range(25):
        feed.write(b": ping\n\n")
        await asyncio.sleep(0.1)
    feed.write(*events).end()
    assert read_reply("openai", (await response).content)[:3] == ("slow", [], 1)


@every_dialect
async def test_a_stream_that_breaks_never_looks_complete(start, dialect, log):
    proxy, events = await start(CLEARING), wire.reply_events(dialect, "onetwo")
    for body in both_kinds(dialect, stream=True):
        for pieces in (events[:1], [events[0], events[1][:25]]):
            for ending in (Feed.die, Feed.end):
                ending(feed_for(proxy, dialect).write(*pieces))
                _, received, whole = await streamed(proxy.client, PATHS[dialect], body)
                assert whole == (ending is Feed.end)
                assert is_error(last_event(received))
                assert b"[DONE]" not in received
    assert await outcomes(proxy, 8) == {"broken": 8}
    assert len(proxy.upstream.prompts) == len(log.messages) == 8


@every_dialect
async def test_an_unstreamed_reply_that_breaks_or_does_not_inflate_is_a_502(start, dialect):
    proxy, reply = await start(CLEARING), wire.reply_body(dialect, "hi")
    for body in both_kinds(dialect):
        feed_for(proxy, dialect, False).write(reply[:30]).die()
        for damaged in (reply, gzip.compress(reply)[:-9]):
            feed_for(proxy, dialect, False, headers={"content-encoding": "gzip"}).write(damaged).end()
        for _ in range(3):
            response = await proxy.client.post(PATHS[dialect], content=body)
            assert response.status_code == 502
            assert "upstream" in error_in(dialect, response.json())


async def test_a_passed_through_reply_that_breaks_is_broken_for_the_client_too(start):
    proxy = await start()
    proxy.upstream.routes["/api/pull"] = Feed().write(b"half").die().answer
    assert (await streamed(proxy.client, "/api/pull", b"{}"))[1:] == (b"half", False)


@every_dialect
async def test_junk_in_a_200_is_passed_on(start, dialect):
    proxy = await start(CLEARING)
    for body in both_kinds(dialect) + both_kinds(dialect, stream=True):
        for junk, headers in (
            (b"<html>\xff\x00</html>", {}),
            (b"[1, 2]", {}),
            (b"\x01", {"content-encoding": "x-new"}),
        ):
            proxy.upstream.script.append(Feed("text/html", headers).write(junk).end().answer)
            response = await proxy.client.post(PATHS[dialect], content=body)
            assert (response.status_code, response.content) == (200, junk)
            assert response.headers.get("content-encoding") == headers.get("content-encoding")


@every_dialect
async def test_an_event_of_megabytes_arrives_whole(start, dialect):
    proxy, text = await start(CLEARING), "ab" * (1 << 20)
    for body in both_kinds(dialect, stream=True):
        feed_for(proxy, dialect).write(*wire.reply_events(dialect, text)).end()
        response = await proxy.client.post(PATHS[dialect], content=body)
        assert read_reply(dialect, response.content)[:3] == (text, [], 1)


@every_dialect
async def test_a_client_that_hangs_up_closes_the_upstream_request(start, dialect):
    proxy = await start(CLEARING)
    first = b"".join(wire.reply_events(dialect, "hi")[: -3 if dialect == "openai" else -2] or [b"{}\n"])
    cases = [(body, b"") for body in [*both_kinds(dialect), *both_kinds(dialect, stream=True), b"unreadable"]]
    cases += [(body, first) for body in [*both_kinds(dialect, stream=True), b"unreadable"]]
    for body, begun in cases:
        feed = feed_for(proxy, dialect)
        async with connection_to(proxy.url) as (reader, writer):
            writer.write(head_of(PATHS[dialect], len(body)) + body)
            await feed.asked.wait()
            if begun:
                feed.write(begun)
                await reader.readuntil(b"{")
        await asyncio.wait_for(feed.closed.wait(), PATIENCE)
    assert await outcomes(proxy, len(cases)) == {"disconnected": len(cases)}
    assert (await proxy.metrics()).total("requests_in_flight") == 0


@every_dialect
async def test_a_client_that_leaves_at_the_end_marker_was_served(start, dialect):
    proxy, body, events = await start(), body_of(dialect, stream=True), wire.reply_events(dialect, "hi")
    feed_for(proxy, dialect).write(*events)
    async with connection_to(proxy.url) as (reader, writer):
        writer.write(head_of(PATHS[dialect], len(body)) + body)
        await reader.readuntil(events[-1])
    assert await outcomes(proxy, 1) == {"unchanged": 1}
    assert (await proxy.metrics()).total("upstream_tokens_total", kind="completion") == 5


async def test_hanging_up_ends_a_pull_and_an_upload_never_looks_whole(start, log):
    proxy, feed, ends = await start(), Feed(), []

    async def receive(request):
        ends.append("begun")
        try:
            await request.read()
            ends.append("whole")
        except (asyncio.CancelledError, ConnectionError):
            ends.append("cut")
            raise

    proxy.upstream.routes |= {"/api/pull": feed.answer, "/api/blobs/x": receive}
    async with connection_to(proxy.url) as (_, writer):
        writer.write(head_of("/api/pull", 2) + b"{}")
        await feed.asked.wait()
    await asyncio.wait_for(feed.closed.wait(), PATIENCE)
    async with connection_to(proxy.url) as (_, writer):
        writer.write(head_of("/api/blobs/x", None, "Transfer-Encoding: chunked") + b"4\r\nhalf\r\n")
        await eventually(lambda: ends)
    await eventually(lambda: len(ends) == 2 and len(log.messages) >= 2)
    assert ends == ["begun", "cut"]
    assert [line[:6] for line in log.messages] == ["- POST"] * 2


@pytest.mark.parametrize("dialect", [*PATHS, "passed through"])
async def test_a_slow_reader_slows_the_upstream(start, dialect):
    proxy, path = await start(CLEARING), PATHS.get(dialect, PATHS["openai"])
    body = both_kinds(dialect, stream=True)[1] if dialect in PATHS else b"unreadable"
    shape = dialect if dialect in PATHS else "openai"
    event = next(event for event in wire.reply_events(shape, "x" * (1 << 19)) if len(event) > 1 << 18)
    feed, total = feed_for(proxy, shape).write(*[event] * 1024), 1024 * len(event)
    async with connection_to(proxy.url) as (reader, writer):
        writer.write(head_of(path, len(body)) + body)
        await eventually(lambda: feed.written)
        stuck_at = 0
        while stuck_at != feed.written:
            stuck_at = feed.written
            await asyncio.sleep(0.2)
        assert stuck_at < total / 4
        while feed.written == stuck_at:
            await reader.read(1 << 20)
