"""What a conversation's requests show, and what is worth caching by that."""

import pytest

from trimtab.conversation.model import Conversation, Message, Role
from trimtab.conversation.stems import stems_of
from trimtab.providers.provider import Provider
from trimtab.rewrite.outlook import outlasting_pays, outlook_of
from trimtab.rewrite.visits import Counts, Visit, visit_of

ROLES = {"s": Role.SYSTEM, "u": Role.USER, "a": Role.ASSISTANT, "r": Role.RESULT}
CLAUDE = Provider("marks", 0.1, 1.25, lifetime=300, long_lifetime=3600, long_write_price=2.0, marks_end=True)


def talk(words):
    """Each word is a message, whose first letter gives its role."""
    return Conversation([Message(ROLES[word[0]], word) for word in words.split()])


def visited(*requests):
    """The visit of the last of these requests, each a time and a history."""
    visit = None
    for now, words in requests:
        visit, _ = visit_of(talk(words), now, visit, None, None)
    return visit


@pytest.mark.parametrize(
    ("words", "stems"),
    [
        ("s u", (1, 1, 1, 1)),
        ("s u a", (1, 1, 1, 1)),  # the client has begun the reply
        ("u a r r", (0, 2, 0, 1)),
        ("s s u a r a a u s", (2, 7, 4, 5)),
        ("", (0, 0, 0, 0)),
    ],
)
def test_a_stem_ends_with_the_models_last_turn(words, stems):
    assert stems_of(talk(words).messages) == stems


def test_a_wait_is_a_pause_only_if_an_hour_would_have_outlasted_it():
    visit = visited((0, "u"), (300, "u a u"), (601, "u a u a u"), (4202, "u a u a u a u"))
    assert (visit.requests, visit.own) == (4, Counts(pauses=1, absences=1))


def test_a_retry_teaches_the_agent_nothing_more():
    first = visited((0, "u"))
    second, lessons = visit_of(talk("u a u"), 600, first, None, None)
    assert lessons == {"pauses": 1, "seconds": 1}
    assert visit_of(talk("u a u"), 610, first, second, None)[1] == {}


def test_only_the_messages_that_the_client_changes_are_left_uncached():
    last = "u a r1 r2 a r3 r4 a r5 r6 u!"
    visit = visited((0, "u a r1 r2 u!"), (9, "u a r1 r2 a r3 r4 u!"), (18, last))
    assert outlook_of(visit, talk(last), CLAUDE).reads_messages == len(last.split()) - 1


def test_nothing_is_written_for_a_client_that_always_comes_back_too_late():
    visit = Visit(requests=4, own=Counts(absences=3))
    assert outlook_of(visit, talk("u a u a u a u"), CLAUDE).reads_messages == 0


@pytest.mark.parametrize(
    ("own", "agent", "pays"),
    [
        (Counts(), Counts(), False),
        (Counts(pauses=1), Counts(), False),
        (Counts(pauses=2), Counts(), True),
        (Counts(pauses=2, absences=3), Counts(), False),
        (Counts(), Counts(firsts=10, pauses=12), True),
        (Counts(), Counts(firsts=100, pauses=12), False),
        (Counts(pauses=2), Counts(firsts=100), True),
        (Counts(pauses=5, changed_systems=9), Counts(), False),
    ],
)
def test_an_hour_pays_where_an_entry_outlasts_enough_pauses(own, agent, pays):
    outlook = outlook_of(Visit(requests=10, own=own, agent=agent), talk("u a u"), CLAUDE)
    assert outlasting_pays(CLAUDE, outlook.pauses) == pays
