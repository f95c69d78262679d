"""Turning the cache on, and choosing lifetimes: the bill by the provider's own rules, as a share of going direct."""

import pytest
from aiohttp import web
from msgspec import structs

from tests.support.histories import TOOLS, prose
from tests.support.providers_client import Agent, reads
from tests.support.providers_runs import ROUTES, direct, through_proxy
from trimtab.engine import setting
from trimtab.providers.models import describe

SYSTEM = prose("rules", 200)
MARKED, GPT = ROUTES["messages"], ROUTES["chat"]
UNMARKED, GATEWAY = MARKED._replace(ttl=None), ROUTES["gateway"]._replace(ttl=None)
LOSSLESS = "extends: lossless"


async def billed(start, route, play, policy=LOSSLESS):
    """Plays a scene direct and through the proxy. Gives the ratio of the bills, and the prompts that we sent."""
    alone, agent = await direct(start, route)
    await play(alone, lambda **options: route.agent(agent.client, **{"system": SYSTEM} | options))
    provider, proxy, _ = await through_proxy(start, route, policy)
    await play(provider, lambda **options: route.agent(proxy.client, **{"system": SYSTEM} | options))
    assert provider.refused == []
    await proxy.idle()
    if "shadow" not in policy:
        books = (await proxy.metrics()).by("side", "bill_usd_total")
        assert books == pytest.approx({"direct": alone.usd, "sent": provider.usd}, rel=0.06)
    return provider.usd / alone.usd, provider.prompts


def session(requests, steps, pause=0, runs=1):
    async def play(provider, new_agent):
        for run in range(runs):
            agent = new_agent(lines=20)
            for request in range(requests):
                provider.script.extend(reads(steps, first=(run * requests + request) * steps))
                await agent.ask(f"Look into part {request} of job {run}.")
                provider.wait(pause)
            provider.wait(7200)

    return play


def one_shots(count, pause=0, lines=100, **options):
    async def play(provider, new_agent):
        for number in range(count):
            provider.script.append({"text": "No."})
            await new_agent(**{"tools": None} | options).ask(prose(number, lines))
            provider.wait(pause)

    return play


def chat(change, turns=12, **options):
    """A chat whose client alters each body just before it sends it."""

    async def play(provider, new_agent):
        agent = new_agent(**{"tools": None} | options)
        agent.body = lambda: change(Agent.body(agent), len(agent.history))
        for turn in range(turns):
            provider.script.append({"text": f"Answer {turn}."})
            await agent.ask(prose(turn, 40))

    return play


def with_reminder(body, _):
    body["messages"][-1]["content"] += "\nRemember to answer with a diff."
    return body


@pytest.mark.parametrize("route", [UNMARKED, GATEWAY], ids=["messages", "gateway"])
async def test_an_agent_that_sets_no_breakpoint_gets_a_cache(start, route):
    share, _ = await billed(start, route, session(1, 10))
    assert share < 0.35


@pytest.mark.parametrize("policy", ["extends: off", "mode: shadow", "extends: lossless\ncache: {mark: off}"])
async def test_no_breakpoint_is_added_where_the_policy_forbids_it(start, policy):
    share, prompts = await billed(start, UNMARKED, session(3, 1, pause=600), policy)
    assert share == 1 and not any(b"cache_control" in prompt.body for prompt in prompts)


async def test_shadow_mode_counts_what_the_cache_would_save(start):
    provider, proxy, _ = await through_proxy(start, UNMARKED, "mode: shadow")
    await chat(lambda body, _: body)(provider, lambda **options: UNMARKED.agent(proxy.client, system=SYSTEM, **options))
    await proxy.idle()
    books = (await proxy.metrics()).by("side", "bill_usd_total", mode="shadow")
    assert books["direct"] == pytest.approx(provider.usd) and 0.2 < books["sent"] / books["direct"] < 0.4


async def test_bedrocks_refusal_to_cache_costs_one_retry(start):
    async def denied(request):
        words = "You invoked an unsupported model or your request did not allow prompt caching."
        return web.json_response({"message": words}, status=403)

    provider, _, agent = await through_proxy(start, UNMARKED, system=SYSTEM)
    provider.script.extend([denied, *reads(2)])
    await agent.ask("Look into it.")
    assert [b"cache_control" in prompt.body for prompt in provider.prompts] == [True, False, False, False]


async def test_a_client_that_marks_only_its_system_prompt_gets_its_history_cached(start):
    def mark_system(body, _):
        return body | {"system": [{"type": "text", "text": body["system"], "cache_control": {"type": "ephemeral"}}]}

    share, _ = await billed(start, UNMARKED, chat(mark_system))
    assert share < 0.5


async def test_prompts_that_nobody_reads_again_pay_for_no_write(start):
    share, _ = await billed(start, UNMARKED, one_shots(6, system="Be brief."))
    assert share == 1


async def test_an_agent_whose_runs_end_at_once_soon_pays_for_no_write(start):
    _, prompts = await billed(start, UNMARKED, one_shots(7, system="Be brief.", tools=TOOLS))
    assert [b"cache_control" in prompt.body for prompt in prompts] == [True] * 4 + [False] * 3


@pytest.mark.parametrize(("pause", "most"), [(0, 0.45), (600, 0.7), (7200, 1)])
async def test_one_shots_share_their_system_prompt_while_it_can_stay_cached(start, pause, most):
    share, _ = await billed(start, UNMARKED, one_shots(12, pause, lines=5))
    assert share <= most


@pytest.mark.parametrize("route", [UNMARKED, GPT], ids=["claude", "gpt"])
async def test_a_passing_reminder_is_cached_around(start, route):
    share, _ = await billed(start, route, chat(with_reminder, turns=20))
    assert share < 0.5


async def test_nothing_is_written_after_a_system_prompt_that_always_changes(start):
    share, prompts = await billed(start, UNMARKED, chat(lambda body, size: body | {"system": f"At {size}. {SYSTEM}"}))
    assert share < 1.02 and not any(b"cache_control" in prompt.body for prompt in prompts[2:])


@pytest.mark.parametrize("policy", [LOSSLESS, ""])
@pytest.mark.parametrize("route", [MARKED, ROUTES["gateway"]], ids=["messages", "gateway"])
async def test_a_user_who_pauses_gets_entries_that_last_an_hour(start, route, policy):
    share, _ = await billed(start, route, session(10, 1, pause=600), policy)
    assert share < 0.7


async def test_an_agents_pauses_decide_from_its_next_runs_first_request(start):
    _, prompts = await billed(start, MARKED, session(4, 0, pause=600, runs=2))
    assert [b'"1h"' in prompt.body for prompt in prompts] == [False] * 2 + [True] * 6


@pytest.mark.parametrize(("pause", "policy"), [(60, ""), (7200, ""), (600, "cache: {lifetime: client}")])
async def test_no_hour_is_asked_for_where_it_would_not_help_or_is_forbidden(start, pause, policy):
    share, prompts = await billed(start, MARKED, session(5, 0, pause), policy)
    assert share < 1.02 and not any(b'"1h"' in prompt.body for prompt in prompts)


async def test_an_hour_that_the_client_asks_for_is_on_every_breakpoint(start):
    _, prompts = await billed(start, MARKED._replace(ttl="1h"), session(2, 8), "")
    assert all(prompt.body.count(b"cache_control") == prompt.body.count(b'"1h"') for prompt in prompts)


async def test_a_pause_leaves_the_blocks_in_the_cache(start):
    _, prompts = await billed(start, MARKED, session(5, 12, pause=600), "")
    before, after = prompts[-14], prompts[-13]  # on both sides of the last pause
    assert after.text.count("ref=") > before.text.count("ref=") > 0
    assert after.usage.read > prompts[-26].usage.read > prompts[0].usage.prompt


async def test_a_run_is_cut_to_stay_below_the_rate_for_long_prompts(start, monkeypatch):
    async def largest_prompt(threshold):
        long_prompts = {"long_prompt_tokens": threshold, "long_prompt_factor": 2.0}
        monkeypatch.setattr(setting, "describe", lambda *given: structs.replace(describe(*given), **long_prompts))
        provider, _, agent = await through_proxy(start, GPT, system=prose("rules", 1000), lines=150)
        provider.script.extend(reads(14))
        await agent.ask("Look into it.")
        return max(prompt.usage.prompt for prompt in provider.prompts)

    assert await largest_prompt(30_000) <= 30_000 < await largest_prompt(0)
