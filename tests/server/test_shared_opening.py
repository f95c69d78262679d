"""On Claude, and from GPT-5.6 on, runs share their tools and system prompt only if a breakpoint follows them."""

import pytest

from tests.support.edge import outcomes
from tests.support.histories import prose
from tests.support.providers_client import reads
from tests.support.providers_runs import ROUTES, direct, through_proxy

SYSTEM = prose("rules", 200)
TASKS = [f"{prose(number, 3)} Look into it." for number in range(4)]


async def runs(provider, route, client, tasks):
    for task in tasks:
        provider.script.append({"text": "Done."})
        await route.agent(client, system=SYSTEM).ask(task)


@pytest.mark.parametrize("tasks", [TASKS, [*TASKS[:3], TASKS[2]]], ids=["new tasks", "a task again"])
@pytest.mark.parametrize("route", [ROUTES["chat"], ROUTES["responses"]], ids=["chat", "responses"])
async def test_later_runs_read_the_opening_from_the_cache_and_the_books_say_so(start, route, tasks):
    alone, agent = await direct(start, route)
    await runs(alone, route, agent.client, tasks)
    provider, proxy, _ = await through_proxy(start, route)
    for task in tasks:
        await runs(provider, route, proxy.client, [task])
        await proxy.idle()
    assert provider.refused == [] and provider.usd < 0.8 * alone.usd
    await outcomes(proxy, len(tasks))
    books = (await proxy.metrics()).by("side", "bill_usd_total")
    assert books == pytest.approx({"direct": alone.usd, "sent": provider.usd}, rel=0.02)


@pytest.mark.parametrize(
    ("route", "policy"),
    [("chat", "extends: off"), ("chat", "cache: {mark: off}"), ("responses, prefixes", ""), ("messages", "")],
)
async def test_no_such_breakpoint_where_the_policy_or_the_model_takes_none(start, route, policy):
    provider, proxy, _ = await through_proxy(start, ROUTES[route], policy)
    for task in TASKS:
        await runs(provider, ROUTES[route], proxy.client, [task])
        await proxy.idle()
    assert not any("prompt_cache_breakpoint" in str(prompt.json) for prompt in provider.prompts)


@pytest.mark.parametrize(("policy", "most"), [("", 0.7), ("cache: {mark: off}", 1.0)])
@pytest.mark.parametrize("ttl", ["5m", "1h"])
async def test_claudes_automatic_caching_shares_no_opening_unless_we_mark_it(start, ttl, policy, most):
    async def play(provider, client):
        for task in TASKS:
            provider.script.extend(reads(2))
            automatic = {"ttl": None, "cache_control": {"type": "ephemeral", "ttl": ttl}}
            await ROUTES["messages"].agent(client, system=SYSTEM, lines=3, **automatic).ask(task)

    alone, agent = await direct(start, ROUTES["messages"])
    await play(alone, agent.client)
    provider, proxy, _ = await through_proxy(start, ROUTES["messages"], policy)
    await play(provider, proxy.client)
    assert provider.refused == [] and provider.usd <= most * alone.usd
    await outcomes(proxy, len(provider.prompts))
    metrics = await proxy.metrics()
    assert metrics.by("side", "bill_usd_total") == pytest.approx({"direct": alone.usd, "sent": provider.usd}, rel=0.02)
    assert "uncached" not in metrics.by("cause", "cause_usd_total")
