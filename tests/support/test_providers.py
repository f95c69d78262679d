"""The stand-in providers refuse and charge as the real ones do. Other tests rest on that."""

from contextlib import AsyncExitStack

import httpx
import pytest

from tests.support import wire
from tests.support.histories import TASK, opening, prose, step, user
from tests.support.providers_anthropic import BINDING_CONTROLS, TOOL_CHANGES, Anthropic
from tests.support.providers_client import Agent, reads
from tests.support.providers_gateway import Gateway
from tests.support.providers_openai import OpenAI
from tests.support.proxy import FakeUpstream

BOUND, UNBOUND = "claude-opus-5-5", "claude-opus-4-8"
MARK, BREAKPOINT = {"cache_control": {"type": "ephemeral"}}, {"prompt_cache_breakpoint": {"mode": "explicit"}}
LATE_TOOL = {"name": "late", "input_schema": {"type": "object"}, "defer_loading": True}
ADDITION = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "late"}}


@pytest.fixture
async def after():
    """A provider and its agent after a finished request, with a second one ready to send."""
    async with AsyncExitStack() as stack:

        async def run(provider, dialect, model, steps=3, **options):
            await stack.enter_async_context(provider.running())
            client = httpx.AsyncClient(base_url=provider.url, trust_env=False, verify=False)
            agent = Agent(await stack.enter_async_context(client), dialect, model, system=prose("s", 200), **options)
            provider.script.extend(reads(steps))
            assert await agent.ask(TASK) == "Done."
            agent.history.append(user("Go on."))
            return provider, agent

        yield run


async def refusal(agent, body):
    response = await agent.send(body)
    return response.json()["error"]["message"] if response.is_error else ""


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("make", "dialect", "model", "options"),
    [
        (Anthropic, "messages", BOUND, {}),
        (OpenAI, "responses", "gpt-5.6", {}),
        (OpenAI, "openai", "gpt-5.6", {}),
        (Gateway, "openai", f"anthropic/{BOUND}", {"ttl": "5m"}),
        (lambda: Gateway("reasoning_details"), "openai", BOUND, {"ttl": "5m"}),
    ],
)
async def test_a_faithful_client_reads_each_prompt_back_until_it_expires(after, make, dialect, model, options, stream):
    provider, agent = await after(make(), dialect, model, stream=stream, **options)
    usages = [prompt.usage for prompt in provider.prompts]
    assert [usage.read for usage in usages] == [0] + [usage.prompt for usage in usages[:-1]]
    provider.wait(1801)
    assert (await agent.step()).usage == (provider.last.usage.prompt, provider.last.usage.output)
    assert provider.last.usage.read == 0
    assert provider.refused == provider.unoffered == []


@pytest.mark.parametrize(("ttl", "write"), [("5m", 5), ("1h", 8)])
async def test_the_bill_is_in_dollars(after, ttl, write):
    provider, _ = await after(Anthropic(), "messages", BOUND, steps=1, ttl=ttl)
    first, second = (prompt.usage for prompt in provider.prompts)
    dollars = second.prompt * write + first.prompt * 0.2 + (first.output + second.output) * 20
    assert provider.usd == pytest.approx(dollars / 1e6)


def blocks(body, number):
    return body["messages"][number]["content"]


EDITS = {
    "a cleared result": lambda body: blocks(body, 2)[0].update(content="cleared"),
    "a tool less": lambda body: body["tools"].pop(),
    "other system text": lambda body: body.update(system="Be brief."),
    "a gap in the thinking": lambda body: blocks(body, 3).pop(0),
}
HARMLESS = {
    "the order of tools": lambda body: body["tools"].reverse(),
    "a deferred tool": lambda body: body["tools"].append(LATE_TOOL),
    "a breakpoint": lambda body: blocks(body, 2)[0].update(MARK),
    "no oldest thinking": lambda body: blocks(body, 1).pop(0),
    "no newest thinking": lambda body: blocks(body, 7).pop(0),
    "an edit with no thinking after it": lambda body: (blocks(body, 6)[0].update(content="x"), blocks(body, 7).pop(0)),
}


@pytest.mark.parametrize("model", [BOUND, UNBOUND])
async def test_thinking_binds_what_came_before_it(after, model):
    _, agent = await after(Anthropic(), "messages", model)
    for name, edit in (EDITS | HARMLESS).items():
        edit(body := agent.body())
        message = await refusal(agent, body)
        assert "bound to a different" in message if name in EDITS and model == BOUND else not message, name


async def test_stale_thinking_is_dropped_on_request_under_the_beta(after):
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    provider, agent = await after(Anthropic(), "messages", BOUND)
    EDITS["a cleared result"](body := agent.body() | {"thinking": thinking})
    assert "block_binding" in await refusal(agent, body)
    agent.headers = {"anthropic-beta": BINDING_CONTROLS}
    assert not await refusal(agent, body)
    assert provider.dropped == 3


async def test_anthropic_refuses(after):
    _, agent = await after(Anthropic(limit=9000), "messages", UNBOUND)
    faults = {
        "Invalid `signature`": lambda body: blocks(body, 1)[0].update(thinking="Another thought."),
        "maximum of 4": lambda body: [blocks(body, number)[0].update(MARK) for number in (2, 4, 6)],
        "must not come after": lambda body: blocks(body, 2)[0].update(cache_control={"ttl": "1h"}),
        "thinking.cache_control": lambda body: blocks(body, 1)[0].update(MARK),
        "without `tool_result`": lambda body: body["messages"][2].update(content="Lost."),
        "immediately after": lambda body: blocks(body, 2).insert(0, {"type": "text", "text": "First."}),
        "unexpected `tool_use_id`": lambda body: body["messages"].pop(1),
        "must follow a user turn": lambda body: (
            body["messages"].insert(1, {"role": "system", "content": "x"}) or body["messages"].insert(2, user("y"))
        ),
        "non-whitespace": lambda body: body["messages"][0].update(content=" "),
        "too long": lambda body: body["messages"][0].update(content=prose("long", 900)),
    }
    for words, fault in faults.items():
        fault(body := agent.body())
        assert words in await refusal(agent, body)


async def test_a_tool_is_added_by_declaring_it_deferred_under_the_beta(after):
    provider, agent = await after(Anthropic(), "messages", BOUND)
    earlier, body = provider.last.usage.prompt, agent.body()
    body["messages"].append({"role": "system", "content": [ADDITION]})
    assert "tool_addition" in await refusal(agent, body)
    agent.headers = {"anthropic-beta": f"other,{TOOL_CHANGES}"}
    assert "not found" in await refusal(agent, body)
    body["tools"].append(LATE_TOOL)
    assert not await refusal(agent, body)
    assert "late" in provider.last.tools
    assert provider.last.usage.read == earlier


@pytest.mark.parametrize(("added", "reached"), [(16, True), (17, False)])
async def test_anthropic_looks_back_twenty_positions(after, added, reached):
    provider, agent = await after(Anthropic(), "messages", UNBOUND)
    earlier = provider.last.usage.prompt
    agent.history += [user(f"Line {number}.") for number in range(added)]
    await agent.step()
    assert (provider.last.usage.read == earlier) is reached


@pytest.mark.parametrize(("marked", "reached"), [(False, False), (True, True)])
async def test_openai_reaches_an_old_message_end_only_by_a_breakpoint(after, marked, reached):
    provider, agent = await after(OpenAI(), "responses", "gpt-5.6", steps=22, lines=2)
    body = agent.body()
    body["input"][1]["content"] = [{"type": "input_text", "text": TASK} | (BREAKPOINT if marked else {})]
    body["input"][4]["output"] = "cleared"
    assert not await refusal(agent, body)
    assert provider.last.usage.read == (provider.prompts[0].usage.prompt if reached else 0)


async def test_older_openai_models_cache_any_prefix_and_refuse_breakpoints(after):
    provider, agent = await after(OpenAI(), "openai", "gpt-4o")
    before, body = provider.prompts[1].usage.prompt, agent.body()
    body["messages"][3]["content"] += "!"
    assert not await refusal(agent, body)
    assert before - 128 <= provider.last.usage.read <= before
    body["messages"][1]["content"] = [{"type": "text", "text": TASK} | BREAKPOINT]
    assert "not supported" in await refusal(agent, body)


async def test_openai_refuses(after):
    provider, agent = await after(OpenAI(), "responses", "gpt-5.6")
    faults = {
        "assistant content": lambda items: items[-2]["content"][0].update(BREAKPOINT),
        "required 'reasoning' item": lambda items: items.pop(2),
        "required following item": lambda items: items.pop(-2),
        "could not be verified": lambda items: items[2].update(encrypted_content="x"),
        "No tool output": lambda items: items.pop(4),
        "No tool call": lambda items: items[4].update(call_id="other"),
        "only 'developer'": lambda items: items.append({"type": "additional_tools", "role": "user", "tools": []}),
    }
    for words, fault in faults.items():
        fault((body := agent.body())["input"])
        assert words in await refusal(agent, body)
    earlier, tools = provider.answered[-1].usage.prompt, [{"type": "function", "name": "late"}]
    agent.history.append({"type": "additional_tools", "role": "developer", "tools": tools})
    await agent.step()
    assert "late" in provider.last.tools
    assert provider.last.usage.read == earlier


@pytest.mark.parametrize("field", ["thinking_blocks", "reasoning_details"])
async def test_a_gateway_carries_the_binding(after, field):
    _, agent = await after(Gateway(field), "openai", BOUND, stream=True)
    body = agent.body()
    body["messages"][3]["content"] = "cleared"
    assert "bound to a different" in await refusal(agent, body)
    for message in body["messages"]:
        message.pop(field, None)
    assert not await refusal(agent, body)


@pytest.mark.parametrize("dialect", wire.CHAT_DIALECTS)
async def test_the_plain_fake_refuses_unpaired_calls_and_results(dialect):
    call, result = step(0, "text")
    async with FakeUpstream().running() as fake, httpx.AsyncClient(trust_env=False, verify=False) as client:
        for turns, status in [([call, result], 200), ([call, user("Well?")], 400), ([result], 400)]:
            body = wire.convert(dialect, {"model": "m", "messages": opening() + turns})
            assert (await client.post(fake.url + wire.PATHS[dialect], json=body)).status_code == status
