"""`cache.keep_warm`: what is sent while a conversation is idle, and what that saves."""

import pytest

from tests.support.histories import prose
from tests.support.providers_client import reads
from tests.support.providers_runs import ROUTES, records_in, share_clock, through_proxy

WARM = "cache: {keep_warm: 2h}"
HOURLY = ROUTES["messages, bound"]


async def session(start, policy=WARM, route=HOURLY, requests=2, provider=None, **options):
    provider, proxy, agent = await through_proxy(start, route, policy, provider, system=prose("rules", 200), **options)
    for request in range(requests):
        provider.wait(600)
        provider.script.extend(reads(2, first=2 * request))
        await agent.ask(f"Look into part {request}.")
    await proxy.idle()
    return provider, proxy, agent


async def idle(provider, proxy, minutes):
    """The requests that go upstream meanwhile."""
    before = len(provider.prompts)
    for _ in range(minutes):
        provider.wait(60)
        await proxy.app.runtime.keep_warm.renew_due()
    return provider.prompts[before:]


@pytest.mark.parametrize(("ttl", "stream"), [("1h", True), ("5m", False), (None, True)])
async def test_an_idle_conversation_finds_its_entry_after_hours(start, log, ttl, stream):
    provider, proxy, agent = await session(start, route=HOURLY._replace(ttl=ttl), requests=4, stream=stream)
    renewals = await idle(provider, proxy, 160)
    assert [(each.json["max_tokens"], each.json.get("stream")) for each in renewals] == [(0, None)] * 2
    assert all(each.usage.read > 0.95 * each.usage.prompt for each in renewals)

    provider.script.append({"text": "Welcome back."})
    await agent.ask("Go on.")
    assert provider.refused == [] and provider.prompts[-1].usage.read >= renewals[-1].usage.read
    await proxy.idle()
    kept = [record for record in records_in(log) if record.outcome == "kept_warm"]
    assert [record.direct_usd for record in kept] == [0, 0]
    assert (await proxy.metrics()).by("side", "bill_usd_total")["sent"] == pytest.approx(provider.usd)


async def test_a_renewal_ends_with_the_blocks_and_keeps_the_tools_that_joined_late(start):
    provider, proxy, agent = await through_proxy(start, HOURLY, WARM, system=prose("rules", 200), lines=200)
    for request in range(2):
        provider.wait(4000)
        provider.script.extend(reads(5, first=5 * request))
        await agent.ask(f"Look into part {request}.")
    await proxy.idle()
    last = provider.prompts[-1]
    (renewal,) = await idle(provider, proxy, 60)
    assert provider.refused == [] and "ref=" in renewal.text and renewal.usage.prompt < last.usage.prompt / 2
    assert renewal.usage.read > 0.95 * renewal.usage.prompt


async def test_renewals_end_when_their_time_is_up(start):
    provider, proxy, _ = await session(start, "cache: {keep_warm: 90m}")
    assert len(await idle(provider, proxy, 300)) == 1


@pytest.mark.parametrize(
    ("policy", "route", "options"),
    [
        ("", HOURLY, {}),
        (f"{WARM}\nmode: shadow", HOURLY, {}),
        (WARM, ROUTES["messages"], {"requests": 1}),  # no entry lasts an hour
        (WARM, ROUTES["responses"], {}),
        (WARM, HOURLY, {"thinking": {"type": "enabled", "budget_tokens": 1024}}),
    ],
)
async def test_nothing_is_sent_unasked_or_in_vain(start, policy, route, options):
    provider, proxy, _ = await session(start, policy, route, **options)
    assert await idle(provider, proxy, 70) == []


async def test_the_first_miss_is_the_last_renewal(start):
    provider, proxy, _ = await session(start)
    provider._entries.clear()
    assert [each.usage.read for each in await idle(provider, proxy, 180)] == [0]


async def test_a_refusal_is_the_last_renewal(start):
    provider, proxy, _ = await session(start)
    provider.forbidden = {b'"max_tokens":0': "max_tokens: must be at least 1"}
    assert len(await idle(provider, proxy, 180)) == 1


async def test_what_expired_while_the_machine_slept_is_not_written_again(start):
    provider, proxy, _ = await session(start)
    provider.wait(4000)
    assert await idle(provider, proxy, 5) == []


async def test_a_conversation_that_went_on_at_another_worker_is_left_to_that_one(start, tmp_path):
    store = f"sqlite://{tmp_path}/shared.db"
    provider = await start.enter_async_context(HOURLY.provider().running())
    first, second = [await start(WARM, upstream=provider, store=store) for _ in range(2)]
    agent = HOURLY.agent(first.client, system=prose("rules", 200))
    for proxy in (first, first, second):
        share_clock(proxy, provider)
        agent.client = proxy.client
        provider.script.append({"text": "Done."})
        await agent.ask("Look into it.")
        await proxy.idle()
    assert await idle(provider, first, 56) == []
    assert len(await idle(provider, second, 1)) == 1
