"""On newer Claude models, a thinking block is valid only after the very prompt that it was written for."""

import pytest

from tests.support.edge import CLEARING, outcomes
from tests.support.histories import TASK, TOOLS, many_tools, user
from tests.support.providers import MODELS
from tests.support.providers_anthropic import INVALID
from tests.support.providers_client import reads
from tests.support.providers_runs import BOUND_ROUTES, ROUTES, breaks_in, records_in, through_proxy

every_bound_route = pytest.mark.parametrize("route", [ROUTES[name] for name in BOUND_ROUTES], ids=BOUND_ROUTES)
ANTHROPIC = ROUTES["messages, bound"]


async def work(provider, agent, *requests):
    """Each of `requests` is a count of steps."""
    for steps in requests:
        provider.script.extend(reads(steps, first=len(agent.history)))
        await agent.ask("Go on." if agent.history else TASK)


@every_bound_route
async def test_no_break_comes_while_a_turn_awaits_results_even_if_the_policy_always_breaks(start, log, route):
    provider, proxy, agent = await through_proxy(start, route, CLEARING)
    await work(provider, agent, 4, 3)
    assert (provider.refused, breaks_in(provider.prompts)) == ([], [5])
    # The first turn's thinking came before the first result. It stays valid unless our tools must join the list.
    first = route is ANTHROPIC
    assert [f"Thought {n}." in provider.last.text for n in range(1, 9)] == [first] + [False] * 4 + [True] * 3
    await outcomes(proxy, 9)
    assert (await proxy.metrics()).total("dropped_thinking_total") == 5 - first
    assert f"breaks=clear dropped_thinking={5 - first}" in log.text


async def test_a_model_that_does_not_bind_its_thinking_keeps_it_through_a_break(start):
    provider, _, agent = await through_proxy(start, ROUTES["messages"], CLEARING)
    await work(provider, agent, 4)
    assert (provider.refused, breaks_in(provider.prompts)) == ([], [2, 3, 4])
    assert provider.last.text.count("Thought") == 4


@every_bound_route
async def test_a_policy_that_keeps_thinking_makes_no_break_by_choice(start, route):
    provider, _, agent = await through_proxy(start, route, CLEARING + "history: {thinking: keep}")
    await work(provider, agent, 4, 3)
    assert (provider.refused, breaks_in(provider.prompts)) == ([], [])
    assert provider.last.text.count("Thought") == 8


@every_bound_route
async def test_the_window_forces_a_break_even_in_mid_turn(start, route):
    policy = "history: {thinking: keep}\nbudget: {max_tokens: 4000}"
    provider, _, agent = await through_proxy(start, route, policy)
    await work(provider, agent, 8)
    assert provider.refused == [] and breaks_in(provider.prompts)
    assert max(prompt.usage.prompt for prompt in provider.prompts) <= 4000


@pytest.mark.parametrize(
    ("route", "breaks"),
    [(ANTHROPIC, 0), (ROUTES["messages"], 0), (ROUTES["messages"]._replace(model="claude-sonnet-5"), 1)],
)
@pytest.mark.parametrize("beside", [False, True])
async def test_a_found_tool_joins_with_no_break_where_it_can_and_else_with_a_counted_one(start, route, breaks, beside):
    provider, proxy, agent = await through_proxy(start, route, "tools: {max: 4}", tools=TOOLS + many_tools(30, 20))
    read, done = reads(1)
    search = [("context_find_tools", {"query": "topic17"}), *(read["calls"] if beside else ())]
    provider.script.extend([read, {"calls": search}, {"calls": [("handle_topic17", {"item": "a"})]}, done])
    await agent.ask(TASK)
    assert "handle_topic17" not in provider.prompts[0].tools
    assert provider.refused == provider.unoffered == []
    await outcomes(proxy, 3 + beside)
    assert (await proxy.metrics()).total("cache_breaks_total") == len(breaks_in(provider.prompts)) == breaks


async def test_no_search_is_offered_where_a_found_tool_would_make_thinking_stale(start):
    provider, _, agent = await through_proxy(start, ROUTES["gateway"], tools=TOOLS + many_tools(60))
    await work(provider, agent, 1)
    assert len(provider.last.tools) >= 62 and "context_find_tools" not in provider.last.tools


@every_bound_route
async def test_stale_thinking_is_dropped_in_one_retry_and_for_good(start, log, route, tmp_path):
    provider, _, agent = await through_proxy(start, route, CLEARING)
    await work(provider, agent, 3, 2)
    # The store has lost the journal, so the prompt is no longer the one that the thinking was written for.
    store = f"sqlite:///{tmp_path / 'new.db'}"
    replicas = [await start("extends: lossless", upstream=provider, store=store) for _ in range(2)]
    agent.history.append(user("And then?"))
    provider.script.extend(reads(3, first=20))
    first = len(provider.answered)
    for turn in range(4):
        agent.client = replicas[turn % 2].client
        await agent.step()

    assert len(provider.refused) == 1 and INVALID in provider.refused[0]
    assert "Thought" not in provider.answered[first].text and provider.last.text.count("Thought") == 3
    assert breaks_in(provider.answered[first:]) == []
    metrics = await replicas[0].metrics()
    assert metrics.by("cause", "upstream_retries_total") == {"thinking": 1}
    assert (metrics.total("cache_breaks_total"), metrics.total("dropped_thinking_total")) == (1, 7)
    (warning,) = [line.getMessage() for line in log.records if line.levelname == "WARNING"]
    assert "dropped_thinking=7 retries=thinking" in warning


async def test_a_model_that_binds_thinking_against_its_name_is_remembered(start, log, monkeypatch):
    route = ROUTES["messages"]
    monkeypatch.setitem(MODELS, route.model, MODELS[route.model]._replace(binds=True))
    provider, _, agent = await through_proxy(start, route, CLEARING)
    await work(provider, agent, 5)
    await work(provider, route.agent(agent.client, system="Another run."), 5)
    assert len(provider.refused) == 1
    assert [record.retries for record in records_in(log) if record.retries] == [["thinking"]]


async def test_an_error_that_dropping_thinking_does_not_cure_reaches_the_client(start):
    provider, _, agent = await through_proxy(start, ANTHROPIC)
    await work(provider, agent, 1)
    agent.history.append(user("Go on."))
    provider.forbidden = {b"Go on.": INVALID}
    response = await agent.send()
    assert (response.status_code, response.json()["error"]["message"]) == (400, INVALID)
    assert len(provider.refused) == 2


async def test_thinking_that_goes_with_its_turn_is_counted_too(start):
    provider, proxy, agent = await through_proxy(start, ANTHROPIC, "budget: {max_tokens: 1500}")
    await work(provider, agent, 14)
    await outcomes(proxy, 15)
    lost = 14 - provider.last.text.count("Thought")
    assert (await proxy.metrics()).total("dropped_thinking_total") == lost > 0
