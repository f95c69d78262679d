"""Routes that no dialect reads: where they go, and what is said of them."""

import gzip
import hashlib
import json
import tracemalloc

import pytest
from aiohttp import web

from tests.support.edge import body_of, connection_to, head_of
from tests.support.proxy import FakeUpstream
from tests.support.wire import PATHS
from trimtab.upstream import uploads
from trimtab.upstream.inflate import zstd


@pytest.fixture
async def routed(start):
    """A proxy whose models `far-*` live on a second upstream, `far`."""
    far = await start.enter_async_context(FakeUpstream().running())
    proxy = await start(f'models: {{"far-*": {{upstream: "{far.url}"}}}}')
    proxy.far = far
    return proxy


def answering(data, status=200, **headers):
    async def answer(request):
        return web.json_response(data, status=status, headers=headers)

    return answer


@pytest.mark.parametrize(
    ("method", "target", "body"),
    [
        ("POST", "/v1/embeddings", '{"input": ["a", {"model": "x"}], "model": "NAME"}'),
        ("POST", "/v1/messages/count_tokens?beta=true", '{"model": "NAME", "messages": []}'),
        ("POST", "/api/show", '{"name": "NAME"}'),
        ("DELETE", "/api/delete", '{"model": "NAME"}'),
        ("GET", "/v1/models/NAME", ""),
        ("POST", "/v1beta/models/NAME:generateContent", "{}"),
    ],
)
async def test_a_route_that_names_a_model_goes_to_its_upstream(routed, method, target, body):
    for name, upstream in [("far-1", routed.far), ("near", routed.upstream)]:
        sent = (method, target.replace("NAME", name), body.replace("NAME", name).encode())
        await routed.client.request(*sent[:2], content=sent[2])
        assert [(seen.method, seen.target, seen.body) for seen in upstream.others] == [sent]


async def test_forms_and_compressed_bodies_are_routed_and_the_nameless_stay(routed):
    await routed.client.post("/v1/audio/transcriptions", files={"file": b"x" * 99_999, "model": (None, "far-ear")})
    packed = gzip.compress(b'{"model": "far-1"}')
    await routed.client.post("/api/embed", content=packed, headers={"content-encoding": "gzip"})
    await routed.client.post("/api/embed", content=b"not JSON")
    await routed.client.get("/api/version")
    assert [seen.target for seen in routed.far.others] == ["/v1/audio/transcriptions", "/api/embed"]
    assert [seen.body for seen in routed.upstream.others] == [b"not JSON", b""]


async def test_a_huge_body_that_names_its_model_last_is_not_held_in_memory(routed):
    pieces, received = [b'{"input": "', *[b"x" * 65_536] * 256, b'", "model": "far-1"}'], hashlib.sha256()

    async def digest(request):
        async for chunk in request.content.iter_any():
            received.update(chunk)
        return web.Response()

    async def upload():
        for piece in pieces:
            yield piece

    routed.far.routes["/v1/embeddings"] = digest
    tracemalloc.start()
    try:
        await routed.client.post("/v1/embeddings", content=upload())
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert received.digest() == hashlib.sha256(b"".join(pieces)).digest()
    assert peak < 6 << 20


async def test_a_body_that_hides_its_model_too_long_is_refused_not_misrouted(routed, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_SCANNED_BYTES", 1 << 20)
    packed = gzip.compress(json.dumps({"input": "x" * (2 << 20), "model": "far-1"}).encode())
    response = await routed.client.post("/v1/embeddings", content=packed, headers={"content-encoding": "gzip"})
    assert (response.status_code, routed.upstream.others) == (413, [])
    assert "within its first 1 MiB" in response.text


@pytest.mark.parametrize(("path", "key", "name"), [("/v1/models", "data", "id"), ("/api/tags", "models", "name")])
async def test_a_list_has_each_model_from_the_upstream_that_serves_it(routed, log, path, key, name):
    def listing(where, *names):
        models = [{name: each, "at": where} for each in names]
        return answering({"object": where, key: models}, **{"access-control-allow-origin": "*"})

    routed.upstream.routes[path] = listing("near", "a", "far-1")
    routed.far.routes[path] = listing("far", "far-1", "far-2", "unreachable")
    response = await routed.client.get(path)
    expected = [{name: "a", "at": "near"}, {name: "far-1", "at": "far"}, {name: "far-2", "at": "far"}]
    assert response.json() == {"object": "near", key: expected}
    assert response.headers["access-control-allow-origin"] == "*"

    routed.upstream.routes[path] = answering({"error": "no key"}, 401)
    assert (await routed.client.get(path)).json()[key] == expected[1:]
    assert f"incomplete: the upstream at {routed.upstream.url} answered 401" in log.text
    routed.far.routes[path] = answering({}, 500)
    response = await routed.client.get(path)
    assert (response.status_code, response.json()) == (401, {"error": "no key"})


async def test_every_unguarded_prompt_route_is_counted_under_a_label_of_ours(start, log):
    proxy = await start()
    labels = {
        "/v1/responses/compact": "/responses/compact",
        "/v1/messages/count_tokens": "/count_tokens",
        "/v1/messages/batches": "/batches",
        "/v1beta/private/cachedContents": "/generateContent",
        "/v1/projects/private/locations/l/publishers/mistralai/models/m:rawPredict": "/rawPredict",
        "/model/amazon.private/invoke": "/invoke",
        "/v1/threads/private/runs": "/threads",
        "/infill": "/completion",
    }
    for path in [*labels, "/v1/embeddings", "/v1/responses/r/cancel"]:
        await proxy.client.post(path, content=b"{}")
        assert proxy.upstream.others[-1].target == path
    assert (await proxy.metrics()).by("route", "unguarded_prompts_total") == dict.fromkeys(labels.values(), 1)
    assert all(log.text.count(f"unguarded ({label},") == 1 for label in labels.values())


@pytest.mark.parametrize(("path", "status"), [("/v1/responses", 426), ("/t/default/responses", 426), ("/other", 404)])
async def test_a_websocket_offer_on_a_prompt_route_is_told_to_use_http(start, path, status):
    proxy = await start()
    async with connection_to(proxy.url) as (reader, writer):
        writer.write(head_of(path, 0, "Connection: Upgrade", "Upgrade: WebSocket", method="GET"))
        assert b" %d " % status in await reader.readline()
    assert len(proxy.upstream.others) == (status != 426)
    assert not any("upgrade" in name.lower() for seen in proxy.upstream.others for name in seen.headers)


async def test_a_zstd_body_is_guarded_and_bounded(start):
    proxy = await start(window=256)

    async def post(packed):
        return await proxy.client.post(PATHS["responses"], content=packed, headers={"content-encoding": "zstd"})

    small = body_of("responses")
    assert (await post(zstd.compress(small))).status_code == 200
    assert proxy.upstream.last.body == small
    large = body_of("responses", [{"role": "system", "content": "word " * 900}, {"role": "user", "content": "hi"}])
    assert "window_too_small" in (await post(zstd.compress(large))).text
    assert (await post(zstd.compress(small)[:-3])).status_code == 400
    assert (await post(zstd.compress(bytes(1 << 20)) * 10_000)).status_code == 413
    assert len(proxy.upstream.prompts) == 1
