"""An agent's run through the proxy to a provider that bills, and what `why` then says of it."""

import pytest

from tests.support.edge import CLEARING
from tests.support.histories import TASK, TOOLS, prose, tool
from tests.support.providers_client import reads
from tests.support.providers_runs import ROUTES, direct, through_proxy
from trimtab.ledger.tally import Tally
from trimtab.ledger.why import explain

RULES, OFF = prose("rules", 200), "extends: off"


async def played(start, route="messages", policy="", script=None, before=lambda step, agent, provider: None, **options):
    """The provider, and the proxy's totals and records. `before` precedes each step."""
    provider, proxy, agent = await through_proxy(start, ROUTES[route], policy, **{"system": RULES} | options)
    tally = proxy.app.runtime.tally = Tally()
    await play(provider, agent, script or reads(6), before)
    await proxy.idle()
    return provider, tally


async def play(provider, agent, script, before):
    provider.script.extend(script)
    agent.history.append({"role": "user", "content": TASK})
    for step in range(len(script)):
        before(step, agent, provider)
        await agent.step()


def why_of(tally):
    return explain(tally.totals, tally.recent, [("c", tally.totals)])


def clock(step, agent, provider):
    agent.system = f"Be brief.\nIt is 09:{step:02} now.\n{RULES}"


def counter(step, agent, provider):
    agent.system = f"{RULES}\nOpen files: {'abcdefg'[: step + 1]}"


def reworded_tool(step, agent, provider):
    agent.fields["tools"] = [TOOLS[0], tool("run_command", f"You have run {step}.")]


def pause(step, agent, provider):
    provider.wait(7200)


@pytest.mark.parametrize(
    ("route", "policy", "before", "cause", "words"),
    [
        ("messages", OFF, clock, "prefix_changed", "line 2 of the system prompt"),
        ("messages", "", clock, "prefix_changed", "line 2 of the system prompt"),
        ("messages", "mode: shadow", clock, "prefix_changed", "line 2 of the system prompt"),
        ("responses, prefixes", OFF, clock, "prefix_changed", "line 2 of the system prompt"),
        ("chat", OFF, counter, "prefix_changed", "line 201 of the system prompt"),
        ("chat", OFF, reworded_tool, "prefix_changed", "the list of tools, at `run_command`"),
        ("messages", OFF, pause, "expired", "Pauses of about 2 hours"),
    ],
)
async def test_the_dearest_cause_is_found_and_all_add_up_to_the_providers_bill(
    start, route, policy, before, cause, words
):
    provider, tally = await played(start, route, policy, before=before)
    why = why_of(tally)
    assert why.spent == pytest.approx(provider.usd)
    assert why.causes[0] == why.dearest_to_change and why.causes[0].name == cause and words in why.causes[0].advice
    assert "09:" not in repr(tally.recent)


async def test_what_the_advice_would_save_is_what_a_steady_prompt_saves(start):
    ticking, tally = await played(start, policy=OFF, before=clock)
    steady, alone = await direct(start, ROUTES["messages"], system=RULES)
    await play(steady, alone, reads(6), lambda *_: None)
    assert why_of(tally).causes[0].saves == pytest.approx(ticking.usd - steady.usd, rel=0.05)


async def test_a_cache_left_off_is_named_and_turning_it_on_is_credited(start):
    uncached, tally = await played(start, policy=OFF, ttl=None)
    assert why_of(tally).causes[0].name == "uncached" and "`cache.mark: auto`" in why_of(tally).causes[0].advice
    cached, tally = await played(start, policy="extends: lossless", ttl=None, headers={"x-trimtab-user": "other"})
    bill = tally.totals.bill("usd")
    assert (bill.direct, bill.sent) == pytest.approx((uncached.usd, cached.usd), rel=0.02) and bill.share > 0.4


async def test_an_idle_server_and_the_dearest_results_are_named(start):
    idle = [tool(f"mcp__jira__op{n}", prose(n, 20)) for n in range(10)]
    _, tally = await played(start, policy=OFF, tools=[*TOOLS, *idle])
    advice = {cause.name: cause.advice for cause in why_of(tally).causes}
    assert "MCP server `jira`" in advice["tools"] and "results of `read_file`" in advice["new_input"]


async def test_a_step_that_only_reads_again_what_was_cut_is_ours(start):
    again = {"calls": [("read_file", {"path": "src/part_0.py"})]}
    _, tally = await played(start, policy=CLEARING, script=[*reads(5)[:-1], again, *reads(1, first=9)])
    last, reread, *earlier = tally.recent
    assert reread.direct_cost == 0 and reread.causes["rereads"] > 0 and "history" not in reread.causes
    assert all(record.direct_cost and "rereads" not in record.causes for record in (last, *earlier))


@pytest.mark.parametrize(
    ("route", "policy", "steps", "reason"),
    [
        ("messages", "", 2, "too_short"),
        ("messages, bound", "", 8, "waiting"),
        ("messages", "cache: {read_price: 0.001}", 8, "no_break_pays"),
        ("messages", "extends: lossless", 8, ""),
    ],
)
async def test_why_a_run_was_not_cut(start, route, policy, steps, reason):
    _, tally = await played(start, route, policy, reads(steps))
    assert [one.reason for one in why_of(tally).uncut] == [reason]


async def test_results_with_an_unknown_field_are_why_a_run_was_not_cut(start):
    def flagged(step, agent, provider):
        agent.history[-1] |= {"lease": "held"} if step else {}

    _, tally = await played(start, "chat", script=reads(8), before=flagged)
    assert [one.reason for one in why_of(tally).uncut] == ["unknown_field"]
