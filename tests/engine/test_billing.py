"""The dollars of one call, by what its reply says, and their causes."""

from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.folding import policy_of
from trimtab.dialects.base import Usage
from trimtab.dialects.usage import chat_usage, messages_usage, responses_usage
from trimtab.engine.billing import Meter
from trimtab.engine.prices import tariff_of
from trimtab.providers.bill import Forecast, Makeup, Report, bill_of, shadow_bill_of, uncached
from trimtab.providers.models import Route, describe
from trimtab.providers.provider import Provider

NOW = datetime(2026, 12, 15, tzinfo=UTC).timestamp()
GATEWAY, OPENROUTER = "http://gateway.test", "https://openrouter.ai/api/v1"
MARKS = Provider("marks", read_price=0.1, write_price=1.25, lifetime=300, least_tokens=1024, takes_breakpoints=True)
# 2,000 tokens of tools, 3,000 of system prompt, 14,000 of history and 1,000 that are new.
MAKEUP = Makeup(2000, 3000, 1000)
STEP = Forecast(20_000, 19_000, 20_000, 19_000, makeup=MAKEUP)
CUT = STEP._replace(direct_tokens=50_000, direct_cached=49_000)
HIT, COLD = Report(20_000, 19_000, 1000), Report(20_000, 0, 20_000)


async def usd(model, usage, upstream=GATEWAY, policy=""):
    policy = policy_of(policy)
    tariff = await tariff_of(model, upstream, policy.prices, NOW)
    meter = Meter(describe(model, Route(), tariff.listed(), policy.cache), tariff, policy.cache)
    return meter.charge(uncached(100)._replace(as_is=True), usage).sent_usd


def claude(fresh=10_000, output=0, **rest):
    cached = {"cache_read_input_tokens": 0, "cache_creation_input_tokens": 0}
    return {"input_tokens": fresh, "output_tokens": output, **cached, **rest}


def gpt(written=0, **details):
    return {
        "input_tokens": 10_000,
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": written} | details,
    }


def chat(**usage):
    return {"prompt_tokens": 10_000, "prompt_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}} | usage


ADVICE = claude(1000, 1000, type="advisor_message", model="claude-opus-4-7")


@pytest.mark.parametrize(
    ("model", "usage", "dollars"),
    [
        ("claude-opus-5-6", claude(0, 1000, cache_read_input_tokens=100_000), 0.02 + 0.02),
        ("claude-opus-5-5", claude(speed="standard", service_tier="standard"), 0.04),
        ("claude-opus-5-5", claude(speed="fast"), 0.08),
        ("claude-opus-5-5", claude(inference_geo="us"), 0.044),
        ("claude-opus-5-5", claude(server_tool_use={"web_search_requests": 3}), 0.04 + 0.03),
        ("claude-opus-5-5", claude(iterations=[claude(90_000, type="compaction"), claude(type="message")]), 0.4),
        ("claude-sonnet-4-6", claude(iterations=[claude(type="message"), ADVICE]), 0.03 + 0.005 + 0.025),
    ],
)
async def test_claudes_prices(model, usage, dollars):
    assert await usd(model, messages_usage({"usage": usage})) == pytest.approx(dollars)


@pytest.mark.parametrize(
    ("reply", "dollars"),
    [
        ({"usage": gpt(), "service_tier": "default"}, 0.05),
        ({"usage": gpt(), "service_tier": "priority"}, 0.1),
        ({"usage": gpt(), "service_tier": "flex"}, 0.025),
        ({"usage": gpt(), "service_tier": "unheard of"}, 0.05),
        ({"usage": gpt(10_000)}, 0.0625),
        ({"usage": gpt(10_000, cache_write_tokens_details={"ttl_12h_tokens": 4000})}, 0.0375 + 0.05),
    ],
)
async def test_gpts_prices(reply, dollars):
    assert await usd("gpt-5.6", responses_usage(reply)) == pytest.approx(dollars)


async def test_an_alias_goes_by_the_model_that_the_reply_names():
    reply = Usage(110_000, 1000, 100_000, 0, model="claude-opus-5-6")
    assert await usd("smart", reply) == pytest.approx(0.04 + 0.02 + 0.02)
    assert await usd("smart", Usage(10_000, model="also-unknown")) is None
    assert await usd("gpt-4o", Usage(10_000, model="claude-opus-5-6")) == pytest.approx(0.025)
    assert await usd("smart", Usage(10_000, model="gpt-4o"), policy="prices: {input: 1, output: 2}") == 0.01


async def test_openrouters_prices():
    listed = await usd("anthropic/claude-fable-5.2", chat_usage({"usage": chat()}), OPENROUTER)
    assert listed == pytest.approx(0.08)
    for usage, upstream, dollars in (
        (chat(cost=0.07), OPENROUTER, 0.07),
        (chat(cost=0.004, is_byok=True), OPENROUTER, listed),
        (chat(cost=7), GATEWAY, listed),
    ):
        assert await usd("anthropic/claude-fable-5.2", chat_usage({"usage": usage}), upstream) == pytest.approx(dollars)
    gemini = (await tariff_of("google/gemini-3.8-flash", OPENROUTER, policy_of("").prices, NOW)).listed()
    assert 1 <= gemini.cache_write / gemini.input < 1.3


def test_an_unchanged_request_saves_and_loses_nothing():
    bill = bill_of(MARKS, STEP._replace(as_is=True, broke=True, cached=0), COLD)
    assert bill.direct == bill.sent == 25_000


def test_turning_the_cache_on_is_credited():
    provider = Provider("marks", 0.1, 1.25, needs_breakpoints=True, takes_breakpoints=True)
    bill = bill_of(provider, STEP._replace(own_breakpoints=True), HIT)
    assert (bill.direct, bill.sent, bill.cuts_saved) == (20_000, 1900 + 1250, 0)


def test_our_longer_entry_is_no_hit_for_direct():
    bill = bill_of(MARKS, STEP._replace(own_breakpoints=True, expired=True, outlasts=True), HIT)
    assert (bill.direct, bill.sent) == (25_000, 1900 + 1250)


def test_what_the_agent_fetched_again_is_ours_to_pay_for():
    usual = bill_of(MARKS, CUT, HIT).direct
    again = bill_of(MARKS, CUT._replace(makeup=MAKEUP._replace(refetched=900, only_refetched=True)), HIT)
    assert (again.direct, again.causes) == (0, {"rereads": pytest.approx(again.sent)})
    beside = bill_of(MARKS, CUT._replace(makeup=MAKEUP._replace(refetched=400)), HIT)
    assert (beside.direct, beside.causes["rereads"]) == pytest.approx((usual - 500, 500))
    later = bill_of(MARKS, CUT._replace(makeup=MAKEUP._replace(refetched_before=900)), HIT)
    assert later.direct == pytest.approx(usual - 90)


def test_a_changed_opening_is_cold_on_both_sides_unless_the_provider_overlooks_it():
    changed = CUT._replace(makeup=MAKEUP._replace(client_changed=True, intact=0))
    for report in (COLD, Report()):
        bill = bill_of(MARKS, changed, report)
        assert (bill.direct, bill.causes["prefix_changed"]) == pytest.approx((62_500, 23_750)) and not bill.surprising
    assert bill_of(MARKS, changed, HIT) == bill_of(MARKS, CUT, HIT)
    broken = {"cached": 5000, "broke": True}, Report(20_000, 5000, 15_000)
    assert bill_of(MARKS, changed._replace(**broken[0]), broken[1]).causes["breaks"] == 17_500


NEW = {"new_input": 1250}
OPENING = {"tools": 200, "system": 300}


@pytest.mark.parametrize(
    ("forecast", "report", "causes"),
    [
        (STEP, HIT, NEW | OPENING | {"history": 1400}),
        (STEP._replace(expired=True), COLD, NEW | {"expired": 23_750}),
        (STEP._replace(makeup=MAKEUP._replace(paused=True)), COLD, NEW | {"expired": 23_750}),
        (STEP, COLD, NEW | {"uncached": 23_750}),
        (STEP, Report(20_000, 0, 0), {"new_input": 1000, "uncached": 19_000}),
        (
            STEP._replace(cached=2000, direct_cached=2000, makeup=MAKEUP._replace(client_changed=True)),
            Report(20_000, 2000, 18_000),
            NEW | {"tools": 200, "prefix_changed": 21_250},
        ),
        (CUT._replace(cached=5000, broke=True), Report(20_000, 5000, 15_000), NEW | OPENING | {"breaks": 17_500}),
        # After a pause a break is free.
        (CUT._replace(cached=5000, broke=True, expired=True), COLD, NEW | {"expired": 23_750}),
        # The provider's own rounding is no miss.
        (STEP, Report(20_000, 18_900, 1100), OPENING | {"history": 1390, "new_input": 1375}),
    ],
)
def test_each_cause(forecast, report, causes):
    assert bill_of(MARKS, forecast, report).causes == pytest.approx(causes)


sizes = st.integers(0, 30_000)
flags = st.booleans()
makeups = st.builds(Makeup, sizes, sizes, st.none() | sizes, flags, st.none() | sizes, flags, sizes, sizes, flags)
forecasts = st.builds(Forecast, *[sizes] * 5, *[flags] * 8, sizes, st.none() | sizes, makeups)
providers = st.sampled_from([MARKS, Provider(granule=2048), Provider(read_price=0), MARKS.without_cache()])


@settings(max_examples=300, derandomize=True, deadline=None)
@given(providers, forecasts, st.builds(Report, *[st.none() | sizes] * 4))
def test_the_causes_add_up_to_what_was_paid_whatever_is_reported(provider, forecast, report):
    bill, shadow = bill_of(provider, forecast, report), shadow_bill_of(provider, forecast, report)
    assert min([bill.direct, *bill.causes.values(), *shadow.causes.values()]) >= -1e-6
    assert sum(bill.causes.values()) == pytest.approx(bill.sent, abs=1e-6)
    assert sum(shadow.causes.values()) == pytest.approx(shadow.direct, abs=1e-6)
