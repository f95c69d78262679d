import json
from itertools import pairwise

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.histories import (
    TOOLS,
    many_tools,
    prose,
    run,
    user,
)
from tests.support.wire import PATHS, read_reply

CLEARING = "cache: {breaks: always}\nresults: {keep_last: 1}\n"
MARK = {"cache_control": {"type": "ephemeral"}}


def recalling(seen):
    ref = seen.text.partition("ref=")[2].split()[0]
    return {"calls": [("context_recall", {"ref": ref})], "reasoning": "I need it back."}


async def posted(proxy, dialect, body):
    response = await proxy.client.post(PATHS[dialect], json={"model": "m", **body})
    assert response.status_code == 200, response.text
    return response


async def test_unknown_fields_of_a_reply_survive_a_rewritten_request_and_a_hidden_round(start):
    extra = {"extra_content": {"google": {"thought_signature": "c2ln"}}}

    async def answer(request):
        reply = json.loads(wire.reply_body("openai", calls=[("read_file", {"path": "a"})], reasoning="hm"))
        reply["choices"][0]["message"]["thinking"] = "so"
        reply["choices"][0]["message"]["tool_calls"][0] |= extra
        return web.json_response(reply | {"vendor": [1]})

    proxy = await start(CLEARING)
    for script in ([answer], [recalling, answer]):
        proxy.upstream.script += script
        reply = (await proxy.chat(run(4), tools=TOOLS)).json()
        message = reply["choices"][0]["message"]
        assert (reply["vendor"], message["thinking"]) == ([1], "so") and message["reasoning_content"].endswith("hm")
        assert message["tool_calls"][0]["extra_content"] == extra["extra_content"]


@pytest.mark.parametrize(("policy", "window"), [(CLEARING, None), ("", 2048)])
async def test_a_reasoning_item_stays_or_goes_with_its_call(start, policy, window):
    proxy, items, thoughts = await start(policy, window=window), [user("Mend the export.")], {}
    for n in range(12):
        thoughts[f"c{n}"] = {"type": "reasoning", "id": f"rs_{n}", "summary": [], "encrypted_content": f"E{n}=" * 30}
        call = {"type": "function_call", "id": f"fc_{n}", "call_id": f"c{n}", "name": "read_file"}
        call["arguments"] = json.dumps({"path": f"{n}.txt"})
        items += [thoughts[f"c{n}"], call, {"type": "function_call_output", "call_id": f"c{n}", "output": prose(n, 30)}]
        tools = wire.convert("responses", {"messages": [], "tools": TOOLS})["tools"]
        await posted(proxy, "responses", {"input": items, "tools": tools})
        sent = proxy.upstream.last.json["input"][1:]
        calls = sent[1::3]
        assert sent[::3] == [thoughts[call["call_id"]] for call in calls] and all(call in items for call in calls)
        assert [output["call_id"] for output in sent[2::3]] == [call["call_id"] for call in calls]
    assert "ref=" in proxy.upstream.last.text


async def test_built_in_and_custom_tools_outlast_every_limit(start):
    proxy = await start("tools: {max: 1}")
    fixed = [{"type": "web_search"}, {"type": "custom", "name": "patch", "format": {"type": "text"}}]
    body = wire.convert("responses", {"messages": [user("topic7")], "tools": many_tools(20, 5)})
    await posted(proxy, "responses", body | {"tools": fixed + body["tools"]})
    sent = proxy.upstream.last.json["tools"]
    assert all(each in sent for each in fixed) and len(sent) < 6


@pytest.mark.parametrize("field", [{"previous_response_id": "r"}, {"conversation": "c"}, {"background": True}])
async def test_a_history_on_the_server_or_a_background_run_is_not_cut_and_is_counted(start, field):
    proxy = await start(CLEARING, window=2048)

    async def echo(request):
        return web.Response(body=await request.read())

    proxy.upstream.routes[PATHS["responses"]] = echo
    response = await proxy.chat(run(6), "responses", tools=TOOLS, **field)
    assert response.content == response.request.content
    assert (await proxy.metrics()).total("unguarded_prompts_total") == 1


@pytest.mark.parametrize("stream", [False, True])
async def test_after_a_hidden_round_the_client_gets_the_last_rounds_id(start, stream):
    proxy = await start(CLEARING)
    proxy.upstream.script.append(recalling)
    response = await proxy.chat(run(4), "responses", tools=TOOLS, stream=stream, store=True)
    assert "context_" not in response.text and read_reply("responses", response.content).calls == []
    ids = {event.get("response", event).get("id") for event in wire.events_in(response.content)}
    assert "resp_2" in ids and "resp_1" not in ids


@pytest.mark.parametrize(("policy", "window"), [(CLEARING, None), ("", 2048)])
async def test_thinking_error_flags_and_cache_marks_outlast_clearing_and_folding(start, policy, window):
    proxy, messages = await start(policy, window=window), [user("Mend the export.")]
    system = [{"type": "text", "text": "Be careful."}, {"type": "text", "text": "Be brief.", **MARK}]
    tools = wire.convert("messages", {"messages": [], "tools": TOOLS})["tools"]
    tools[-1] |= MARK
    for n in range(12):
        thought = {"type": "thinking", "thinking": f"Step {n}.", "signature": f"sig{n}"}
        use = {"type": "tool_use", "id": f"t{n}", "name": "read_file", "input": {"path": f"{n}.txt"}}
        result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": prose(n, 30), "is_error": True}
        said = [{"type": "text", "text": "Go on."}] * (n % 4 == 1)
        messages += [{"role": "assistant", "content": [thought, use]}, user([result, *said])]
        *blocks, last = messages[-1]["content"]
        marked = [*messages[:-1], user([*blocks, last | MARK])]
        body = {"model": "claude-opus-4-8", "system": system, "tools": tools, "messages": marked, "max_tokens": 200}
        await posted(proxy, "messages", body)
        seen = proxy.upstream.last
        sent = seen.json["messages"]
        assert seen.json["system"] == system and seen.body.count(b"cache_control") in (3, 4)
        # A system message that adds our tools may follow the client's last.
        newest = next(message for message in reversed(sent) if message["role"] == "user")
        assert newest["content"][-1] == last | MARK and any("cache_control" in t for t in seen.json["tools"])
        for turn, answer in (pair for pair in pairwise(sent) if pair[0]["role"] == "assistant"):
            assert turn in messages
            first = answer["content"][0]
            assert (first["tool_use_id"], first["is_error"]) == (turn["content"][1]["id"], True)
    assert "ref=" in seen.text


@pytest.mark.parametrize("stream", [False, True])
async def test_cache_reads_and_writes_reach_the_metrics(start, stream):
    async def answer(request):
        body = b"".join(wire.reply_events("messages", "ok")) if stream else wire.reply_body("messages", "ok")
        counts = b'"input_tokens":10,"cache_read_input_tokens":100,"cache_creation_input_tokens":20'
        kind = wire.content_type("messages", stream)
        return web.Response(body=body.replace(b'"input_tokens":10', counts), content_type=kind)

    proxy = await start(CLEARING)
    proxy.upstream.script.append(answer)
    await proxy.sent(run(4), "messages", tools=TOOLS, stream=stream)
    counted = (await proxy.metrics()).by("kind", "upstream_tokens_total")
    assert counted == {"prompt": 130, "completion": 5, "cache_read": 100, "cache_write": 20}
