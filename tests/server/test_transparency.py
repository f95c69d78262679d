import asyncio
import gzip
import hashlib
import json
import zlib

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.edge import (
    CLEARING,
    Feed,
    body_of,
    both_kinds,
    connection_to,
    eventually,
    every_chat_dialect,
    every_dialect,
    feed_for,
    head_of,
    outcomes,
)
from tests.support.histories import TOOLS, run
from tests.support.wire import PATHS, read_reply


@every_dialect
async def test_with_nothing_to_change_each_side_gets_the_others_very_bytes(start, dialect):
    proxy = await start()
    for stream in (False, True):
        request = json.loads(body_of(dialect, stream=stream, unknown={"é": [None]}))
        body = json.dumps(request, indent=3).replace("null", "1.50e0").encode() + b"\r\n"
        reply = b"".join(wire.reply_events(dialect, "hi")) if stream else wire.reply_body(dialect, "hi") + b" \n"
        feed_for(proxy, dialect, stream, headers={"x-request-id": "r1"}).write(reply).end()
        headers = {"authorization": "Bearer k", "x-custom": "a, b", "content-type": "application/json; charset=utf-8"}
        response = await proxy.client.post(PATHS[dialect] + "?beta=true&x=%2F", content=body, headers=headers)
        seen = proxy.upstream.last
        assert (seen.body, seen.target) == (body, PATHS[dialect] + "?beta=true&x=%2F")
        assert {name: seen.headers[name] for name in headers} == headers
        assert (response.content, response.headers["x-request-id"]) == (reply, "r1")
        assert response.headers["x-trimtab-tokens-received"] == response.headers["x-trimtab-tokens-sent"] != "0"
    assert await outcomes(proxy, 2) == {"unchanged": 2}


@every_chat_dialect
async def test_usage_is_the_upstreams_and_the_original_size_is_shown_beside_it(start, dialect):
    proxy = await start(CLEARING, teams={"own": CLEARING + "usage: received"})
    original = body_of(dialect, run(6), tools=TOOLS)
    response = await proxy.client.post(PATHS[dialect], content=original)
    sent, received = proxy.upstream.last.conversation.tokens, proxy.upstream.last._replace(body=original)
    assert read_reply(dialect, response.content).usage == (sent, 5)
    assert int(response.headers["x-trimtab-tokens-sent"]) == sent < received.conversation.tokens / 2
    assert int(response.headers["x-trimtab-tokens-received"]) == received.conversation.tokens
    restated = await proxy.client.post("/t/own" + PATHS[dialect], content=original)
    assert read_reply(dialect, restated.content).usage == (received.conversation.tokens, 5)


async def test_other_routes_methods_and_queries_pass_through(start):
    proxy = await start()
    requests = [
        ("GET", "/api/tags", b""),
        ("GET", "/v1/models?a=1&a=%20+b&c", b""),
        ("GET", "/v1/chat/completions", b""),
        ("HEAD", "/", b""),
        ("POST", "/api/embed", b'{"input": "x"}'),
        ("POST", "/v1/messages/count_tokens", b"{}"),
        ("DELETE", "/api/delete", b'{"model": "m"}'),
        ("PUT", "/v1/models/org%2Fname", b"\x00\xff"),
        ("PATCH", "/api/contextual//x/", b"x"),
        ("OPTIONS", "/api/chat", b""),
    ]
    seen = []

    async def echo(request):
        seen.append((request.method, request.raw_path, await request.read()))
        return web.Response(status=418, body=b"tea", headers=[("set-cookie", "a=1"), ("set-cookie", "b=2")])

    for method, target, body in requests:
        proxy.upstream.routes[target.partition("?")[0].replace("%2F", "/")] = echo
        response = await proxy.client.request(method, target, content=body)
        assert (response.status_code, response.content) == (418, b"" if method == "HEAD" else b"tea")
        assert response.headers.get_list("set-cookie") == ["a=1", "b=2"]
    assert seen == requests
    assert (await proxy.metrics()).by("route", "unguarded_prompts_total") == {"/count_tokens": 1}


@pytest.mark.parametrize("declared", [False, True])
async def test_an_upload_over_the_prompt_limit_is_streamed_through(start, declared):
    proxy, piece, pieces, begun = await start(), bytes(range(256)) * 4096, 70, asyncio.Event()

    async def receive(request):
        digest = hashlib.sha1()
        async for chunk in request.content.iter_any():
            begun.set()
            digest.update(chunk)
        return web.json_response([digest.hexdigest(), request.content_length])

    async def upload():
        for _ in range(pieces):
            yield piece
            await asyncio.wait_for(begun.wait(), 30)

    proxy.upstream.routes["/api/blobs/x"] = receive
    headers = {"content-length": str(len(piece) * pieces)} if declared else {}
    response = await proxy.client.post("/api/blobs/x", content=upload(), headers=headers)
    assert response.json() == [hashlib.sha1(piece * pieces).hexdigest(), len(piece) * pieces if declared else None]


async def test_a_pulls_progress_arrives_line_by_line(start):
    proxy, feed = await start(), Feed("application/x-ndjson")
    proxy.upstream.routes["/api/pull"] = feed.write(b'{"completed":0}\n').answer
    async with proxy.client.stream("POST", "/api/pull", json={"model": "m"}) as response:
        lines = response.aiter_lines()
        assert await anext(lines) == '{"completed":0}'
        feed.write(b'{"status":"success"}\n').end()
        assert [line async for line in lines] == ['{"status":"success"}']


@every_dialect
async def test_characters_split_across_chunks_and_keep_alive_comments_survive(start, dialect):
    proxy = await start(CLEARING)
    ping = b"\n" if dialect in ("ollama", "generate") else b": ping\n\n"
    reply = ping.join(wire.reply_events(dialect, "žluťoučký 🐎", usage=None if dialect == "openai" else (10, 5)))
    for body in both_kinds(dialect, stream=True):
        feed_for(proxy, dialect).write(*(reply[at : at + 1] for at in range(len(reply)))).end()
        received = (await proxy.client.post(PATHS[dialect], content=body)).content
        assert read_reply(dialect, received)[:3] == ("žluťoučký 🐎", [], 1)
        assert received == reply or proxy.upstream.last.body != body


@every_dialect
async def test_an_event_arrives_before_the_next_is_sent_gzipped_or_not(start, dialect):
    proxy = await start(CLEARING)
    events = wire.reply_events(dialect, "onetwo")
    cut = next(place for place, event in enumerate(events) if b'"one"' in event) + 1
    for body in both_kinds(dialect, stream=True):
        for packed in (False, True):
            packer = zlib.compressobj(wbits=31)
            pieces = [packer.compress(e) + packer.flush(zlib.Z_SYNC_FLUSH) if packed else e for e in events]
            feed = feed_for(proxy, dialect, headers={"content-encoding": "gzip"} if packed else {})
            feed.write(*pieces[:cut])
            offer = {"accept-encoding": "br, gzip, zstd"}
            async with proxy.client.stream("POST", PATHS[dialect], content=body, headers=offer) as response:
                chunks, received = response.aiter_bytes(), b""
                while b'"one"' not in received:
                    received += await anext(chunks)
                feed.write(*pieces[cut:], packer.flush() if packed else b"").end()
                received += b"".join([chunk async for chunk in chunks])
            assert read_reply(dialect, received)[:3] == ("onetwo", [], 1)
            assert proxy.upstream.last.headers["accept-encoding"] == "gzip"


@every_dialect
async def test_an_upstreams_error_keeps_its_status_headers_and_body(start, dialect):
    async def limited(request):
        return web.Response(status=429, body=b'{ "slow": "down" }', headers={"Retry-After": "7", "x-request-id": "q"})

    proxy = await start(CLEARING)
    bodies = both_kinds(dialect, stream=True) + both_kinds(dialect) + [b"not JSON"]
    for body in bodies:
        proxy.upstream.script.append(limited)
        response = await proxy.client.post(PATHS[dialect], content=body)
        assert (response.status_code, response.content) == (429, b'{ "slow": "down" }')
        assert (response.headers["retry-after"], response.headers["x-request-id"]) == ("7", "q")
    assert len(proxy.upstream.prompts) == len(bodies)


@every_dialect
async def test_gzip_bodies_and_a_missing_content_type_work(start, dialect):
    proxy = await start(CLEARING)
    for body in both_kinds(dialect):
        plain = await proxy.client.post(PATHS[dialect], content=body)
        expected = proxy.upstream.last
        assert (plain.status_code, expected.headers["content-type"]) == (200, "application/json")
        headers = {"content-encoding": "gzip", "content-md5": "of the gzip"}
        packed = await proxy.client.post(PATHS[dialect], content=gzip.compress(body), headers=headers)
        assert (packed.status_code, proxy.upstream.last.body) == (200, expected.body)
        assert [name in proxy.upstream.last.headers for name in headers] == [expected.body == body] * 2


async def test_a_local_server_gets_a_gzip_body_inflated_except_in_shadow_mode(start):
    proxy = await start(window=4096)
    for dialect, path in PATHS.items():
        for mode, encoding in (("enforce", None), ("shadow", "gzip")):
            headers = {"content-encoding": "gzip", "x-trimtab-mode": mode}
            await proxy.client.post(path, content=gzip.compress(body_of(dialect)), headers=headers)
            seen = proxy.upstream.last
            assert (seen.body, seen.headers.get("content-encoding")) == (body_of(dialect), encoding)


async def test_an_offer_to_upgrade_is_ignored_and_the_body_kept(start):
    proxy, body = await start(), body_of("openai")
    offer = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")
    head = head_of(PATHS["openai"], len(body), *offer)
    async with connection_to(proxy.url) as (reader, writer):
        for pieces in ([head + body], [head, body], [head[:40], head[40:] + body[:9], body[9:]]):
            for piece in pieces:
                writer.write(piece)
                await asyncio.sleep(0.01)
            assert b"HTTP/1.1 200" in await reader.readuntil(b"total_tokens")
    assert [seen.body for seen in proxy.upstream.prompts] == [body] * 3
    assert not {"upgrade", "http2-settings"} & {name.lower() for name in proxy.upstream.last.headers}


async def test_a_client_that_waits_for_100_continue_is_served(start):
    proxy, body = await start(), body_of("openai")
    async with connection_to(proxy.url) as (reader, writer):
        writer.write(head_of(PATHS["openai"], len(body), "Expect: 100-continue"))
        assert b" 100 " in await reader.readuntil(b"\r\n\r\n")
        writer.write(body)
        assert b" 200 " in await reader.readline()


async def test_an_unguarded_prompt_is_counted_and_logged_once_with_the_fix(start, log):
    proxy = await start()
    prompts = [
        ("/v1/completions", b'{"prompt": "x"}', {}, "call /v1/chat/completions"),
        ("/v1/v1/chat/completions", body_of("openai"), {}, "end the base URL with /v1"),
        ("/api/chat", b"[1]", {}, "send a JSON object"),
        ("/v1/messages", b"\x28\xb5\x2f\xfd", {"content-encoding": "x-new"}, "send the body plain"),
        ("/v1/responses", b'{"model": "m", "input": "x", "previous_response_id": "r"}', {}, "the whole history"),
    ]
    for path, body, headers, fix in prompts:
        for _ in range(2):
            await proxy.client.post(path, content=body, headers=headers)
        assert [seen.body for seen in proxy.upstream.prompts + proxy.upstream.others if seen.target == path] == [
            body
        ] * 2
        assert log.text.count(fix) == 1
    await proxy.client.post("/api/chat", json={"model": "m", "keep_alive": 0})
    assert (await proxy.metrics()).total("unguarded_prompts_total", team="default") == 2 * len(prompts)


async def test_each_request_gets_one_log_line(start, log):
    proxy = await start()
    await proxy.client.get("/healthz")
    for dialect in PATHS:
        await proxy.client.post(PATHS[dialect], content=body_of(dialect))
    await proxy.client.get("/v1/models/private-name?key=private-key")
    await proxy.client.get("/api/context/budget")
    await proxy.client.post("/t/private-typo/api/chat", content=body_of("ollama"))
    expected = [f"200 unchanged {dialect} team=default model=m tokens=" for dialect in PATHS]
    expected += ["404 GET team=default route=/v1/models/... ", "200 GET team=default route=/api/context/budget "]
    expected += ["404 POST route=/api/chat "]
    await eventually(lambda: len(log.messages) >= len(expected))
    assert [line[: len(opening)] for line, opening in zip(log.messages, expected, strict=True)] == expected
    assert log.messages[-1].endswith('error="team_not_found"')
    assert "private" not in log.text
