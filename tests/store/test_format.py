"""The fixtures are dumps of stores that format version 1 wrote, with expiry put off. They are never edited."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.ledger import entry, file
from trimtab.conversation.model import Call, Message, Role
from trimtab.conversation.steps import lineage_of, step_ends
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Note, Reach, Scope

FIXTURES = Path(__file__).parent / "fixtures"
ANN = Scope("acme", "ann", "c1", reach=Reach.ANY_SENDER)


def march(day):
    return datetime(2026, 3, day, tzinfo=UTC)


@pytest.fixture
def version_1(request, store_url, store):
    if store_url.startswith("sqlite"):
        with closing(sqlite3.connect(store_url.removeprefix("sqlite://"))) as database:
            database.executescript((FIXTURES / "version-1.sql").read_text("utf-8"))
    else:
        for line in (FIXTURES / "version-1.redis.jsonl").read_text("utf-8").splitlines():
            request.getfixturevalue("shared_redis").command(*json.loads(line))
    return store


def test_a_history_keeps_its_ids():
    """Notes without a conversation label are stored under these."""
    turn = Message(Role.ASSISTANT, "Looking.", calls=(Call("read", '{"path":"a"}', "c1"),))
    messages = [Message(Role.USER, "Mend it."), turn, Message(Role.RESULT, "text", call_id="c1")]
    assert lineage_of(messages, step_ends(messages)) == [
        "b87657a1b29eebecbcc8299709f540b6",
        "71f075c9d468d30369be52cc125bafa6",
    ]


async def test_version_1_is_read(version_1):
    await version_1.check()
    assert await version_1.read(["draft", "pin"]) == [b"drafted", b"pinned"]
    assert await version_1.counters("agent") == {"search": 2}
    port, step = await Notebook(version_1).list(ANN)
    assert port == Note(
        id="port",
        text="The port is 8080.",
        key="port",
        source="wiki",
        tags=("ops", "сеть"),
        confidence=0.9,
        created=march(2),
    )
    assert (step.kind, step.status, step.evidence, step.automatic) == ("plan", "done", "12 rows", True)
    assert (step.user, step.conversation, step.first_created) == ("ann", "c1", march(3))


async def test_version_1_takes_a_ledger_and_stays_whole(version_1):
    await file(version_1, [entry(team="acme")])
    assert (await LedgerReader(version_1.ledger).summary(Viewer(["acme"]), 0)).totals.count("requests") == 1
    await test_version_1_is_read(version_1)


async def test_version_1_is_written_on(version_1):
    notebook, ids = Notebook(version_1), ["old", "port", "step", "deleted"]
    assert await notebook.withdrawn("acme", ids) == {"deleted"}
    newer = await notebook.add(Scope("acme"), Draft("The port is 9090.", key="port"))
    assert await notebook.list(Scope("acme")) == [newer.note]
    await notebook.delete(ANN, newer.note.id)
    assert await notebook.withdrawn("acme", ids) == {"old", "port", "deleted"}
