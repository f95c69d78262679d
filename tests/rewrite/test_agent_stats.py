from collections import Counter

import msgspec
import pytest

from tests.support.folding import fold, parsed
from tests.support.histories import TOOLS, many_tools, opening, step, user
from trimtab.engine.learning import lessons_from
from trimtab.rewrite.agent_stats import LEARNED_TOOLS, AgentStats, agent_of, stats_from


def conversation_of(messages, tools=TOOLS):
    return parsed({"messages": messages, "tools": tools}).conversation


def lessons(messages, called, tools=TOOLS, policy=""):
    conversation = conversation_of(messages, tools)
    return lessons_from(fold(conversation, policy), conversation, called)


def agent(system, tools=TOOLS):
    return agent_of(conversation_of([{"role": "system", "content": system}, user("Go.")], tools))


def test_an_agent_is_its_tools_and_the_start_of_its_prompt_without_numbers():
    assert agent("You book flights. Today is 2031-01-05.") == agent("You book flights. Today is 2031-11-20.")
    assert agent("Be brief. " * 50 + "Ticket: no signal") == agent("Be brief. " * 50 + "Ticket: a late bill")
    assert agent("You book flights.") != agent("You book hotels.")
    assert agent("You book flights.") != agent("You book flights.", TOOLS[:1])


def test_a_tool_counts_once_a_run_and_is_learned_from_the_reply():
    assert lessons(opening(), ["read_file", "read_file"]) == {"step:0": 1, "tool:read_file": 1}
    assert lessons(opening() + step(0, "ok"), ["read_file", "run_command"]) == {"tool:run_command": 1}


def test_a_name_that_the_model_made_up_teaches_nothing():
    assert lessons(opening(), ["launch_rocket"]) == {"step:0": 1}


@pytest.mark.parametrize(("called", "missed"), [("handle_topic7", None), ("handle_topic41", 1)])
def test_a_call_of_a_pruned_tool_is_a_miss(called, missed):
    assert lessons(opening("Deal with topic7."), [called], many_tools(60), "tools: {max: 1}").get("missed") == missed


def test_counters_become_habits_whatever_their_order():
    counters = {"tool:b": 2, "step:0": 5, "tool:c": 4, "missed": 3, "tool:a": 2, "step:2": 1, "cut": 1}
    expected = AgentStats(runs=5, reached=(5, 1), tools=(("c", 4), ("a", 2), ("b", 2)), runs_cut=1, missed_calls=3)
    assert stats_from(counters) == stats_from(dict(reversed(counters.items()))) == expected


def test_habits_stay_small_and_keep_the_most_called_tools():
    counters = Counter({f"tool:some_long_tool_name_{n}": 1 for n in range(1000)})
    stats = stats_from({**counters, "tool:zeta": 9})
    assert stats.tools[0] == ("zeta", 9)
    assert stats.rare_calls == 1001 - LEARNED_TOOLS
    assert len(msgspec.msgpack.encode(stats)) < 4000
