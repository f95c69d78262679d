import gzip
import re
import sqlite3
from contextlib import closing

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.edge import CLEARING, Feed, body_of, every_dialect, feed_for, outcomes, streamed
from tests.support.histories import TOOLS, assistant, opening, prose, requests_of, run, user
from tests.support.wire import PATHS
from trimtab.server.client import MAX_BODY_BYTES

SHADOW = {"x-trimtab-mode": "shadow"}
EAGER = CLEARING + "usage: received\nown_tools: [recall, remember]\nhistory: {keep_last: 2, summary: model}\n"


def stored(folder):
    with closing(sqlite3.connect(folder / "store.db")) as database:
        ours = re.compile(r"(CREATE \w+|INSERT INTO) .?(ledger|pins_size)|.*'(j|visits?|opened):")
        return [line for line in database.iterdump() if not ours.match(line)]


@every_dialect
@pytest.mark.parametrize(("policy", "headers"), [("mode: shadow\n", {}), ("", SHADOW)], ids=["policy", "header"])
async def test_the_original_goes_on_unguarded_and_only_the_ledger_and_the_journal_grow(
    start, tmp_path, dialect, policy, headers
):
    proxy = await start(policy + EAGER + "guard: {on_overflow: grow}", window=2048, maximum=4096)
    await proxy.client.post("/api/context/notes", json={"text": "The nightly export writes to the ledger."})
    before = stored(tmp_path)
    histories = [*requests_of([*run(5), assistant("Done."), user("Thanks.")]), opening(prose(1, 600))]
    for number, history in enumerate(histories):
        body, stream = body_of(dialect, history, tools=TOOLS, stream=bool(number % 2)), number % 2
        reply = b"".join(wire.reply_events(dialect, "hi")) if stream else wire.reply_body(dialect, "hi")
        feed_for(proxy, dialect, stream).write(reply).end()
        response = await proxy.client.post(PATHS[dialect], content=body, headers=headers)
        assert (response.status_code, response.content, proxy.upstream.last.body) == (200, reply, body)
        assert response.headers["x-trimtab-tokens-sent"] == response.headers["x-trimtab-tokens-received"]
    await proxy.idle()
    assert len(proxy.upstream.prompts) == len(histories)
    assert stored(tmp_path) == before
    metrics = await proxy.metrics()
    assert metrics.by("outcome", "requests_total") == {"shadow": len(histories)}
    real, would_be = (metrics.by("side", f"{family}prompt_tokens_total") for family in ("", "shadow_"))
    assert real["sent"] == real["received"]
    assert would_be["sent"] < would_be["received"] or dialect == "generate"
    assert metrics.total("shadow_overflows_total", action="refuse") >= 1
    for family in ("removed_tokens", "overflows", "cache_breaks", "fail_opens"):
        assert metrics.total(f"{family}_total") == 0


async def test_shadow_mode_can_be_set_by_model_and_the_header_forbidden(start):
    proxy = await start(CLEARING + "allow_shadow_header: false\nmodels: {trial: {mode: shadow}}")
    assert "tokens cleared" in (await proxy.sent(run(3), headers=SHADOW)).text
    assert "tokens cleared" not in (await proxy.sent(run(3), model="trial")).text


@every_dialect
async def test_what_would_be_rejected_goes_on(start, dialect):
    proxy, arrived = await start("mode: shadow"), []

    async def receive(request):
        arrived.append(request.content_length)
        return web.Response(text="served")

    proxy.upstream.routes[PATHS[dialect]] = receive
    nested = b'{"model": %b}' % (b"[" * 300 + b"]" * 300)
    bomb = gzip.compress(b" " * (1 << 20)) * 65
    bodies = [(nested, {}), (b"junk", {}), (b"?", {"content-encoding": "x-new"})]
    bodies += [(gzip.compress(nested)[:-4], {"content-encoding": "gzip"}), (bomb, {"content-encoding": "x-gzip"})]
    for body, headers in bodies:
        response = await proxy.client.post(PATHS[dialect], content=body, headers=headers)
        assert (response.text, arrived[-1]) == ("served", len(body))
    assert await outcomes(proxy, len(bodies)) == {"bypassed": len(bodies)}


async def test_a_body_over_the_size_limit_goes_on_whole(start):
    proxy, pieces = await start(), [b"%08d" % number * (1 << 17) for number in range((MAX_BODY_BYTES >> 20) + 2)]

    async def upload():
        for piece in pieces:
            yield piece

    await proxy.client.post(PATHS["openai"], content=upload(), headers=SHADOW)
    assert proxy.upstream.last.body == b"".join(pieces)


@every_dialect
async def test_an_upstreams_overflow_or_broken_stream_is_passed_on_as_it_is(start, dialect):
    async def overflow(request):
        return web.Response(status=400, text='{"error": "prompt is too long: 9000 tokens > 2048"}')

    proxy = await start("mode: shadow", window=2048)
    proxy.upstream.script.append(overflow)
    response = await proxy.chat(run(4), dialect)
    assert (response.status_code, response.json()) == (400, {"error": "prompt is too long: 9000 tokens > 2048"})
    first = wire.reply_events(dialect, "hi")[0]
    for ending in (Feed.end, Feed.die):
        ending(feed_for(proxy, dialect).write(first))
        result = await streamed(proxy.client, PATHS[dialect], body_of(dialect, stream=True))
        assert result[1:] == (first, ending is Feed.end)
    assert len(proxy.upstream.prompts) == 3
