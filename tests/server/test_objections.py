"""When an upstream refuses what we added, the request goes once more without it."""

import pytest

from tests.support.edge import CLEARING
from tests.support.histories import TASK, TOOLS, WORDS, run
from tests.support.providers_client import reads
from tests.support.providers_runs import ROUTES, records_in, through_proxy
from trimtab.engine.objections import REMEMBERED_SECONDS

MARKS = (b"cache_control", b"prompt_cache_breakpoint")


def key(name):
    return {"authorization": f"Bearer {name}"}


async def refusals_in_a_run(provider, agent):
    before = len(provider.refused)
    provider.script.extend(reads(5))
    await agent.ask(TASK)
    provider.script.extend(reads(1, first=5))
    await agent.ask("Go on.")
    return len(provider.refused) - before


@pytest.mark.parametrize(
    ("name", "other_model", "field", "message", "cause", "options"),
    [
        ("chat", "gpt-5.6-sol", "prompt_cache_breakpoint", "Unknown: {}", "breakpoints", {}),
        ("responses", "gpt-5.6-sol", "additional_tools", "Unknown: {}", "late_tools", {}),
        ("messages, bound", "claude-fable-5-1", "tool_addition", "Unknown: {}", "late_tools", {}),
        ("chat", "gpt-5.6-sol", "include_usage", "Unknown: {}", "usage", {"stream": True, "stream_options": {}}),
        ("chat", "gpt-5.6-sol", "context_recall", "Bad request", "rewrite", {}),
    ],
)
async def test_an_objection_costs_one_retry_for_each_key_and_model(
    start, name, other_model, field, message, cause, options
):
    route = ROUTES[name]
    provider, proxy, _ = await through_proxy(start, route, CLEARING)
    provider.forbidden = {field.encode(): message.format(field)}
    refusals = []
    for system, who, model in zip(WORDS, "aaba", [route.model] * 3 + [other_model], strict=False):
        agent = route._replace(model=model).agent(proxy.client, headers=key(who), system=system, **options)
        refusals.append(await refusals_in_a_run(provider, agent))
    # An error that names nothing of ours says nothing of other conversations.
    assert refusals == [1, cause == "rewrite", 1, 1]
    assert (await proxy.metrics()).by("cause", "upstream_retries_total") == {cause: sum(refusals)}
    assert ("ref=" in provider.last.text) == (cause != "rewrite")


async def test_an_objection_is_forgotten_in_time(start):
    provider, proxy, agent = await through_proxy(start, ROUTES["chat"], CLEARING)
    provider.forbidden = {MARKS[1]: "Unknown: prompt_cache_breakpoint"}
    assert await refusals_in_a_run(provider, agent) == 1
    provider.forbidden = {}
    provider.wait(REMEMBERED_SECONDS + 1)
    await refusals_in_a_run(provider, ROUTES["chat"].agent(proxy.client, system="Another run."))
    assert MARKS[1] in provider.last.body


async def test_a_fault_of_the_clients_own_reaches_it_and_teaches_nothing(start, log):
    provider, proxy, _ = await through_proxy(start, ROUTES["chat"], CLEARING)
    provider.forbidden = {b"seed": "Unknown: seed"}
    response = await proxy.chat(run(4), tools=TOOLS, model="gpt-5.6", seed=1)
    assert (response.status_code, response.json()["error"]["message"]) == (400, "Unknown: seed")
    assert ["ref=" in prompt.body.decode() for prompt in provider.prompts] == [True, False]
    assert "ref=" in (await proxy.sent(run(4), tools=TOOLS, model="gpt-5.6")).text


async def test_a_request_that_we_left_alone_is_not_sent_twice(start, log):
    provider, proxy, _ = await through_proxy(start, ROUTES["chat"])
    provider.forbidden = {b"seed": "Unknown: seed"}
    assert (await proxy.chat(run(1), model="gpt-5.6", seed=1)).status_code == 400
    assert len(provider.prompts) == 1 and not records_in(log)[0].retries


@pytest.mark.parametrize(
    ("dialect", "model", "policy", "window", "marks"),
    [
        ("openai", "gpt-5.6", "", None, [b"prompt_cache_breakpoint"]),
        ("responses", "gpt-5.6", "", None, [b"prompt_cache_breakpoint"]),
        ("messages", "claude-opus-4-8", ", rule: marks", None, [b"cache_control"]),
        ("openai", "gpt-5.6", ", rule: prefix", None, []),
        ("openai", "gpt-5.6", "", 32768, []),  # a local server, whatever its model is called
        ("responses", "gpt-5.5", "", None, []),
        ("openai", "gpt-4o", "", None, []),
        ("openai", "unheard-of", "", None, []),
        ("openai", "claude-opus-4-8", "", None, [b"cache_control"]),
        ("messages", "claude-opus-4-8", "", None, [b"cache_control"]),
        ("openai", "claude-opus-4-8", ", mark: off", None, []),
        ("messages", "claude-opus-4-8", ", mark: off", None, []),
        ("messages", "deepseek-v4-pro", "", None, []),
        ("messages", "gpt-5.6", "", None, []),
        ("responses", "claude-opus-4-8", ", rule: marks", None, []),
    ],
)
async def test_a_cache_mark_goes_only_to_a_server_that_takes_it(start, dialect, model, policy, window, marks):
    proxy = await start(f"cache: {{breaks: always{policy}}}\nresults: {{keep_last: 2}}", window=window)
    sent = await proxy.sent(run(7), dialect, tools=TOOLS, model=model)
    assert "ref=" in sent.text
    assert [mark for mark in MARKS if mark in sent.body] == marks
