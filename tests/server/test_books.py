"""The bill in dollars, and what the reported usage does to breaks by choice."""

import pytest

from tests.support.edge import CLEARING, outcomes
from tests.support.histories import TASK, TOOLS, run
from tests.support.providers_client import reads
from tests.support.providers_openai import OpenAI
from tests.support.providers_runs import REF, ROUTES, breaks_in, recall_of, records_in, through_proxy

CHAT = ROUTES["chat"]


class Forgetful(OpenAI):
    """Its cache never serves anything."""

    def _alive(self, model, key):
        return False


class Silent(Forgetful):
    """Its usage says nothing of the cache."""

    def reply(self, *arguments):
        dialect, whole = super().reply(*arguments)
        del whole["usage"]["prompt_tokens_details"]
        return dialect, whole


async def long_run(start, provider, policy=""):
    provider = await start.enter_async_context(provider.running())
    _, proxy, agent = await through_proxy(start, CHAT, policy, provider, lines=100)
    for request in range(3):
        provider.script.extend(reads(5, first=5 * request))
        await agent.ask(f"{TASK} Part {request}.")
        await proxy.idle()
    return provider, proxy


@pytest.mark.parametrize(
    ("provider", "policy", "breaks"),
    [(OpenAI, "", True), (Forgetful, "", False), (Silent, "", True), (Forgetful, "cache: {breaks: always}", True)],
)
async def test_short_cache_reads_stop_breaks_by_choice_and_absent_figures_do_not(start, provider, policy, breaks):
    provider, _ = await long_run(start, provider(), policy)
    assert bool(breaks_in(provider.prompts)) == breaks


@pytest.mark.parametrize("recalls", [0, 7])
async def test_a_conversation_that_is_behind_gets_no_break_by_choice(start, log, recalls):
    provider, _, agent = await through_proxy(start, CHAT, lines=100)
    provider.script.extend(reads(12))
    await agent.ask(TASK)

    def search(prompt):
        """The long reasoning is what costs: the client never gets it, and it adds nothing to the next prompt."""
        return {"calls": [recall_of(REF.findall(prompt.text)[0], search="x")], "reasoning": "So. " * 900}

    provider.script.extend([search] * recalls + reads(12, first=12))
    await agent.ask("Go on.")
    first, records = len(provider.prompts), records_in(log)
    assert (sum(r.sent_cost for r in records) > 1.05 * sum(r.direct_cost for r in records)) == bool(recalls)
    provider.script.extend(reads(3, first=24))
    await agent.ask("And the rest.")
    assert provider.unoffered == []
    assert bool(breaks_in(provider.prompts[first - 1 :])) == (not recalls)


@pytest.mark.parametrize(
    ("policy", "model", "usd"),
    [
        ("", "gpt-4o", 0.025 + 0.01),
        ("", "openai/gpt-4o", 0.025 + 0.01),
        ("prices: {input: 1, output: 2}", "gpt-4o", 0.01 + 0.002),
        ("prices: {input: 1}", "gpt-4o", 0.01 + 0.01),
        ("prices: {input: 1, output: 2}", "unheard-of", 0.01 + 0.002),
        ("prices: {input: 1}", "unheard-of", None),
        ("", "unheard-of", None),
    ],
)
async def test_dollars_come_from_the_policy_or_the_price_list_and_are_never_guessed(start, log, policy, model, usd):
    proxy = await start(policy)
    proxy.upstream.script.append({"text": "ok", "usage": (10_000, 1000)})
    await proxy.sent(run(1), model=model)
    await outcomes(proxy, 1)
    metrics = await proxy.metrics()
    books = metrics.by("side", "bill_usd_total", team="default", model=model, mode="enforce")
    assert books == (pytest.approx({"direct": usd, "sent": usd}) if usd else {})
    assert ("usd=" in log.text) == bool(usd)
    assert metrics.total("prompt_cost_total", side="sent") == 10_000


async def test_stated_read_and_write_prices_win_over_the_models_own(start):
    provider, proxy, agent = await through_proxy(start, CHAT, "cache: {read_price: 0.5, write_price: 3}", lines=200)
    provider.script.extend(reads(2))
    await agent.ask(TASK)
    await outcomes(proxy, 3)
    opening, *later = (prompt.usage for prompt in provider.prompts)
    expected = opening.prompt + sum(0.5 * usage.read + 3 * usage.written["30m"] for usage in later)
    assert later[-1].read > 2000
    assert (await proxy.metrics()).total("prompt_cost_total", side="sent") == pytest.approx(expected)


async def test_in_shadow_mode_direct_is_the_providers_bill_and_sent_is_what_enforcing_would_cost(start):
    provider, proxy = await long_run(start, OpenAI(), "mode: shadow")
    enforced, _ = await long_run(start, OpenAI())
    books = (await proxy.metrics()).by("side", "bill_usd_total", mode="shadow")
    assert books["direct"] == pytest.approx(provider.usd)
    assert books["sent"] == pytest.approx(enforced.usd, rel=0.03) and enforced.usd < 0.9 * provider.usd


async def test_a_refused_request_adds_nothing_to_the_bill(start):
    provider, proxy, _ = await through_proxy(start, CHAT, CLEARING)
    provider.forbidden = {b"seed": "Unknown: seed"}
    await proxy.chat(run(4), tools=TOOLS, model=CHAT.model, seed=1)
    assert await outcomes(proxy, 1) == {"upstream_error": 1}
    assert (await proxy.metrics()).total("bill_usd_total") == 0
