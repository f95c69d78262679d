"""Google's own SDK, through the proxy, to a stand-in that refuses what Gemini refuses."""

import hashlib
import json
import re

import pytest
from aiohttp import web
from google import genai
from google.genai import errors, types
from google.oauth2.credentials import Credentials

from tests.support.edge import CLEARING
from tests.support.gemini import MODEL, FakeGemini, declared_in, framed, parts_for, parts_in, responses_for
from tests.support.histories import SYSTEM, TASK, prose

KEY = "dummy-gemini-key"
DECLARED = {"name": "read_file", "description": "Reads a file.", "parameters": {"type": "OBJECT"}}
CONFIG = {"system_instruction": SYSTEM, "tools": [{"function_declarations": [DECLARED]}]}
HELLO = {"contents": [{"role": "user", "parts": [{"text": "Hello."}]}]}


@pytest.fixture
async def gemini():
    async with FakeGemini().running() as upstream:
        yield upstream


def sdk(proxy, service="v1"):
    if service != "vertex":
        return genai.Client(api_key=KEY, http_options={"base_url": proxy.url, "api_version": service}).aio
    place = {"project": "p", "location": "global", "credentials": Credentials("dummy-token")}
    return genai.Client(vertexai=True, **place, http_options={"base_url": proxy.url}).aio


async def say(chat, message, stream):
    chunks = (
        [each async for each in await chat.send_message_stream(message)]
        if stream
        else [await chat.send_message(message)]
    )
    return [part for chunk in chunks for part in chunk.candidates[0].content.parts]


def recall(seen):
    ref = re.search(r"ref=([\w-]+)", json.dumps(seen.json["contents"]))[1]
    return {"text": "Let me look. ", "calls": [("context_recall", {"ref": ref})]}


@pytest.mark.parametrize(("service", "stream"), [("v1", True), ("v1beta", False), ("vertex", True)])
async def test_a_run_is_cut_and_recalls_within_a_reply(start, gemini, service, stream):
    proxy = await start(CLEARING, upstream=gemini)
    async with sdk(proxy, service) as client:
        chat, message = client.chats.create(model=MODEL, config=CONFIG), TASK
        for number in range(6):
            gemini.script.append({"text": "Next.", "calls": [("read_file", {"path": f"{number}{x}"}) for x in "ab"]})
            await say(chat, message, stream)
            outputs = [{"output": prose(2 * number + half, 80)} for half in (0, 1)]
            message = [types.Part.from_function_response(name="read_file", response=each) for each in outputs]
        gemini.script += [recall, {"text": "Found it."}]
        parts = await say(chat, message, stream)
        before, after = gemini.prompts[-2:]
        await say(chat, "Thanks.", stream)
    assert "".join(part.text for part in parts) == "Let me look. Found it."
    assert "context_recall" in declared_in(before) and {"output": prose(0, 80)} not in [
        each["response"] for each in parts_in(before, "functionResponse")
    ]
    assert prose(0, 80).split("\n")[40] in parts_in(after, "functionResponse")[-1]["response"]["output"]
    assert "".join(parts_in(gemini.last, "text")).count("Let me look.") <= 1
    assert not gemini.refusals


async def test_the_login_wrapper_is_kept_both_ways(start, gemini):
    proxy, rows = await start(upstream=gemini), [{"id": n, "region": "north", "open": True} for n in range(80)]
    contents = [*HELLO["contents"], {"role": "model", "parts": parts_for(calls=[("list_orders", {}, "c1")])}]
    result = {"id": "c1", "name": "list_orders", "response": {"output": json.dumps(rows, indent=2)}}
    request = {"contents": [*contents, {"role": "user", "parts": [{"functionResponse": result}]}], "session_id": "s"}
    body = {"model": MODEL, "project": "p", "user_prompt_id": "u", "request": request}
    response = await proxy.client.post(
        "/v1internal:streamGenerateContent?alt=sse", json=body, headers={"authorization": "Bearer token"}
    )
    assert response.status_code == 200 and response.text.startswith('data: {"response"')
    assert gemini.last.json | {"request": request} == body and gemini.last.json["request"]["session_id"] == "s"
    assert len(gemini.last.body) < len(json.dumps(body)) / 2


async def test_an_overflow_teaches_the_window_and_what_cannot_fit_is_refused_in_its_shape(start, gemini):
    proxy, gemini.limit = await start(upstream=gemini), 6000
    history = [{"role": role, "parts": [{"text": prose(n, 40)}]} for n in range(20) for role in ("user", "model")]
    async with sdk(proxy) as client:
        assert (await client.models.generate_content(model=MODEL, contents=[*history, *HELLO["contents"]])).text == "ok"
        assert 1 <= len(gemini.refusals) <= 2
        with pytest.raises(errors.ClientError) as raised:
            await client.models.generate_content(
                model=MODEL, contents="Hi.", config={"system_instruction": prose(0, 900)}
            )
    assert (raised.value.code, raised.value.status) == (400, "INVALID_ARGUMENT")
    assert raised.value.details["error"]["details"][0]["domain"] == "trimtab"


async def test_a_stream_that_breaks_off_makes_the_sdk_raise(start, gemini):
    async def half(request):
        body = framed(responses_for(parts_for("Hello."))[:1], "sse")
        return web.Response(body=body, content_type="text/event-stream")

    gemini.routes[f"/v1/models/{MODEL}:streamGenerateContent"] = half
    async with sdk(await start(upstream=gemini)) as client:
        with pytest.raises(errors.ServerError, match="broke off"):
            await say(client.chats.create(model=MODEL), "Hi.", stream=True)


@pytest.mark.parametrize("carrier", [{"headers": {"x-goog-api-key": KEY}}, {"params": {"key": KEY}}])
async def test_the_key_selects_the_team_and_is_kept_nowhere(start, gemini, log, tmp_path, carrier):
    locked = f"api_keys_sha256: [{hashlib.sha256(KEY.encode()).hexdigest()}]\nrecord: prompts\n"
    proxy, path = await start(teams={"locked": locked}, upstream=gemini), f"/v1/models/{MODEL}:generateContent"
    gemini.script.append({"text": "ok", "usage": (5000, 9, 4096)})
    assert (await proxy.client.post(path, json=HELLO, **carrier)).status_code == 200
    assert (await proxy.client.post(path, content=b"{", **carrier)).status_code >= 400
    refused = await proxy.client.post(f"/t/locked{path}", json=HELLO, params={"key": KEY + "x"})
    assert refused.json()["error"]["status"] in ("UNAUTHENTICATED", "PERMISSION_DENIED")
    await proxy.idle()
    await proxy.app.runtime.ledger.close()
    metrics = (await proxy.client.get("/metrics")).text
    assert re.search(r'requests_total\{.*team="locked"', metrics) and " 4096.0" in metrics
    stored = b"".join(file.read_bytes() for file in tmp_path.glob("store.db*"))
    assert MODEL.encode() in stored and MODEL in log.text
    assert KEY not in metrics + log.text and KEY.encode() not in stored
