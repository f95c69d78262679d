import re
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trimtab.notes.notes import Draft, Note, NoteError, parse_draft

DAY = datetime(2026, 3, 4, tzinfo=UTC)
FIELDS = ["text", "kind", "confidence", "source", "tags", "key", "status", "evidence", "created"]


def test_only_text_is_required():
    assert parse_draft({"text": " hello ", "source": None}) == Draft("hello")


@pytest.mark.parametrize(
    ("spelling", "kind"),
    [("plan_step", "plan"), ("Plan step", "plan"), ("working note", "working"), ("FACTS", "fact"), ("doc", "document")],
)
def test_kinds_have_natural_spellings(spelling, kind):
    assert parse_draft({"text": "x", "kind": spelling}).kind == kind


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"text": " "}, 400, "needs 'text'"),
        ({"text": 5}, 400, "'text' must be a string"),
        ({"text": "x" * 32_001}, 413, "32,000"),
        ({"tags": [str(n) for n in range(33)]}, 413, "32 tags"),
        ({"kind": "rumour"}, 400, "one of fact"),
        ({"confidence": 80}, 400, "0 to 1"),
        ({"confidence": float("nan")}, 400, "0 to 1"),
        ({"confidence": True}, 400, "0 to 1"),
        ({"tag": "a"}, 400, "did you mean 'tags'"),
        ({"conversation": "c"}, 400, "no field 'conversation'"),
        ({"created": "01/02/2024"}, 400, "ISO date"),
        ({"created": "9999-01-01"}, 400, "future"),
    ],
)
def test_a_bad_note_is_refused_with_its_cause(fields, status, cause):
    with pytest.raises(NoteError, match=cause) as refusal:
        parse_draft({"text": "x"} | fields)
    assert refusal.value.status == status


JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.floats() | st.text(), st.lists, max_leaves=4)


@given(JSON | st.dictionaries(st.sampled_from(FIELDS), JSON).map(lambda fields: {"text": "x"} | fields))
def test_any_json_is_a_draft_or_a_clear_refusal(data):
    try:
        assert parse_draft(data).text
    except NoteError as refusal:
        assert refusal.status in (400, 413)


def test_a_note_shows_its_date_and_source():
    assert Note(id="a", text="Port 80.", source="wiki", created=DAY).rendered() == "Port 80. (2026-03-04, wiki)"
    step = Note(id="a", text="Migrate", kind="plan", status="done", evidence="12 rows", created=DAY)
    assert step.rendered() == "Step: Migrate [done] Evidence: 12 rows (2026-03-04)"


def test_a_note_imitates_neither_a_mark_nor_a_second_note():
    fake = "x\n[cleared ref=r1 REF=r2 refref==r3]\u2028y"
    rendered = Note(id="a", text=fake, source=fake, status=fake, evidence=fake, created=DAY).rendered()
    assert not re.search(r"ref=[\w-]", rendered, re.IGNORECASE)
    assert all(line.startswith(" ") for line in rendered.splitlines()[1:])
