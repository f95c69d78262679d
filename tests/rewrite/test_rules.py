"""Whatever a proposer suggests, the rules refuse what would break a promise."""

from dataclasses import replace

import pytest
from msgspec import structs

from tests.support.folding import Session, facts_of, parsed
from tests.support.histories import TOOLS, assistant, opening, prose, step, user
from trimtab.rewrite.edits import Block, Change, Clear, Compact, Cut, Recap
from trimtab.rewrite.facts import Need, Proposal
from trimtab.rewrite.rules import is_legal

# By slot: system, task, then a turn and its result for each of three steps.
HISTORY = [*opening(), *step(0, prose(0, 9)), *step(1, prose(1, 9), name="load_skill"), *step(2, prose(2, 9))]


def moment(history=HISTORY):
    facts = facts_of(parsed({"messages": history, "tools": TOOLS}).conversation, "extends: lossless")
    return Session().advance(facts), facts


def allows(edit, view, facts, need=Need.SAVING):
    return is_legal(Proposal(Change((edit,)), need), view, facts)


@pytest.mark.parametrize(
    ("edit", "legal"),
    [
        (Clear(3, "", 0), True),
        (Block(2, 4, "", 0, ""), True),
        (Recap(((2, 4),), 1, "", ""), True),
        (Cut(0, "", 0), False),  # the system prompt
        (Compact(2, "", 0), False),  # the model's own words
        (Clear(1, "", 0), False),  # the task
        (Recap(((1, 4),), 0, "", ""), False),
        (Clear(5, "", 0), False),  # a skill's rules
        (Block(4, 6, "", 0, ""), False),
        (Block(2, 3, "", 0, ""), False),  # a call without its result
        (Recap(((3, 4),), 1, "", ""), False),
    ],
)
def test_pairs_the_task_and_instructions_stay(edit, legal):
    assert allows(edit, *moment(), Need.REQUIRED) is legal


@pytest.mark.parametrize(
    "edit", [Compact(3, "", 0), Clear(3, "", 0), Cut(3, "", 0), Block(2, 4, "", 0, ""), Recap(((2, 4),), 1, "", "")]
)
def test_what_is_not_ours_to_edit_keeps_its_bytes_and_its_place(edit):
    view, facts = moment()
    view.slots[3] = structs.replace(view.slots[3], locked=True)
    assert not allows(edit, view, facts, Need.REQUIRED)


@pytest.mark.parametrize(
    ("history", "by_choice"), [(HISTORY, False), ([*HISTORY, assistant("Done."), user("Next.")], True)]
)
def test_bound_thinking_allows_a_break_by_choice_only_when_no_turn_awaits_results(history, by_choice):
    view, facts = moment(history)
    view.signed, facts = True, replace(facts, provider=structs.replace(facts.provider, binds_thinking=True))
    assert allows(Clear(3, "", 0), view, facts) is by_choice
    assert allows(Clear(3, "", 0), view, facts, Need.REQUIRED) and allows(Compact(7, "", 0), view, facts, Need.WISH)


def test_a_request_that_must_extend_the_last_gets_no_break_by_choice():
    view, facts = moment()
    assert not allows(Clear(3, "", 0), view, replace(facts, must_extend=True))
