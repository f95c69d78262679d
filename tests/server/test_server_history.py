"""Requests whose history is on the server, and the routes that only count."""

import base64
import json

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.edge import CLEARING
from tests.support.gemini import MODEL, FakeGemini, parts_for, request_in
from tests.support.histories import TOOLS, prose, run

PATH = wire.PATHS["responses"]
ROWS = json.dumps([{"id": n, "region": f"zone-{n % 7}", "open": n % 2 == 0} for n in range(80)], indent=2)
PRICES = "prices: {input: 5, output: 30}\n"


def output(call_id, **more):
    return {"type": "function_call_output", "call_id": call_id, "output": ROWS, **more}


def served(proxy, calls=()):
    """The bodies that a server with histories of 200,000 tokens gets."""
    bodies = []

    async def answer(request):
        bodies.append(await request.json())
        stream, reply = bodies[-1].get("stream"), {"text": "ok", "calls": calls, "usage": (200_000, 1000)}
        body = b"".join(wire.reply_events("responses", **reply)) if stream else wire.reply_body("responses", **reply)
        return web.Response(body=body, content_type=wire.content_type("responses", stream))

    proxy.upstream.routes[PATH] = answer
    return bodies


async def ledger(proxy):
    return (await proxy.client.get("/api/context/requests")).json()["requests"]


@pytest.mark.parametrize("field", [{"previous_response_id": "r"}, {"conversation": "c", "stream": True}])
async def test_new_results_are_compacted_and_billed_and_nothing_of_them_is_stored(start, tmp_path, field):
    proxy = await start(PRICES + "usage: received\n")
    bodies, body = served(proxy), {"model": "m", "input": [output("a")], **field}
    response = await proxy.client.post(PATH, json=body)
    assert wire.read_reply("responses", response.content).usage == (200_000, 1000)
    (sent,) = bodies[0]["input"]
    assert bodies[0] | {"input": [sent | {"output": ROWS}]} == body and "zone-6" in sent["output"]
    assert len(sent["output"]) < len(ROWS) / 2
    (entry,) = await ledger(proxy)
    saved = entry["removed"]["compact"]
    assert (entry["tokens_sent"], entry["tokens_received"]) == (200_000, 200_000 + saved)
    assert (entry["sent_usd"], entry["direct_usd"]) == pytest.approx((1.03, 1.03 + saved * 5e-6))
    assert not any(b"zone-6" in file.read_bytes() for file in tmp_path.glob("store.db*"))


@pytest.mark.parametrize(
    ("policy", "item", "fields"),
    [
        ("mode: shadow\n", output("a"), {}),
        ("results: {compact: off}\n", output("a"), {}),
        ("", output("a", caller={"type": "program", "caller_id": "p"}), {}),
        ("", output("a"), {"tools": [{"type": "programmatic_tool_calling"}]}),
    ],
)
async def test_what_must_not_be_compacted_is_still_billed(start, policy, item, fields):
    proxy = await start(PRICES + policy)
    bodies, body = served(proxy), {"model": "m", "previous_response_id": "r", "input": [item], **fields}
    await proxy.client.post(PATH, json=body)
    assert bodies == [body] and (await ledger(proxy))[0]["direct_usd"] == pytest.approx(1.03)


async def test_a_file_that_a_stored_call_read_keeps_its_bytes_on_any_replica(start):
    one = await start()
    bodies = served(one, [("read_file", {"path": "rows.json"}, "a"), ("list_rows", {}, "b")])
    await one.client.post(PATH, json={"model": "m", "input": "Mend rows.json.", "stream": True})
    other = await start(upstream=one.upstream)
    await other.client.post(PATH, json={"model": "m", "previous_response_id": "r", "input": [output("a"), output("b")]})
    assert [item["output"] == ROWS for item in bodies[-1]["input"]] == [True, False]


def counting(proxy, path, refuse=lambda body: False):
    bodies = []

    async def answer(request):
        bodies.append(await request.read())
        return web.json_response({"input_tokens": len(bodies[-1])}, status=400 if refuse(bodies[-1]) else 200)

    proxy.upstream.routes[path] = answer
    return bodies


@pytest.mark.parametrize(("dialect", "route"), [("messages", "count_tokens"), ("responses", "input_tokens")])
async def test_a_count_is_of_the_prompt_that_is_sent_and_leaves_no_trace(start, dialect, route):
    proxy, path = await start(CLEARING), f"{wire.PATHS[dialect]}/{route}"
    counted, body = counting(proxy, path), wire.convert(dialect, {"model": "m", "messages": run(6), "tools": TOOLS})
    assert (await proxy.client.post(path, json=body)).json() == {"input_tokens": len(counted[0])}
    assert not await ledger(proxy)
    sent = await proxy.sent(run(6), dialect, tools=TOOLS)
    await proxy.client.post(path, json=body)
    assert [json.loads(each) for each in counted] == [sent.json] * 2 and "ref=" in sent.text


@pytest.mark.parametrize(("policy", "tries"), [("mode: shadow\n", 1), ("usage: received\n", 1), ("", 2)])
async def test_the_clients_own_prompt_is_counted_in_shadow_on_request_and_after_a_refusal(start, policy, tries):
    proxy, path = await start(CLEARING + policy), "/v1/messages/count_tokens"
    counted = counting(proxy, path, refuse=lambda body: b"ref=" in body)
    response = await proxy.client.post(path, json=wire.convert("messages", {"messages": run(6), "tools": TOOLS}))
    assert (response.status_code, len(counted), counted[-1]) == (200, tries, response.request.content)


async def test_bedrock_counts_either_format_at_one_path(start):
    proxy, path = await start(), "/model/anthropic.claude-opus-4-8/count-tokens"
    counted = counting(proxy, path)
    invoke = wire.convert("messages", {"messages": [*run(1)[:-1], run(1)[-1] | {"content": ROWS}]})
    invoke["messages"][1]["content"][-1] |= {"name": "list_rows", "input": {}}
    converse = [
        {"role": "user", "content": [{"text": "List them."}]},
        {"role": "assistant", "content": [{"toolUse": {"toolUseId": "a", "name": "list_rows", "input": {}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": ROWS}]}}]},
    ]
    encoded = base64.b64encode(json.dumps(invoke | {"anthropic_version": "bedrock-2023-05-31"}).encode()).decode()
    for holder in ({"invokeModel": {"body": encoded}}, {"converse": {"messages": converse}}):
        response = await proxy.client.post(path, json={"input": holder})
        assert json.loads(counted[-1])["input"].keys() == holder.keys()
        assert len(counted[-1]) < 0.7 * len(response.request.content)


@pytest.mark.parametrize(
    ("path", "key"),
    [
        (f"/v1/models/{MODEL}:countTokens", ""),
        (f"/v1beta/models/{MODEL}:countTokens", "generateContentRequest"),
        ("/v1internal:countTokens", "request"),
    ],
)
async def test_gemini_counts_in_each_of_its_wrappers(start, path, key):
    contents = [{"role": "user", "parts": [{"text": "Audit the logs."}]}]
    for number in range(6):
        result = {"functionResponse": {"name": "read_log", "response": {"output": prose(number, 80)}}}
        contents += [{"role": "model", "parts": parts_for(calls=[("read_log", {"day": number})])}]
        contents += [{"role": "user", "parts": [result]}]
    request = {"contents": contents, "tools": [{"functionDeclarations": [{"name": "read_log"}]}]}
    async with FakeGemini().running() as gemini:
        proxy = await start(CLEARING, upstream=gemini)
        await proxy.client.post(path, json={key: request} if key else request, params={"key": "k"})
    (counted,) = gemini.counted
    assert len(json.dumps(request_in(counted))) < len(json.dumps(request)) / 2 and not gemini.refusals
