import pytest

from tests.support.folding import folded, settings_of
from tests.support.histories import TOOLS, run
from trimtab.rewrite.agent_stats import MILESTONES, steps_left, usually_cut
from trimtab.rewrite.choices import AgentStats
from trimtab.rewrite.cost import best_break, gain_of_break

HOSTED = settings_of()


def runs_of(steps, count=20):
    return AgentStats(count, (*(count for milestone in MILESTONES if milestone <= steps), 0))


def state_after(steps, stats):
    """Every result is whole, about 900 tokens, and cached but for the newest."""
    state = folded(run(steps), "extends: lossless", tools=TOOLS)
    state.stats, state.sent_bill = stats, 0  # with savings in hand, so that any break is affordable
    return state


def result_of(step):
    return 2 * step + 1


def test_a_gain_is_the_rent_saved_less_the_cache_lost():
    state = state_after(4, AgentStats())
    assert gain_of_break(state, 1000, 200) == pytest.approx(1000 * 0.1 * (1 + 4) - 200 * 0.9)
    state.provider = settings_of("cache: {read_price: 0.5, write_price: 1.25}").provider
    assert gain_of_break(state, 1000, 200) == pytest.approx(1000 * 0.5 * (1 + 4) - 200 * 0.75)
    state.provider = settings_of(local=True).provider
    assert gain_of_break(state, 1000, 1) < 0


def test_a_break_pays_only_where_enough_steps_remain():
    savings = {result_of(step): 850 for step in (5, 6, 7, 8, 9)}
    assert best_break(state_after(11, runs_of(50)), savings, HOSTED, False) == result_of(5)
    assert best_break(state_after(11, runs_of(9, 200)), savings, HOSTED, False) is None


def test_a_break_may_cost_only_the_savings_so_far_and_a_little_of_the_bill():
    state, savings = state_after(11, runs_of(50)), {result_of(step): 850 for step in (5, 6, 7, 8, 9)}
    state.sent_bill = state.direct_bill + 500
    assert best_break(state, savings, HOSTED, False) is None
    state.sent_bill -= 2000
    assert best_break(state, savings, HOSTED, False) == result_of(5)


def test_a_small_saving_far_back_is_left_out_of_the_batch():
    savings = {result_of(1): 50, **{result_of(step): 850 for step in range(14, 19)}}
    assert best_break(state_after(20, runs_of(50)), savings, HOSTED, False) == result_of(14)


def test_adding_our_tools_is_charged_the_whole_prompt():
    state, savings = state_after(20, runs_of(40)), {result_of(step): 850 for step in range(14, 19)}
    assert best_break(state, savings, HOSTED, False) is not None
    assert best_break(state, savings, HOSTED, True) is None
    assert best_break(state, {result_of(step): 850 for step in range(1, 19)}, HOSTED, True) == result_of(1)


def test_a_break_that_would_pay_waits_for_a_larger_batch():
    state = state_after(10, runs_of(100))
    assert gain_of_break(state, 850, 1100) > 0
    assert best_break(state, {result_of(8): 850}, HOSTED, False) is None
    assert best_break(state, {result_of(step): 850 for step in range(4, 9)}, HOSTED, False) == result_of(4)


def test_frequent_breaks_raise_what_the_next_must_be_worth():
    state, savings = state_after(10, runs_of(100)), {result_of(step): 850 for step in range(4, 9)}
    assert best_break(state, savings, HOSTED, False) is not None
    state.chosen_breaks = 4
    assert best_break(state, savings, HOSTED, False) is None


def test_an_unknown_agent_is_not_expected_to_run_as_long_again():
    assert [steps_left(AgentStats(), step) for step in (0, 4, 30, 1000)] == [0, 4, 19, 60]


def test_many_runs_outweigh_the_guess_and_one_run_does_not():
    assert 40 < steps_left(runs_of(50, 100), 10) < 55
    assert steps_left(runs_of(50, 1), 10) < 25
    assert steps_left(runs_of(12, 100), 12) < 3


def test_our_tools_open_the_runs_of_an_agent_that_often_needs_cuts():
    assert usually_cut(AgentStats(runs=3, runs_cut=1))
    assert not usually_cut(AgentStats(runs=10, runs_cut=1)) and not usually_cut(AgentStats())


def test_a_break_waits_longer_where_nothing_can_be_recalled():
    state, savings = state_after(10, runs_of(100)), {result_of(step): 850 for step in range(4, 9)}
    state.can_fetch = False
    assert best_break(state, savings, HOSTED, False) is None
    assert best_break(state, savings | {result_of(2): 850, result_of(3): 850}, HOSTED, False) == result_of(2)
