import asyncio
import gzip
import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import wire
from tests.support.edge import CLEARING, body_of, connection_to, error_in, every_chat_dialect, every_dialect, head_of
from tests.support.histories import TOOLS, many_tools, opening, prose, run, step, tool, user
from tests.support.proxy import Proxies
from tests.support.wire import CHAT_DIALECTS, PATHS
from trimtab.dialects.codec import MAX_DEPTH
from trimtab.dialects.pieces import MAX_MESSAGES
from trimtab.dialects.toollist import MAX_TOOLS
from trimtab.server.client import MAX_BODY_BYTES
from trimtab.server.protocol import MAX_HEAD_BYTES

ODD = '<|endoftext|>\ud83d\x00\u2028"\n'
GZIP = {"content-encoding": "gzip"}


def cleaned(text):
    """A lone surrogate is replaced in whatever is edited, and kept in the rest."""
    return text.replace("\ud83d", "\ufffd")


@every_dialect
async def test_past_a_limit_the_answer_is_an_error_in_the_clients_shape(start, dialect):
    proxy = await start()
    cases = [
        (gzip.compress(b" " * (1 << 20)) * 65, GZIP, 413, "64 MiB"),
        (gzip.compress(b"") * 100_000, GZIP, 400, "Content-Encoding"),
        (gzip.compress(body_of(dialect))[:-5], GZIP, 400, "Content-Encoding"),
        (body_of(dialect), GZIP, 400, "Content-Encoding"),
        (b'{"messages": %b}' % (b"[" * 100_000), {}, 400, f"{MAX_DEPTH} levels"),
    ]
    if dialect != "generate":
        key, one = "input" if dialect == "responses" else "messages", [user("x")]
        cases.append((json.dumps({key: one * (MAX_MESSAGES + 1)}), {}, 413, "100,000 messages"))
        cases.append((json.dumps({key: one, "tools": [{}] * (MAX_TOOLS + 1)}), {}, 413, "10,000 tools"))
    for body, headers, status, words in cases:
        response = await proxy.client.post(PATHS[dialect], content=body, headers=headers)
        assert (response.status_code, words in error_in(dialect, response.json())) == (status, True), words
    async with connection_to(proxy.url) as (reader, writer):
        writer.write(head_of(PATHS[dialect], MAX_BODY_BYTES + 1))
        assert b" 413 " in await reader.readline()
    assert not proxy.upstream.prompts
    assert (await proxy.metrics()).by("outcome", "requests_total") == {"rejected": len(cases) + 1}


@pytest.mark.parametrize(
    ("opening", "piece", "limit", "status"),
    [
        (
            head_of("/api/chat", None, "Transfer-Encoding: chunked"),
            b"10000\r\n%b\r\n" % bytes(1 << 16),
            MAX_BODY_BYTES,
            413,
        ),
        (b"POST /api/chat HTTP/1.1\r\nX-Endless: ", b"a" * (1 << 16), MAX_HEAD_BYTES, 400),
    ],
    ids=["body", "head"],
)
async def test_a_request_without_end_is_cut_short(start, opening, piece, limit, status):
    proxy, written = await start(), 0
    async with connection_to(proxy.url) as (reader, writer):
        answer = asyncio.create_task(reader.readline())
        writer.write(opening)
        with suppress(ConnectionError):
            while not answer.done() and written < limit + (32 << 20):
                writer.write(piece)
                written += len(piece)
                await writer.drain()
                await asyncio.sleep(0.01 if written > limit else 0)
        assert b" %d " % status in await answer
    assert written >= limit


async def test_what_is_not_http_gets_a_400(start):
    proxy = await start()
    for junk in (
        b"\x16\x03\x01\x02\x00\r\n\r\n",
        b"CONNECT localhost:1 HTTP/1.1\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\n\r\n",
    ):
        async with connection_to(proxy.url) as (reader, writer):
            writer.write(junk)
            assert b" 400 " in await reader.readline()


@every_dialect
async def test_a_body_that_we_cannot_read_goes_on_as_it_is(start, dialect):
    proxy = await start()
    bodies = [b"", b"null", b"[]", b"\xff\xfe{\x00}\x00", body_of(dialect)[:-1], body_of(dialect) + b"{}"]
    bodies += [b'{"messages": 5, "input": 5, "prompt": 5}', body_of(dialect, stream="yes")]
    for body in bodies:
        response = await proxy.client.post(PATHS[dialect], content=body)
        assert (response.json(), proxy.upstream.last.body) == ({"error": "the upstream cannot read this"}, body)
    assert (await proxy.metrics()).total("fail_opens_total") == 0


@every_chat_dialect
async def test_odd_text_is_served_in_rewritten_requests_and_their_pins(start, dialect):
    policy = CLEARING + "tools: {max: 3}\nhistory: {keep_last: 3}"
    one = await start(policy, window=8192)
    other = await start(policy, upstream=one.upstream)
    name, chosen = f"read{ODD}", f"chosen{ODD}"
    fields = {"model": f"m{ODD}", "user": f"u{ODD}", "tools": [*many_tools(8, 10), tool(name, ODD), tool(chosen, ODD)]}
    fields["tool_choice"] = {"type": "function", "function": {"name": chosen}}
    fields["headers"] = {"x-trimtab-conversation": b"\xed\xa0\xbd\xff", "x-other": b"\xff"}
    results = [ODD + prose(1, 60), "[" * 20_000 + "]" * 20_000, json.dumps([{ODD: ODD}] * 50), prose(2, 60) + ODD, ODD]
    history = opening(f"Task {ODD}")
    for number, result in enumerate(results):
        history += step(number, result, name=name, arguments={ODD: ODD}, call_id=ODD, text=ODD)
        proxy = (one, other)[number % 2]
        one.upstream.script += [{"text": ODD, "calls": [("context_recall", {"ref": ODD}, ODD)]}] * (number == 3)
        one.upstream.script.append({"calls": [(name, {ODD: ODD})]})
        seen = await proxy.sent(history, dialect, **fields)
        assert seen.json["model"] == fields["model"] and (number != 4 or cleaned(seen.results[-1]) == cleaned(ODD))
        assert cleaned(f"Task {ODD}") in cleaned(seen.text) and (
            cleaned(chosen) in map(cleaned, seen.tools) or dialect == "ollama"
        )
        await proxy.idle()
    assert "ref=" in seen.text
    assert [text for text in seen.results if text.startswith("Error")], "the other replica's hidden turn is missing"
    await one.sent([*history, user(ODD)], dialect, **fields)
    await one.idle()
    await one.sent(opening(f"Another run {ODD}"), dialect, **fields)
    for proxy in (one, other):
        assert (await proxy.metrics()).by("stage", "fail_opens_total") == {}


@pytest.mark.parametrize("character", ["a", " "], ids=ascii)
async def test_a_megabyte_of_one_character_is_served(start, character):
    proxy = await start(window=4096)
    seen = await proxy.sent(opening() + step(0, character * (1 << 20)), tools=TOOLS)
    assert seen.conversation.tokens < 4096
    assert (await proxy.metrics()).by("stage", "fail_opens_total") == {}


async def test_no_prompt_or_key_reaches_a_log_a_metric_or_an_error(start, log):
    proxy = await start("guard: {on_overflow: refuse}", window=1024)
    secret, said = "hush-hush", ""
    headers = {"authorization": f"Bearer {secret}", "x-api-key": secret, "x-trimtab-user": secret, "cookie": secret}
    for dialect, path in PATHS.items():
        deep = b'{"%b": %b' % (secret.encode(), b"[" * 100_000)
        fitting, oversized = body_of(dialect, opening(secret)), body_of(dialect, opening(secret * 2000), user=secret)
        for body in (fitting, oversized, fitting[:-2], deep):
            for prefix in ("", f"/t/{secret}"):
                said += (await proxy.client.post(f"{prefix}{path}?key={secret}", content=body, headers=headers)).text
    for path in ("notes", "inspect", "trace/compress"):
        for body in (secret, json.dumps({"text": [secret], "trace": secret, "messages": secret})):
            said += (await proxy.client.post(f"/api/context/{path}", content=body, headers=headers)).text
    assert len(log.messages) > 40
    assert secret not in said + log.text + (await proxy.client.get("/metrics")).text


_text = st.text(st.characters() | st.sampled_from("\ud83d\x00"), max_size=12) | st.sampled_from(
    ["", "user", "assistant", "tool", "system", "function", "text", "tool_use", "tool_result", "read_file", "none"]
)
_scalars = st.none() | st.booleans() | st.integers() | st.floats() | _text | st.sampled_from([-1, 0, 1, 2, 10**30])
_values = st.recursive(_scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_text, inner, max_size=3))
_FIELDS = ["n", "user", "options", "tool_choice", "max_tokens", "stream_options", "store", "functions", "context"]


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])


@st.composite
def _requests(draw):
    """A valid request with a few values replaced or removed, and now and then with its bytes damaged."""
    dialect = draw(st.sampled_from([*CHAT_DIALECTS, "generate"]))
    fields = {"tools": TOOLS, "stream": draw(st.booleans()), "options": {"num_ctx": 2048, "num_predict": 9}}
    request = json.loads(body_of(dialect, run(draw(st.integers(0, 6)), lines=40), **fields))
    request |= draw(st.dictionaries(st.sampled_from(_FIELDS), _values, max_size=2))
    for _ in range(draw(st.integers(0, 3))):
        holder, key = draw(st.sampled_from(list(_places(request))))
        holder[key] = draw(_values)
        if len(holder) > 1 and not draw(st.integers(0, 3)):
            del holder[key]
    body = json.dumps(request).encode()
    if not draw(st.integers(0, 7)):
        at = draw(st.integers(0, len(body)))
        body = body[:at] + draw(st.binary(max_size=4)) + body[at + draw(st.integers(0, 3)) :]
    return dialect, body


@pytest.fixture
def running(tmp_path):
    """Hypothesis runs its examples in plain functions, so this proxy lives in a loop that they can drive."""
    with asyncio.Runner() as runner:
        proxies = Proxies(tmp_path)
        teams = {"eager": CLEARING + "history: {keep_last: 2}\ntools: {max: 1}\nguard: {on_overflow: grow}"}
        yield runner, runner.run(proxies(teams=teams, window=2048, maximum=4096))
        runner.run(proxies.aclose())


@given(_requests(), st.sampled_from(["", "/t/eager"]))
def test_any_request_is_served_or_clearly_refused(running, log, request_, prefix):
    (runner, proxy), (dialect, body) = running, request_

    async def exchange():
        response = await proxy.client.post(prefix + PATHS[dialect], content=body)
        inspected = await proxy.client.post(prefix + "/api/context/inspect", content=body)
        shadowed = await proxy.client.post(PATHS[dialect], content=body, headers={"x-trimtab-mode": "shadow"})
        await proxy.idle()
        return response, inspected, shadowed

    log.clear()
    response, inspected, shadowed = runner.run(exchange())
    assert {response.status_code, inspected.status_code, shadowed.status_code} <= {200, 400}
    assert not [record.message for record in log.records if record.levelname == "ERROR"]
    assert proxy.upstream.last.body == body
    if response.status_code == 200:
        assert wire.read_reply(dialect, response.content).text == "ok"
    elif response.json() != {"error": "the upstream cannot read this"}:
        assert error_in(dialect, response.json())
