"""The description of a provider, its cache rule and its bill, as pure functions."""

import pytest

from tests.support.folding import policy_of
from trimtab.engine.prices import tariff_of
from trimtab.policy.schema import PricesPolicy
from trimtab.providers.bill import Forecast, Report, bill_of, shadow_bill_of, uncached
from trimtab.providers.models import Caching, PriceList, Route, describe
from trimtab.providers.provider import Provider
from trimtab.providers.rules import RULES
from trimtab.providers.rules.base import Cached

UNMARKED = Route(adds_tools=True, caching=Caching(("cache_control",)))
MESSAGES = UNMARKED._replace(caching=Caching(("cache_control",), breakpoint_seconds=300))
CHAT = Route(caching=Caching(("cache_control", "prompt_cache_breakpoint")))
MARKS = Provider("marks", read_price=0.1, write_price=1.25, lifetime=300, least_tokens=1024)
# We send 10,000 tokens where the client sent 30,000, and the last 1,000 of each are new.
STEADY = Forecast(tokens=10_000, cached=9000, direct_tokens=30_000, direct_cached=29_000)
STEADY_DIRECT = 29_000 * 0.1 + 1000 * 1.25


def described(model, route=None, prices=None, cache=""):
    return describe(model, route or CHAT, prices, policy_of(f"cache: {{{cache}}}").cache)


@pytest.mark.parametrize(
    ("rule", "reaches"),
    [
        ("prefix", [0, 1, 3, 4, 7, 10]),
        ("marks", [0, 1, 1, 4, 4, 4]),
        ("message_ends", [0, 1, 2, 4, 6, 10]),
        ("none", [0, 0, 0, 0, 0, 0]),
    ],
)
def test_what_the_cache_still_serves_after_an_edit(rule, reaches):
    cached = Cached(system=1, anchor=4, requests=(2, 6, 8, 10))
    assert [RULES[rule].reach(cached, edit) for edit in (0, 1, 3, 4, 7, 10)] == reaches


def test_an_old_requests_end_is_out_of_reach_unless_it_is_marked():
    cached, rule = Cached(system=1, requests=tuple(range(2, 32, 2))), RULES["message_ends"]
    assert [rule.reach(cached, 11), rule.reach(cached, 12), rule.reach(cached._replace(anchor=8), 11)] == [1, 12, 8]


@pytest.mark.parametrize(
    ("model", "route", "rule", "binds", "marks"),
    [
        ("claude-3-5-sonnet-20241022", MESSAGES, "marks", False, True),
        ("claude-opus-4-20250514", MESSAGES, "marks", False, True),
        ("claude-opus-4-8", MESSAGES, "marks", False, True),
        ("claude-opus-5-5", MESSAGES, "marks", True, True),
        ("us.anthropic.claude-fable-5-1-v1:0", MESSAGES, "marks", True, True),
        ("unheard-of", MESSAGES, "marks", True, True),
        ("unheard-of", UNMARKED, "prefix", False, False),
        ("unheard-of", UNMARKED._replace(signed=True), "prefix", True, False),
        ("claude-opus-5-5", UNMARKED, "marks", True, True),
        ("anthropic/Claude-Opus-5.5", CHAT, "marks", True, True),
        ("gpt-5.5", CHAT, "prefix", False, False),
        ("gpt-5.6-sol", CHAT, "message_ends", False, True),
        ("gpt-6.3-astra", MESSAGES, "message_ends", False, False),
        ("claude-gateway/gpt-6", CHAT, "message_ends", False, True),
        ("gpt-35-turbo", CHAT, "prefix", False, False),
        ("gpt-oss-120b", MESSAGES, "prefix", False, False),
        ("claude-opus-5-5", MESSAGES._replace(local=True), "prefix", False, False),
    ],
)
def test_a_provider_is_known_by_its_models_maker(model, route, rule, binds, marks):
    provider = described(model, route)
    assert (provider.rule, provider.binds_thinking, provider.takes_breakpoints) == (rule, binds, marks)


@pytest.mark.parametrize(
    ("model", "upstream"),
    [
        ("deepseek-v4-pro", ""),
        ("models/gemini-4-argon", ""),
        ("moonshotai/Kimi-K3", ""),
        ("GLM-5.4", ""),
        ("claude-opus-5-5", "https://api.deepseek.com/anthropic"),
    ],
)
def test_other_makers_keep_their_own_rules_on_anthropics_route(model, upstream):
    provider = described(model, MESSAGES._replace(upstream=upstream, signed=True))
    assert (provider.rule, provider.lifetime, provider.write_price) == ("prefix", 0, 1)
    assert not (provider.binds_thinking or provider.takes_breakpoints or provider.adds_tools)


@pytest.mark.parametrize(
    ("model", "least", "adds_tools"),
    [
        ("claude-3-5-haiku-20241022", 2048, False),
        ("claude-opus-4-20250514", 1024, False),
        ("anthropic.claude-haiku-4-5-20251001-v1:0", 4096, False),
        ("claude-opus-4-5@20251101", 4096, False),
        ("anthropic--claude-4.6-opus", 4096, False),
        ("arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Ainference-profile%2Fus.anthropic.claude-opus-4-7", 2048, False),
        ("claude-opus-4-8[1m]", 1024, True),
        ("prod-opus-5", 512, True),
        ("databricks-claude-sonnet-5", 1024, False),
        ("anthropic/claude-sonnet-5.5", 512, True),
        ("claude-fable-5", 512, True),
    ],
)
def test_a_claude_model_is_known_in_every_spelling(model, least, adds_tools):
    provider = described(model, MESSAGES)
    assert (provider.least_tokens, provider.adds_tools) == (least, adds_tools)


def test_a_client_that_sets_no_breakpoint_has_a_cache_only_through_ours():
    provider = described("claude-opus-5-5", UNMARKED)
    assert (provider.needs_breakpoints, provider.write_price, provider.write_price_for(3600)) == (True, 1.25, 2)
    assert provider.without_breakpoints() == described("claude-opus-5-5", UNMARKED, cache="mark: off")
    assert provider.without_breakpoints().bill(2000, 2000) == 2000
    assert described("claude-opus-5-5", MESSAGES).without_breakpoints().rule == "marks"
    assert not described("claude-opus-5-5", MESSAGES, cache="lifetime: client").long_lifetime


def test_twelve_hours_on_openai_cost_more_and_last_longer():
    provider = described("gpt-6.3-astra", Route(caching=CHAT.caching._replace(retention_seconds=43_200)))
    assert (provider.lifetime, provider.write_price, provider.read_price) == (43_200, 2.5, 0.05)


@pytest.mark.parametrize(
    ("model", "size", "factor"),
    [("gpt-6.3-astra", 272_000, 2), ("claude-haiku-5-5", 100_000, 5), ("claude-opus-5-5", 200_000, 1)],
)
async def test_a_long_prompt_costs_what_the_price_list_says(model, size, factor):
    tariff = await tariff_of(model, "https://gateway.example", PricesPolicy(), 1_798_700_000)
    provider = described(model, prices=tariff.listed())
    assert (provider.long_prompt_tokens or size, provider.long_prompt_factor) == (size, factor)


def test_prices_are_the_lists_unless_the_policy_states_them():
    def prices(route=MESSAGES, cache=""):
        provider = described("claude-opus-5-5", route, PriceList(4, 20, 0.2, 5, 8), cache)
        return provider.read_price, provider.write_price, provider.output_price, provider.lifetime

    assert prices() == (0.05, 1.25, 5, 300)
    assert prices(Route(caching=MESSAGES.caching._replace(breakpoint_seconds=3600))) == (0.05, 2, 5, 3600)
    assert prices(cache="read_price: 0.3, write_price: 1.5") == (0.3, 1.5, 5, 300)
    assert prices(cache="rule: none") == (1, 1, 5, 0)


def test_a_list_with_no_price_for_reads_means_no_cache_unless_the_policy_knows_of_one():
    assert described("old", prices=PriceList(1, 2)).rule == "none"
    stated = described("old", prices=PriceList(1, 2), cache="read_price: 0.2")
    assert (stated.rule, stated.read_price) == ("prefix", 0.2)


def test_a_prompt_too_short_for_the_cache_is_billed_plainly():
    assert [MARKS.bill(1000, 900), MARKS.bill(2000, 1500), MARKS.bill(2000, 9000)] == pytest.approx([1000, 775, 200])


@pytest.mark.parametrize(
    ("forecast", "report", "direct", "sent", "surprising"),
    [
        (STEADY, Report(10_000, 9000, 1000), STEADY_DIRECT, 900 + 1250, False),
        (STEADY, Report(), STEADY_DIRECT, 900 + 1250, False),
        (STEADY, Report(10_000, 9000, 1000, long_written=400), STEADY_DIRECT, 900 + 600 * 1.25 + 400 * 2, False),
        # Our break is ours alone.
        (STEADY._replace(cached=2000, broke=True), Report(10_000, 2000, 8000), STEADY_DIRECT, 200 + 10_000, False),
        # A cold cache is cold for both sides, whether or not we saw it coming.
        (STEADY._replace(expired=True), Report(10_000, 0, 10_000), 37_500, 12_500, False),
        (STEADY, Report(10_000, 0, 10_000), 37_500, 12_500, True),
        (STEADY, Report(10_000, 0, 0), 30_000, 10_000, True),
        (uncached(10_000), Report(12_000, 8000, 4000), 800 + 5000, 800 + 5000, False),
    ],
)
def test_both_sides_of_a_bill_go_by_the_same_rule(forecast, report, direct, sent, surprising):
    bill = bill_of(MARKS, forecast, report)
    assert (bill.direct, bill.sent, bill.surprising) == (pytest.approx(direct), pytest.approx(sent), surprising)


def test_a_read_from_a_cache_that_should_not_exist_is_a_surprise():
    provider = described("m", cache="rule: none")
    assert [bill_of(provider, STEADY, Report(10_000, read)).surprising for read in (None, 0, 1)] == [False, False, True]


def test_in_shadow_mode_the_report_is_of_the_direct_side():
    bill = shadow_bill_of(MARKS, STEADY, Report(30_000, 29_000, 1000))
    assert (bill.direct, bill.sent) == pytest.approx((STEADY_DIRECT, 900 + 1250))


def test_a_miss_of_a_cache_that_promises_no_lifetime_holds_back_no_cut():
    provider = described("gemini-2.5-pro")
    assert not bill_of(provider, STEADY, Report(10_000, 0)).surprising
    assert bill_of(provider, STEADY._replace(broke=True), Report(10_000, 0)).surprising


def test_what_we_add_to_a_first_request_is_no_cache_miss():
    provider = Provider(rule="marks", write_price=1.25)
    bill = bill_of(provider, Forecast(2100, 0, 2000, 0, opens=True), Report(2100, 0, 2100))
    assert set(bill.causes) == {"new_input"} and bill.missed_tokens == 0
