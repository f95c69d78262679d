import asyncio
import ctypes
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing

import pytest

from tests.support.redis_server import RedisServer
from tests.support.stores import fails_without_waiting, recovered
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Scope
from trimtab.store import redis_link
from trimtab.store.base import StoreError, StoreUnavailable

TEAM = Scope("team")


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path, password="hunter2") as server:
        yield server


async def texts(notebook):
    return [note.text for note in await notebook.list(TEAM)]


@pytest.mark.slow
async def test_a_frozen_redis_costs_one_deadline_and_then_recovers(redis, connect, caplog):
    errors = []
    store = connect(redis.url, on_error=errors.append)
    await store.write({}, {"p": b"v"})
    redis.freeze()
    outcomes = await asyncio.gather(*(store.read(["p"]) for _ in range(200)), return_exceptions=True)
    assert {type(outcome) for outcome in outcomes} == {StoreUnavailable}
    assert fails_without_waiting(store.add("c", {"n": 1}))
    assert errors == ["read"] * 200 + ["add"]
    assert len([record for record in caplog.records if record.name == "trimtab.store"]) == 1
    redis.thaw()
    assert await recovered(lambda: store.read(["absent", "p"])) == [None, b"v"]


@pytest.mark.slow
async def test_a_killed_redis_that_comes_back_empty_is_used_again(redis, connect):
    notebook = Notebook(connect(redis.url))
    lost = await notebook.add(TEAM, Draft("old"))
    assert await texts(notebook) == ["old"]
    redis.kill()
    with pytest.raises(StoreUnavailable):
        await notebook.add(TEAM, Draft("refused"))
    assert fails_without_waiting(notebook.list(TEAM))
    redis.start()
    await recovered(lambda: notebook.add(TEAM, Draft("new")))
    assert await texts(notebook) == ["new"]
    assert await notebook.withdrawn("team", [lost.note.id]) == frozenset()
    assert redis.command("GET", "trimtab:format") == b"2"


@pytest.mark.slow
async def test_a_restart_between_calls_fails_none(redis, connect):
    store = connect(redis.url)
    await asyncio.gather(*(store.add("c", {"n": 1}) for _ in range(5)))
    await asyncio.to_thread(redis.restart)
    await asyncio.gather(*(store.add("c", {"n": 1}) for _ in range(5)))
    assert await store.counters("c") == {"n": 5}


@pytest.mark.slow
async def test_a_redis_restored_from_an_older_snapshot_is_read_afresh(redis, connect):
    reader, writer = Notebook(connect(redis.url)), Notebook(connect(redis.url))
    await writer.add(TEAM, Draft("saved"))
    redis.command("SAVE")
    await writer.add(TEAM, Draft("lost"))
    assert await texts(reader) == ["saved", "lost"]
    await asyncio.to_thread(redis.restart)
    await writer.add(TEAM, Draft("later"))
    assert await texts(reader) == ["saved", "later"]


@pytest.mark.slow
async def test_notes_survive_a_crash_of_redis_with_the_documented_settings(tmp_path, connect):
    with RedisServer(tmp_path, "--appendonly", "yes", "--appendfsync", "always") as redis:
        await recovered(lambda: Notebook(connect(redis.url)).add(TEAM, Draft("kept", key="k")))
        await asyncio.to_thread(redis.restart)
        assert await texts(Notebook(connect(redis.url))) == ["kept"]


@pytest.mark.slow
async def test_a_full_redis_refuses_writes_and_still_reads_and_deletes(redis, connect):
    notebook = Notebook(store := connect(redis.url))
    await notebook.add(TEAM, Draft("kept", key="k"))
    doomed = await notebook.add(TEAM, Draft("doomed"))
    redis.fill()
    for write in (notebook.add(TEAM, Draft("refused", key="k")), store.write({}, {"p": b"v"})):
        with pytest.raises(StoreUnavailable, match="full"):
            await write
    assert await notebook.delete(TEAM, doomed.note.id)
    assert await texts(Notebook(connect(redis.url))) == ["kept"]
    redis.make_room()
    assert await store.write({}, {"p": b"v"}) == {"p": b"v"}


@pytest.mark.slow
async def test_a_wrong_password_is_named_and_never_shown(redis, connect, caplog):
    wrong = redis.url.replace("hunter2", "hunter3")
    with pytest.raises(StoreUnavailable, match="password is missing or wrong") as failure:
        await connect(wrong).check()
    assert "hunter" not in "".join(traceback.format_exception(failure.value)) + caplog.text


@pytest.mark.slow
async def test_a_redis_that_was_down_at_start_is_verified_when_it_appears(redis, connect):
    redis.command("SET", "trimtab:format", 3)
    redis.freeze()
    store = connect(redis.url)
    with pytest.raises(StoreUnavailable):
        await store.check()
    redis.thaw()
    with pytest.raises(StoreError, match="version 3"):
        await recovered(store.check)
    assert fails_without_waiting(store.write({"d": b"v"}, {}))
    assert redis.command("KEYS", "*") == [b"trimtab:format"]


@pytest.mark.slow
async def test_a_redis_upgraded_by_a_newer_replica_is_written_no_more(redis, connect, monkeypatch):
    monkeypatch.setattr(redis_link, "VERIFIED_SECONDS", 0)
    store = connect(redis.url)
    await store.check()
    redis.command("SET", "trimtab:format", 3)
    with pytest.raises(StoreUnavailable, match="version 3"):
        await store.write({"d": b"v"}, {})
    assert redis.command("KEYS", "*") == [b"trimtab:format"]


async def test_a_locked_file_costs_one_deadline_and_reads_go_on(tmp_path, connect):
    store = connect(f"sqlite://{tmp_path}/s.db")
    await store.write({}, {"p": b"v"})
    with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as other:
        other.execute("BEGIN EXCLUSIVE")
        outcomes = await asyncio.gather(*(store.add("c", {"n": 1}) for _ in range(200)), return_exceptions=True)
        assert all(isinstance(outcome, StoreUnavailable) and "locked" in str(outcome) for outcome in outcomes)
        assert fails_without_waiting(store.write({"d": b"v"}, {}))
        assert await store.read(["p"]) == [b"v"]
    assert await recovered(lambda: store.write({}, {"q": b"w"})) == {"q": b"w"}


async def test_a_pause_of_the_process_does_not_count_as_waiting_for_a_lock(tmp_path, connect):
    store = connect(f"sqlite://{tmp_path}/s.db")
    await store.check()
    with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as other:
        other.execute("BEGIN IMMEDIATE")
        write = asyncio.ensure_future(store.write({}, {"p": b"v"}))
        await asyncio.sleep(0.05)
        ctypes.PyDLL(None).sleep(1)  # Keeps Python's global lock, as the garbage collector does.
        await asyncio.sleep(0.05)
    assert await write == {"p": b"v"}


async def test_a_worker_waits_while_another_creates_the_file_on_a_slow_disk(tmp_path, connect):
    with closing(sqlite3.connect(tmp_path / "s.db", isolation_level=None)) as creator:
        creator.execute("BEGIN EXCLUSIVE")
        write = asyncio.ensure_future(connect(f"sqlite://{tmp_path}/s.db").write({}, {"p": b"v"}))
        await asyncio.sleep(1)
    assert await write == {"p": b"v"}


FULL_DISK = """
import asyncio, resource, sys
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Scope
from trimtab.store import redis_link
from trimtab.store.base import StoreUnavailable
from trimtab.store.open import open_store
async def main():
    notebook, team, stored = Notebook(open_store(sys.argv[1])), Scope("team"), 0
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, limits[1]))
    try:
        while stored < 100:
            await notebook.add(team, Draft("word " * 4000))
            stored += 1
    except StoreUnavailable:
        print(0 < stored == len(await notebook.list(team)))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await notebook.add(team, Draft("room again"))
    print(len(await notebook.list(team)) - stored)
asyncio.run(main())
"""


def test_a_full_disk_refuses_notes_and_loses_none(tmp_path):
    command = [sys.executable, "-c", FULL_DISK, f"sqlite://{tmp_path}/s.db"]
    assert subprocess.check_output(command, text=True).split() == ["True", "1"]


async def test_a_folder_that_appears_later_is_used(tmp_path, connect):
    (tmp_path / "state").write_text("in the way")
    store = connect(f"sqlite://{tmp_path}/state/s.db")
    with pytest.raises(StoreUnavailable):
        await store.check()
    (tmp_path / "state").unlink()
    assert await recovered(lambda: store.write({}, {"p": b"v"})) == {"p": b"v"}


@pytest.mark.parametrize(
    ("setup", "cause"),
    [("PRAGMA user_version = 3", "version 3"), ("CREATE TABLE ledger (x)", "another program"), ("", "not a SQLite")],
)
async def test_a_file_that_is_not_ours_to_write_is_refused_untouched(tmp_path, connect, setup, cause):
    path = tmp_path / "s.db"
    if setup:
        with closing(sqlite3.connect(path)) as database:
            database.execute(setup)
    else:
        path.write_text("a letter\n" * 100)
    before, store = path.read_bytes(), connect(f"sqlite://{path}")
    with pytest.raises(StoreError, match=cause):
        await store.check()
    with pytest.raises(StoreUnavailable, match=cause):
        await store.write({"d": b"v"}, {})
    assert path.read_bytes() == before


CRASH = """
import asyncio, os, signal, sys
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Scope
from trimtab.store.open import open_store
async def main():
    await Notebook(open_store(sys.argv[1])).add(Scope("team"), Draft("acknowledged"))
    os.kill(os.getpid(), signal.SIGKILL)
asyncio.run(main())
"""


async def test_an_acknowledged_note_survives_kill_9(store_url, store):
    writer = await asyncio.create_subprocess_exec(sys.executable, "-c", CRASH, store_url)
    assert await writer.wait() == -9
    assert await texts(Notebook(store)) == ["acknowledged"]
