"""The fixtures are dumps of stores that format version 1 wrote, and are never edited.

`version-1` has no ledger. `served-1` is what `trimtab serve` left after requests of two teams.
"""

import asyncio
import hashlib
import json
import sqlite3
import sys
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec import msgpack

from tests.support.ledger import entry, file
from tests.support.stores import emptied, keys_in, recovered
from trimtab.cli.main import main
from trimtab.conversation.model import Call, Message, Role
from trimtab.conversation.steps import lineage_of, step_ends
from trimtab.ledger.reader import LedgerReader, Viewer
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Note, Reach, Scope
from trimtab.store import redis_migration, sqlite_file, sqlite_format
from trimtab.store.base import StoreUnavailable
from trimtab.store.ledger_rows import SECOND, Pool, Row, Scan
from trimtab.store.redis_link import Link
from trimtab.store.redis_url import read_url

# Format 1 never ran on a cluster.
KINDS = ["sqlite", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("redis", "sentinel"))]
FIXTURES = Path(__file__).parent / "fixtures"
ANN = Scope("acme", "ann", "c1", reach=Reach.ANY_SENDER)


def march(day):
    return datetime(2026, 3, day, tzinfo=UTC)


class OldStore(NamedTuple):
    url: str
    redis: object
    path: Path
    read: dict  # what the release itself read from `served-1`: its notes, and a digest of each ledger row

    def version(self):
        if self.redis:
            return int(self.redis.primaries[0].command("GET", "trimtab:format"))
        with closing(sqlite3.connect(self.path)) as database:
            return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.fixture
def restore(request, tmp_path):
    def restored(dump, kind):
        path, redis = tmp_path / "store.db", None
        if kind == "sqlite":
            with closing(sqlite3.connect(path)) as database:
                database.executescript((FIXTURES / f"{dump}.sql").read_text("utf-8"))
        else:
            redis = emptied(request.getfixturevalue("shared_redis")(kind))
            primary, encoding = redis.primaries[0], "latin-1" if dump == "served-1" else "utf-8"
            for line in (FIXTURES / f"{dump}.redis.jsonl").read_text("utf-8").splitlines():
                command, *words = json.loads(line)
                primary.command(command, *(str(word).encode(encoding) for word in words))
        read = json.loads((FIXTURES / f"served-1.{'redis' if redis else 'sqlite'}.read.json").read_text("utf-8"))
        return OldStore(redis.url if redis else f"sqlite://{path}", redis, path, read)

    return restored


@pytest.fixture(params=KINDS)
async def version_1(request, restore, connect):
    store = connect(restore("version-1", request.param).url)
    await store.check()
    return store


@pytest.fixture(params=KINDS)
def served(request, restore):
    return restore("served-1", request.param)


async def assert_whole(store, read):
    now, pools = read["now"], list(await store.ledger.pools())
    scanned = dict(zip(pools, await store.ledger.scan([Scan(pool) for pool in pools], now), strict=True))
    assert {pool: {row.key: digest(row) for row in rows} for pool, rows in scanned.items()} == read["rows"]
    for pool, rows in scanned.items():
        for row in rows:
            assert await store.ledger.get(pool, row.key, now) == row
            labelled = [Scan(pool, user=row.user), Scan(pool, conversation=row.conversation)]
            assert all(row in found for found in await store.ledger.scan(labelled, now))
    (dearest,) = await store.ledger.scan([Scan("conversations:default", limit=1, order="cost")], now)
    assert dearest == [max(scanned["conversations:default"], key=lambda row: row.counts["sent_usd"])]
    for team, notes in read["notes"].items():
        assert sorted((await store.note_changes(team, "")).ids) == list(notes)
        assert await store.read_notes(team, list(notes)) == [body.encode() for body in notes.values()]
    assert await store.withdrawn_notes("default", [read["deleted"]]) == {read["deleted"]}


def digest(row):
    return hashlib.sha256(msgpack.encode(row, order="sorted")).hexdigest()[:16]


def test_a_history_keeps_its_ids():
    """Notes without a conversation label are stored under these."""
    turn = Message(Role.ASSISTANT, "Looking.", calls=(Call("read", '{"path":"a"}', "c1"),))
    messages = [Message(Role.USER, "Mend it."), turn, Message(Role.RESULT, "text", call_id="c1")]
    assert lineage_of(messages, step_ends(messages)) == [
        "b87657a1b29eebecbcc8299709f540b6",
        "71f075c9d468d30369be52cc125bafa6",
    ]


async def test_version_1_is_read(version_1):
    assert await version_1.read(["draft", "pin"]) == [None, None]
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


async def test_workers_that_start_at_once_keep_every_note_and_ledger_row(served, connect):
    workers = [connect(served.url) for _ in range(4)]
    await asyncio.gather(*(worker.check() for worker in workers))
    assert served.version() == 2
    await assert_whole(workers[-1], served.read)
    assert await workers[0].faults() == []
    if served.redis:
        assert [key for key in keys_in(served.redis) if not key.startswith("trimtab:v2:")] == ["trimtab:format"]
        assert "trimtab:v2:{ledger:north}:rank:19:conversations:north:saving" in keys_in(served.redis)


async def test_a_store_that_appears_after_the_start_is_migrated_with_no_request_waiting(served, connect):
    store = connect(served.url)
    with pytest.raises(StoreUnavailable, match="being migrated"):
        await store.read(["any"])
    await recovered(lambda: store.read(["any"]))
    await assert_whole(store, served.read)


async def test_a_migrated_ledger_keeps_its_bounds_and_is_trimmed_by_them(served, connect, monkeypatch):
    store, now = connect(served.url), served.read["now"]
    monkeypatch.setattr("time.time", lambda: now / SECOND)
    await store.check()
    await store.ledger.append("1", {Pool("requests:north", 60, 1): [Row("new", now, now)]})
    while await store.ledger.trim(now + 600 * SECOND):
        pass
    assert len((await store.ledger.scan([Scan("requests:north")], now))[0]) == 3
    while await store.ledger.trim(now + 4000 * 86_400 * SECOND):
        pass
    assert await store.ledger.pools() == {}
    assert not served.redis or not [key for key in keys_in(served.redis) if "{ledger" in key and "receipt" not in key]


async def test_a_pool_that_was_full_is_taken_to_have_lost_older_rows(served, connect):
    if served.redis:
        served.redis.primaries[0].command("HSET", "trimtab:ledger:limits", "requests:north", 1)
    else:
        with closing(sqlite3.connect(served.path, isolation_level=None)) as database:
            database.execute("UPDATE ledger_pools SET most = 1 WHERE name = 'requests:north'")
    store = connect(served.url)
    await store.check()
    (rows,) = await store.ledger.scan([Scan("requests:north")], served.read["now"])
    assert {pool: at for pool, at in (await store.ledger.pools()).items() if at} == {"requests:north": rows[-1].time}


async def test_a_reader_leaves_version_1_to_the_release_that_serves_from_it(served, connect, capsys, monkeypatch):
    monkeypatch.setattr("time.time_ns", lambda: served.read["now"] * 1000)
    store = connect(served.url, migrate=False)
    await store.check()
    await assert_whole(store, served.read)
    assert await store.faults() == []
    with pytest.raises(StoreUnavailable):
        await store.write({"d": b"v"}, {})
    for words, wanted in ((["stats"], "north"), (["notes", "export"], "8080")):
        assert await asyncio.to_thread(main, [*words, "--store", served.url]) == 0
        assert wanted in capsys.readouterr().out
    assert served.version() == 1


@pytest.mark.slow
async def test_a_full_redis_is_migrated(restore, connect):
    old = restore("served-1", "redis")
    old.redis.fill()
    store = connect(old.url)
    await store.check()
    assert old.version() == 2
    await assert_whole(store, old.read)


@pytest.mark.parametrize("steps", [1, 3, 8, 20, 40])
@pytest.mark.slow
async def test_another_worker_finishes_an_interrupted_migration_of_redis(restore, connect, monkeypatch, steps):
    old, left = restore("served-1", "redis"), iter(range(steps))
    old.redis.command("SET", "trimtab:other", "not of format 1")
    monkeypatch.setattr(redis_migration, "KEYS_A_STEP", 3)
    link = Link(read_url(old.url), print, migrate=True, deadline=10, connections=1)

    async def send(*commands):
        if next(left, None) is None:
            raise InterruptedError
        return await link._send(commands)

    with pytest.raises(InterruptedError):
        await redis_migration.migrate(send)
    await link.close()
    # A worker of format 1 writes only under that version, and trims only the pools in this hash.
    assert (old.version(), old.redis.command("EXISTS", "trimtab:ledger:sizes")) == (2, 0)
    store = connect(old.url, migrate=False)
    await store.check()
    await assert_whole(store, old.read)
    assert old.redis.command("GET", "trimtab:other") == b"not of format 1"


KILLED = """
import asyncio, os, signal, sys
from trimtab.store import sqlite_format
from trimtab.store.open import open_store
sqlite_format.rank_of = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(open_store(sys.argv[1]).check())
"""


async def test_a_kill_in_the_migration_of_sqlite_leaves_version_1(restore, connect):
    old = restore("served-1", "sqlite")
    worker = await asyncio.create_subprocess_exec(sys.executable, "-c", KILLED, old.url)
    assert (await worker.wait(), old.version()) == (-9, 1)
    store = connect(old.url)
    await store.check()
    await assert_whole(store, old.read)


async def test_a_slow_migration_is_waited_for(restore, connect, monkeypatch):
    old, migrate = restore("served-1", "sqlite"), sqlite_format.migrate
    monkeypatch.setattr(sqlite_file, "STALL_SECONDS", 0.3)
    monkeypatch.setattr(sqlite_format, "migrate", lambda *given: (time.sleep(0.5), migrate(*given)))
    await asyncio.gather(connect(old.url).check(), connect(old.url).check())
    assert old.version() == 2


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO choices VALUES ('k', 1, 1, '')",
        "INSERT INTO journal VALUES ('team', 1, '', '')",  # ends each change to notes
        "INSERT INTO ledger VALUES (1, 'k', 1, '', '', '')",
        "SELECT id FROM ledger_pools WHERE size > most",  # begins each trim
    ],
)
async def test_a_worker_of_version_1_that_has_the_file_open_writes_no_more(restore, connect, write):
    old = restore("served-1", "sqlite")
    with closing(sqlite3.connect(old.path, isolation_level=None)) as worker:
        worker.execute(f"EXPLAIN {write}").fetchall()
        await connect(old.url).check()
        with pytest.raises(sqlite3.OperationalError, match=r"no such|columns"):
            worker.execute(write)
