from datetime import UTC, datetime, timedelta

import pytest

from trimtab.conversation.tokens import count_tokens
from trimtab.notes import selection
from trimtab.notes.index import NoteIndex, note_terms
from trimtab.notes.notes import Note, Scope
from trimtab.policy.schema import NotesPolicy

NOW = datetime(2026, 6, 1, tzinfo=UTC)
OFFICE = [
    "The staging database listens on port 5433.",
    "Invoices are approved by the finance lead every Friday.",
    "Резервные копии базы данных создаются каждую ночь.",
    "Отпуск согласуется с руководителем отдела.",
    "生产环境的数据库每天凌晨备份。",
    "报销需要提交发票和审批单。",
]


def note(text, days=0, **fields):
    return Note(**{"id": text, "text": text, "created": NOW - timedelta(days=days)} | fields)


def pick(notes, query, *, present=(), skip_keys=(), room=None, user="", **policy):
    index = NoteIndex()
    for each in notes:
        each = note(each) if isinstance(each, str) else each
        index.put(each, note_terms(each))
    view = index.view(Scope("team", user))
    chosen = selection.select(view, query, NotesPolicy(**policy), NOW, present=present, skip_keys=skip_keys, room=room)
    return [each.text for each in chosen]


@pytest.mark.parametrize(
    ("query", "answer"),
    [("Who approves an invoice?", 1), ("Когда создаётся резервная копия?", 2), ("数据库什么时候备份？", 4)],
)
def test_the_answer_is_found_in_any_script(query, answer):
    assert pick(OFFICE, query) == [OFFICE[answer]]


@pytest.mark.parametrize(
    "query",
    ["", "What is it?", "Write a haiku on autumn.", "Напиши стихи про осень", "今天天气怎么样"],
)
def test_nothing_relevant_adds_nothing(query):
    assert pick(OFFICE, query) == []


def test_one_stray_word_between_long_texts_is_not_relevance():
    text = "The staging database listens on port 5433 behind the office firewall."
    query = "Write a long ballad where a weary sailor leaves port, meets a whale and returns home."
    assert pick([text], query) == []
    assert pick([note(text, tags=("port",))], query) == [text]


def test_notes_under_half_the_best_are_dropped():
    notes = [*OFFICE, "The port of the printer is unknown."]
    assert pick(notes, "staging database port") == [OFFICE[0]]


@pytest.mark.parametrize("days", [0.001, 30, 900])
def test_a_newer_note_beats_a_stale_look_alike(days):
    stale = note("The API rate limit is 100 requests.", days)
    fresh = note("After the gateway upgrade, the API rate limit was raised to 500 requests for every paying tenant.")
    assert pick([stale, fresh, *OFFICE], "What is the API rate limit?", top=1) == [fresh.text]


def test_a_newer_note_on_another_subject_does_not_win():
    notes = [note("The staging database port is 5433.", 300), note("The production database port is 5432.")]
    assert pick(notes, "staging database port", top=1) == [notes[0].text]


RIVALS = [
    note("cache size sure"),
    note("cache size doubtful", confidence=0.4),
    note("cache size working", kind="working"),
    note("cache size episode", kind="episode"),
]


@pytest.mark.parametrize("count", [1, 2, 3, 4])
def test_when_a_limit_binds_confident_facts_win_and_episodes_lose(count):
    winners = RIVALS[:count]
    tokens = sum(count_tokens(each.rendered()) for each in winners)
    for limit in ({"top": count}, {"top": 4, "room": tokens}, {"top": 4, "max_tokens": tokens}):
        assert pick(reversed(RIVALS), "cache size", **limit) == [each.text for each in winners]


def test_notes_in_the_prompt_count_and_are_not_repeated():
    sure, doubtful, working, episode = (each.text for each in RIVALS)
    assert pick(RIVALS, "cache size", present=[(sure, "fact", 9)]) == [doubtful, working]
    assert pick(RIVALS, "cache size", present=[("x", "fact", 9)], max_facts=1) == [working, episode]
    assert pick(RIVALS, "cache size", present=[("x", "fact", 9)], max_facts=2) == [sure, working]
    assert episode not in pick(RIVALS, "cache size", present=[("x", "episode", 9)], max_episodes=1, top=4)
    assert pick(RIVALS, "cache size", present=[("x", "document", 5_999)]) == []


def test_keys_can_be_skipped_and_the_narrower_scope_holds_a_key():
    notes = [note("time zone UTC", key="zone"), note("time zone CET", 9, key="zone", user="ann")]
    assert pick(notes, "time zone") == ["time zone UTC"]
    assert pick(notes, "time zone", user="ann") == ["time zone CET"]
    assert pick(notes, "time zone", skip_keys=["zone"]) == []


def test_a_document_too_long_for_the_room_gives_its_best_passage():
    filler = "Nothing of note happens in this paragraph at all.\n\n" * 200
    (excerpt,) = pick([note(f"{filler}Refunds take nine days.\n\n{filler}", kind="document")], "refunds", room=500)
    assert "Refunds take nine days." in excerpt
    assert count_tokens(excerpt) <= 500


@pytest.mark.parametrize("layout", ["{question} {log}", "{log}\n{question}"])
def test_a_question_beside_a_huge_paste_is_answered(layout):
    log = " ".join(f"worker{number % 3000} started" for number in range(100_000))
    notes = [*OFFICE, *(f"worker{number} retired" for number in range(3000))]
    assert OFFICE[0] in pick(notes, layout.format(question="Which port has the staging database?", log=log))


def test_the_oldest_note_is_found_among_thousands_that_share_its_words():
    notes = [f"{service} {thing} in region {n}" for n in range(500) for service, thing in PAIRS]
    assert pick(["billing timeout is nine seconds", *notes], "billing timeout", top=1) == [
        "billing timeout is nine seconds"
    ]


PAIRS = [("billing", "owner"), ("billing", "budget"), ("search", "timeout"), ("export", "timeout")]


def test_an_emptied_index_accounts_for_no_memory():
    index, notes = NoteIndex(), [note(text, user=str(number % 2)) for number, text in enumerate(OFFICE)]
    for each in notes * 2:
        index.put(each, note_terms(each))
    assert index.size > 0
    for each in notes:
        index.remove(each.id)
    assert index.size == 0
