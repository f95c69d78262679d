from dataclasses import replace

import pytest

from tests.support.folding import Session, facts_of, parsed
from tests.support.histories import TOOLS, run
from trimtab.rewrite.agent_stats import MILESTONES, AgentStats, steps_left, usually_cut
from trimtab.rewrite.facts import Balance, Estimate


def runs_of(steps, count=20):
    return AgentStats(count, (*(count for milestone in MILESTONES if milestone <= steps), 0))


def moment(steps, stats, policy=""):
    """Every result is whole, about 900 tokens, and cached but for the newest. Any break is affordable."""
    conversation, live = parsed({"messages": run(steps), "tools": TOOLS}).conversation, Session(stats)
    view = live.advance(facts_of(conversation, "extends: lossless"))
    return view, replace(facts_of(conversation, policy), balance=Balance(live.balances[-2].direct, 0))


def results_of(*steps, tokens=850):
    return {2 * step + 1: tokens for step in steps}


def start_of(savings, view, facts, **options):
    """The step at which the cut should begin, if it pays."""
    quote = facts.quote(Estimate(savings, **options), view)
    return quote and view.slots[quote.start].step


@pytest.mark.parametrize(
    ("policy", "read", "write"), [("", 0.1, 1), ("cache: {read_price: 0.5, write_price: 1.25}", 0.5, 1.25)]
)
def test_a_gain_is_the_rent_saved_less_the_cache_lost(policy, read, write):
    (view, facts), savings = moment(10, runs_of(100), policy), results_of(*range(1, 9))
    resent = sum(slot.tokens for slot in view.slots[3 : view.intact]) - 8 * 850
    gain = 8 * 850 * read * (1 + steps_left(view.stats, 10)) - resent * (write - read)
    assert facts.quote(Estimate(savings), view).gain == pytest.approx(gain)


def test_nothing_pays_where_cached_tokens_are_free_or_while_breaks_are_held():
    (view, facts), savings = moment(10, runs_of(100)), results_of(*range(1, 9))
    assert start_of(savings, view, facts_of(facts.conversation, local=True)) is None
    assert start_of(savings, view, replace(facts, hold=True)) is None


def test_a_break_pays_only_where_enough_steps_remain():
    savings = results_of(5, 6, 7, 8, 9)
    assert start_of(savings, *moment(11, runs_of(50))) == 5
    assert start_of(savings, *moment(11, runs_of(9, 200))) is None


def test_after_the_cache_has_expired_any_saving_pays():
    view, facts = moment(11, runs_of(9, 200))
    assert start_of(results_of(1, tokens=50), view, replace(facts, expired=True)) == 1


def test_a_break_may_cost_only_the_savings_so_far_and_a_little_of_the_bill():
    (view, facts), savings = moment(11, runs_of(50)), results_of(5, 6, 7, 8, 9)
    direct = facts.balance.direct
    assert start_of(savings, view, replace(facts, balance=Balance(direct, direct + 500))) is None
    assert start_of(savings, view, replace(facts, balance=Balance(direct, direct - 1500))) == 5


def test_a_small_saving_far_back_is_left_out_of_the_batch_unless_the_cut_is_all_or_nothing():
    savings = results_of(1, tokens=50) | results_of(*range(14, 19))
    assert start_of(savings, *moment(20, runs_of(50))) == 14
    assert start_of(savings, *moment(20, runs_of(40)), divisible=False) is None


def test_adding_our_tools_is_charged_the_whole_prompt():
    (view, facts), savings = moment(20, runs_of(40)), results_of(*range(14, 19))
    assert start_of(savings, view, facts) == 14
    assert start_of(savings, view, facts, adds_tools=True) is None
    assert start_of(results_of(*range(1, 19)), view, facts, adds_tools=True) == 1


def test_a_break_that_would_pay_waits_for_a_larger_batch():
    assert start_of(results_of(8), *moment(10, runs_of(100))) is None
    assert start_of(results_of(*range(4, 9)), *moment(10, runs_of(100))) == 4


def test_frequent_breaks_raise_what_the_next_must_be_worth():
    view, facts = moment(10, runs_of(100))
    assert start_of(results_of(*range(4, 9)), replace(view, chosen_breaks=4), facts) is None


def test_a_break_waits_longer_where_nothing_can_be_recalled():
    view, facts = moment(10, runs_of(100), "own_tools: []")
    assert start_of(results_of(*range(4, 9)), view, facts) is None
    assert start_of(results_of(*range(2, 9)), view, facts) == 2


def test_an_unknown_agent_is_not_expected_to_run_as_long_again():
    assert [steps_left(AgentStats(), step) for step in (0, 4, 30, 1000)] == [0, 4, 19, 60]


def test_many_runs_outweigh_the_guess_and_one_run_does_not():
    assert 40 < steps_left(runs_of(50, 100), 10) < 55
    assert steps_left(runs_of(50, 1), 10) < 25
    assert steps_left(runs_of(12, 100), 12) < 3


def test_our_tools_open_the_runs_of_an_agent_that_often_needs_cuts():
    assert usually_cut(AgentStats(runs=3, runs_cut=1))
    assert not usually_cut(AgentStats(runs=10, runs_cut=1)) and not usually_cut(AgentStats())
