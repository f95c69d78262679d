import asyncio
from datetime import UTC, datetime

import pytest

from trimtab.notes import mirror
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Note, NoteError, Saved, Scope
from trimtab.policy.schema import NotesPolicy
from trimtab.store import sqlite_notes
from trimtab.store.base import NOTE_CHANGES_KEPT, Quota

TEAM = Scope("team")


@pytest.fixture
def store(any_store):
    return any_store


@pytest.fixture
def notebook(store):
    return Notebook(store)


async def texts(notebook, scope=TEAM):
    return [note.text for note in await notebook.list(scope)]


class Spy:
    def __init__(self, store):
        self.store, self.calls = store, []

    def __getattr__(self, name):
        self.calls.append(name)
        return getattr(self.store, name)


async def test_a_note_comes_back_whole(notebook):
    draft = Draft("a\0b \ud800 данные", "plan", 0.4, "wiki", ("x", "y"), "k\0", "done", "tests pass")
    scope = Scope("t\0\ud800", "u\ud800", "c")
    saved = await notebook.add(scope, draft)
    assert await notebook.list(scope) == [saved.note]
    assert (saved.note.text, saved.note.tags, saved.note.evidence) == (draft.text, draft.tags, draft.evidence)
    assert "b ? данные" in saved.note.rendered()


@pytest.mark.parametrize(
    ("reader", "seen"),
    [
        (Scope("a"), {"team"}),
        (Scope("default"), set()),
        (Scope("b", "ann", "c1"), {"other"}),
        (Scope("a", "ann"), {"team", "ann"}),
        (Scope("a", "bob", "c1"), {"team", "c1"}),
        (Scope("a", "c1", "ann"), {"team"}),
        (Scope("a", "ann", "c1"), {"team", "ann", "c1", "both"}),
        (Scope("a", "ann", "c2", frozenset({"c1"})), {"team", "ann", "c1", "both"}),
        (Scope("a", "", "", frozenset({"c0", "c1"})), {"team", "c1"}),
    ],
)
async def test_no_team_user_or_conversation_reaches_anothers_notes(notebook, reader, seen):
    owners = {"team": Scope("a"), "ann": Scope("a", "ann"), "c1": Scope("a", "", "c1"), "both": Scope("a", "ann", "c1")}
    owners["other"] = Scope("b")
    ids = {name: (await notebook.add(owner, Draft(f"port {name}"))).note.id for name, owner in owners.items()}
    selected = await notebook.select(reader, "port", NotesPolicy(top=9), present=())
    for notes in (await notebook.list(reader), await notebook.search(reader, "port", 9), selected):
        assert {note.text.split()[1] for note in notes} == seen
    assert (await notebook.summary(reader))["by_kind"]["fact"] == len(seen)
    assert {name for name, note_id in ids.items() if await notebook.delete(reader, note_id)} == seen


async def test_a_key_replaces_only_within_its_scope(notebook):
    for scope, text in [(TEAM, "old"), (Scope("team", "ann"), "hers"), (TEAM, "new")]:
        await notebook.add(scope, Draft(text, key="k"))
    assert await texts(notebook, Scope("team", "ann")) == ["hers", "new"]


async def test_deleting_withdraws_a_note_and_those_it_replaced(notebook):
    chain = [(await notebook.add(TEAM, Draft(text, key="k"))).note for text in "abc"]
    ids = [note.id for note in chain]
    assert await notebook.withdrawn("team", ids) == frozenset()
    assert await notebook.delete(TEAM, ids[-1])
    assert not await notebook.delete(TEAM, ids[-1])
    fresh = await notebook.add(TEAM, Draft("d", key="k"))
    assert await notebook.withdrawn("team", [*ids, fresh.note.id, "unknown", "\ud800"]) == set(ids)
    assert await notebook.withdrawn("other", ids) == frozenset()
    await notebook.put("team", [Saved(chain[0], ())])
    assert await notebook.withdrawn("team", ids) == set(ids[1:])


async def test_a_full_team_refuses_new_notes_and_still_takes_replacements(store):
    notebook = Notebook(store, people=Quota(2, 10_000))
    first = await notebook.add(TEAM, Draft("a"))
    await notebook.add(TEAM, Draft("b", key="k"))
    for draft in (Draft("c"), Draft("long " * 3000, key="k")):
        with pytest.raises(NoteError, match="at most 2 notes") as refusal:
            await notebook.add(TEAM, draft)
        assert refusal.value.status == 409
    await notebook.add(TEAM, Draft("b2", key="k"))
    await notebook.delete(TEAM, first.note.id)
    await notebook.add(TEAM, Draft("c"))
    assert await texts(notebook) == ["b2", "c"]


async def test_automatic_notes_give_way_to_each_other_only(store):
    notebook = Notebook(store, people=Quota(2, 10_000), automatic=Quota(2, 10_000))
    await notebook.add(TEAM, Draft("person"))
    ids = [(await notebook.add(TEAM, Draft(f"auto {n}", source="model"), automatic=True)).note.id for n in range(4)]
    await notebook.add(TEAM, Draft("person too"))
    assert await texts(notebook) == ["person", "auto 2", "auto 3", "person too"]
    assert await notebook.withdrawn("team", ids) == frozenset()


async def test_every_text_field_is_filtered_before_it_is_stored(notebook, store):
    mail = "ann@example.com"
    saved = await notebook.add(TEAM, Draft(mail, "plan", 1, mail, (mail,), mail, mail, f"{mail} password: hunter2"))
    (body,) = await store.read_notes("team", [saved.note.id])
    assert b"ann@" not in body and b"hunter2" not in body
    assert set(saved.masked) == {"e-mail address", "password"}
    await notebook.add(TEAM, Draft(mail, key="bob@example.com"), allow_contacts=False)
    await notebook.add(TEAM, Draft(mail), allow_contacts=True)
    assert await texts(notebook) == ["[masked e-mail address]"] * 2 + [mail]


async def test_state_keeps_its_order_as_steps_are_updated_along_a_history(notebook):
    def at(prefix):
        return Scope("team", conversation=f"p{prefix}", lineage=frozenset(f"p{n}" for n in range(prefix)))

    await notebook.add(TEAM, Draft("team rule", "constraint"))
    await notebook.add(at(1), Draft("read", "plan", key="1", status="open"))
    await notebook.add(at(1), Draft("write", "plan", key="2", status="open"))
    await notebook.add(at(2), Draft("no emoji", "constraint"))
    await notebook.add(at(2), Draft("aside", "working"))
    await notebook.add(at(3), Draft("read", "plan", key="1", status="done"))
    state = [(note.text, note.status) for note in await notebook.state(at(4))]
    assert state == [("no emoji", ""), ("read", "done"), ("write", "open")]
    assert [note.status for note in await notebook.state(at(1))] == ["open", "open"]


async def test_a_replica_follows_changes_without_reading_everything_again(store_url, connect, monkeypatch):
    notebook = Notebook(connect(store_url))
    old = await notebook.add(TEAM, Draft("old"))
    await notebook.add(TEAM, Draft("stays"))
    replica = Notebook(connect(store_url))
    assert await texts(replica) == ["old", "stays"]
    await notebook.delete(TEAM, old.note.id)
    await notebook.add(TEAM, Draft("new"))
    analysed = []
    monkeypatch.setattr(mirror, "note_terms", lambda note: analysed.append(note.text) or [])
    assert await texts(replica) == ["stays", "new"]
    assert analysed == ["new"]


async def test_a_replica_that_fell_off_the_journal_catches_up(notebook, store, monkeypatch):
    entries = 3 if store.address.startswith("sqlite") else NOTE_CHANGES_KEPT  # Each write to SQLite waits for the disk.
    monkeypatch.setattr(sqlite_notes, "NOTE_CHANGES_KEPT", entries)
    gone = await notebook.add(TEAM, Draft("gone"))
    await notebook.delete(TEAM, gone.note.id)
    for number in range(entries + 1):
        await notebook.put("team", [Saved(Note(id="n", text=str(number), created=datetime.now(UTC)), ())])
    assert await texts(notebook) == [str(entries)]


async def test_a_steady_or_empty_team_costs_one_read(store):
    notebook = Notebook(spy := Spy(store))
    await notebook.add(TEAM, Draft("port 80"))
    await notebook.list(TEAM)
    spy.calls.clear()
    for team in ("team", "empty"):
        await notebook.select(Scope(team), "port", NotesPolicy(), present=())
    assert spy.calls == ["note_revision"] * 2


async def test_concurrent_writers_each_read_their_own_write(notebook):
    async def write_and_read(number):
        await notebook.add(TEAM, Draft(str(number)))
        return str(number) in await texts(notebook)

    assert all(await asyncio.gather(*map(write_and_read, range(40))))
