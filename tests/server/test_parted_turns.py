"""A reply with our calls and the client's is held in two halves, and a cut may take either one."""

import json

import pytest
from aiohttp import web

from tests.support import wire
from tests.support.histories import TASK, TOOLS, many_tools, opening, prose
from tests.support.providers_client import reads
from tests.support.providers_runs import ROUTES, through_proxy

COLLAPSING = "cache: {breaks: always}\nhistory: {keep_last: 2}\ntools: {max: 6}"
OURS, RULES = ("context_find_tools", {"query": "topic7"}), ("read_file", {"path": "AGENTS.md"})
SIGNED = {"extra_content": {"google": {"thought_signature": "sealed"}}}


@pytest.mark.parametrize("name", ["responses", "messages", "chat"])
async def test_our_half_never_joins_a_later_turn(start, name):
    provider, _, agent = await through_proxy(start, ROUTES[name], COLLAPSING, tools=TOOLS + many_tools(20))
    mixed = {"calls": [OURS, ("read_file", {"path": "a.py"})], "text": "Both."}
    provider.script.extend([{"calls": [RULES]}, mixed, *reads(6)])
    await agent.ask(TASK)
    assert not provider.refused
    turns = [[call.name for call in message.calls] for message in provider.last.conversation.messages]
    assert "Both." not in provider.last.texts and max(map(len, turns)) == 1


def gemini(calls, stream):
    """Signs the first call of its reply."""
    whole = wire.events_in(wire.reply_body("openai", "", calls))[0]
    made = whole["choices"][0]["message"]["tool_calls"]
    made[0] |= SIGNED
    deltas = [{"delta": {"tool_calls": [call | {"index": index}]}} for index, call in enumerate(made)]
    choices = [*deltas, {"delta": {}, "finish_reason": "tool_calls"}]

    async def answer(request):
        if not stream:
            return web.json_response(whole)
        events = [f"data: {json.dumps({'choices': [choice | {'index': 0}]})}\n\n" for choice in choices]
        return web.Response(text="".join([*events, "data: [DONE]\n\n"]), content_type="text/event-stream")

    return answer


def calls_in(body):
    choices = (choice for event in wire.events_in(body) if event != "[DONE]" for choice in event["choices"])
    calls = (call for choice in choices for call in (choice.get("message") or choice["delta"]).get("tool_calls", []))
    return [{key: value for key, value in call.items() if key != "index"} for call in calls]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("first", [RULES, ("read_file", {"path": "b.py"})], ids=["ours stays", "ours goes"])
@pytest.mark.parametrize("order", [1, -1])
async def test_each_half_of_geminis_turn_opens_with_a_signature(start, stream, first, order):
    proxy, messages = await start(COLLAPSING), opening()
    script = [[first], [OURS, ("read_file", {"path": "a.py"})][::order], *(turn["calls"] for turn in reads(4)[:-1])]
    for number, calls in enumerate(script):
        proxy.upstream.script.append(gemini([(*call, f"call_{number}_{call[0]}") for call in calls], stream))
        made = calls_in((await proxy.chat(messages, tools=TOOLS + many_tools(20), stream=stream)).content)
        messages.append({"role": "assistant", "content": None, "tool_calls": made})
        messages += [{"role": "tool", "tool_call_id": call["id"], "content": prose(number, 40)} for call in made]
    sent = [message for prompt in proxy.upstream.prompts for message in prompt.json["messages"]]
    turns = [message["tool_calls"] for message in (*sent, *messages) if message.get("tool_calls")]
    assert all("extra_content" in calls[0] for calls in turns)
    whole = [[call.get("extra_content") for call in calls] for calls in turns if len(calls) > 1]
    assert whole and all(signatures == [SIGNED["extra_content"], None] for signatures in whole)
