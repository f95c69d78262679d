import asyncio
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing

import pytest

from tests.support.stores import ON_REDIS, emptied, keys_in
from trimtab.store import sqlite_store
from trimtab.store.base import DAY_SECONDS, PIN_SECONDS, NoteRow, Quota, StoreError
from trimtab.store.in_memory import InMemoryStore
from trimtab.store.open import open_store


@pytest.fixture
def store(any_store):
    return any_store


async def test_drafts_overwrite_and_the_first_pin_wins(store):
    assert await store.write({"d": b"1"}, {"p": b"first", "empty": b""}) == {"p": b"first", "empty": b""}
    again = await store.write({"d": b"2"}, {"p": b"second", "empty": b"x", "q": b"new"})
    assert again == {"p": b"first", "empty": b"", "q": b"new"}
    assert await store.read(["q", "absent", "d", "p", "empty", "d"]) == [b"new", None, b"2", b"first", b"", b"2"]


async def test_empty_calls_return_empty_results(store):
    await store.add("c", {})
    assert (await store.read([]), await store.write({}, {}), await store.counters("c")) == ([], {}, {})


async def test_odd_keys_and_values_stay_apart_and_whole(store):
    keys = ["a", "a\0b", "a\0c", "a\\x00b", "\ud800", "ключ", "'; --", "a,b:c", ""]
    values = {key: bytes(range(256)) + bytes([number]) for number, key in enumerate(keys)}
    await store.write({}, values)
    await store.add("\0", dict.fromkeys(keys, 2))
    assert await store.read(keys) == list(values.values())
    assert await store.counters("\0") == dict.fromkeys(keys, 2)


async def test_thousands_of_keys_go_in_one_call(store):
    pins = {f"k{number}": str(number).encode() for number in range(12_000)}
    assert await store.write({}, pins) == pins
    assert await store.read(list(pins)) == list(pins.values())


async def test_racing_replicas_agree_on_a_pin_and_lose_no_count(store_url, connect):
    replicas = [connect(store_url) for _ in range(4)]
    pins = await asyncio.gather(*(replicas[n % 4].write({}, {"p": bytes([n])}) for n in range(100)))
    await asyncio.gather(*(replicas[n % 4].add("c", {"a": 1, f"b{n % 2}": 2}) for n in range(100)))
    assert len({pin["p"] for pin in pins}) == 1
    assert await replicas[0].counters("c") == {"a": 100, "b0": 100, "b1": 100}


async def test_a_burst_on_a_busy_loop_is_not_an_outage(store_url, connect):
    errors = []
    store = connect(store_url, on_error=errors.append)
    burst = asyncio.gather(*(store.write({}, {f"k{number}": b"v"}) for number in range(500)))
    for _ in range(3):
        await asyncio.sleep(0)
        time.sleep(0.3)  # noqa: ASYNC251 - a busy loop is the point
    assert len(await burst) == 500
    assert errors == []


async def test_a_cancelled_call_leaves_no_reply_for_the_next(store):
    await store.write({"a": b"A", "b": b"B"}, {})
    for turns in range(12):
        calls = [asyncio.create_task(store.read(["a"])) for _ in range(turns + 1)]
        for _ in range(turns):
            await asyncio.sleep(0)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
        assert await asyncio.gather(*(store.read(["b"]) for _ in range(turns + 1))) == [[b"B"]] * (turns + 1)


WORKER = """
import asyncio, sys
from trimtab.store.open import open_store
async def main():
    store = open_store(sys.argv[1])
    await asyncio.gather(*(store.add("c", {"n": 1}) for _ in range(300)))
    await store.close()
asyncio.run(main())
"""


def test_worker_processes_create_and_share_one_file(tmp_path):
    workers = [subprocess.Popen([sys.executable, "-c", WORKER, f"sqlite://{tmp_path}/s.db"]) for _ in range(3)]
    assert [worker.wait() for worker in workers] == [0, 0, 0]
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        assert database.execute("SELECT counts FROM counters").fetchall() == [('{"n":900}',)]


async def test_sqlite_expires_and_sweeps(tmp_path, connect, monkeypatch):
    store, start = connect(f"sqlite://{tmp_path}/s.db"), time.time()
    await store.write({"draft": b"d"}, {"pin": b"p"}, DAY_SECONDS)
    await store.add("c", {"n": 1})
    monkeypatch.setattr(sqlite_store.time, "time", lambda: start + DAY_SECONDS + 600)
    assert await store.read(["draft", "pin"]) == [None, b"p"]
    monkeypatch.setattr(sqlite_store.time, "time", lambda: start + 4 * PIN_SECONDS)
    await store.add("c", {"m": 1})
    assert await store.counters("c") == {"m": 1}
    assert await store.write({}, {"pin": b"new"}) == {"pin": b"new"}
    with closing(sqlite3.connect(tmp_path / "s.db")) as database:
        assert database.execute("SELECT key FROM pins").fetchall() == [("pin",)]


async def test_a_deleted_note_leaves_no_text_in_the_file(tmp_path, connect):
    store, quota = connect(f"sqlite://{tmp_path}/s.db"), Quota(10, 1 << 20)
    await store.put_notes("team", [NoteRow("id", "", False, b"PELICAN" * 3000)], quota, quota)
    await store.delete_note("team", "id")
    await store.close()
    assert b"PELICAN" not in (tmp_path / "s.db").read_bytes()


async def test_the_store_in_memory_goes_by_its_own_clock():
    now = 0
    store = InMemoryStore(lambda: now)
    await store.write({"draft": b"d"}, {"pin": b"p"}, DAY_SECONDS)
    await store.add("c", {"n": 1})
    now = DAY_SECONDS
    assert (await store.read(["draft", "pin"]), await store.counters("c")) == ([None, b"p"], {"n": 1})
    now = 4 * PIN_SECONDS
    assert (await store.write({}, {"pin": b"new"}), await store.counters("c")) == ({"pin": b"new"}, {})


@pytest.mark.parametrize("kind", ON_REDIS)
async def test_redis_expires_drafts_pins_and_counters(shared_redis, connect, kind):
    redis = emptied(shared_redis(kind))
    store = connect(redis.url)
    await store.write({"draft": b"d"}, {"pin": b"p"})
    await store.write({"finding": b"f"}, {}, DAY_SECONDS)
    await store.add("counts", {"n": 1})
    days = {
        key.split(":")[-1]: round(redis.primary_of(key).command("TTL", key) / DAY_SECONDS) for key in keys_in(redis)
    }
    assert days == {"draft": 30, "pin": 30, "finding": 1, "counts": 90, "format": 0}


async def test_keys_of_many_hash_tags_go_in_one_call(store):
    drafts = {f"j:{{{tag}}}:{step}": f"{tag}{step}".encode() for step in range(3) for tag in range(20)}
    pins = {key: key.encode() for key in ("j:{0}:pin", "{}", "{}{a}", "}{", "{{a}}", "{ü}", "plain")}
    await store.write({}, {"j:{0}:pin": b"first"})
    assert await store.write(drafts, pins) == pins | {"j:{0}:pin": b"first"}
    assert await store.read([*drafts, "j:{0}:absent", "{}{a}"]) == [*drafts.values(), None, b"{}{a}"]


@pytest.mark.slow
async def test_a_cluster_spreads_conversations_and_keeps_each_on_one_node(shared_redis, connect):
    cluster = emptied(shared_redis("cluster"))
    await connect(cluster.url).write({f"j:{{{tag}}}:{step}": b"" for step in range(5) for tag in range(20)}, {})
    held = [Counter(key.split(b":")[-2] for key in node.command("KEYS", "*:j:*")) for node in cluster.primaries]
    assert all(held) and [count for tags in held for count in tags.values()] == [5] * 20


async def test_sqlite_evicts_what_is_nearest_to_expiry_past_its_bound(tmp_path, connect, monkeypatch):
    monkeypatch.setattr(sqlite_store, "MAX_PIN_BYTES", 3500)
    monkeypatch.setattr(sqlite_store, "SWEEP_SECONDS", 0)
    store = connect(f"sqlite://{tmp_path}/s.db")
    await store.write({"a": bytes(3000)}, {})
    for day, key in enumerate("abcdea", start=1):
        await store.write({key: bytes(1000)}, {}, day * DAY_SECONDS)
    await store.write({"f": b"f"}, {})
    assert [bool(value) for value in await store.read(list("abcdef"))] == [True, False, False, True, True, True]


async def test_the_default_store_is_a_private_file_made_on_first_use(tmp_path, connect, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    store = connect(None)
    assert list(tmp_path.iterdir()) == []
    await store.check()
    assert (tmp_path / "trimtab/store.sqlite3").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "url",
    [
        "postgres://u:hunter2@db/x",
        "hunter2@localhost:6379",
        "sqlite://hunter2.db",
        "sqlite:///:memory:",
        "redis://:hunter2@",
        "redis://:hunter2@host:port",
        "redis://:hunter2@host/zero",
        "redis://u:1/hunter2@host",
        "redis://u:1#hunter2@host",
        "redis://:hunter2@host?nonsense=1",
        "redis://:hunter2@one,other",
        "redis://:hunter2@host?ssl_cert_reqs=none",
        "rediss://:hunter2@host?ssl_ca_certs=absent.pem",
        "redis+sentinel://:hunter2@host",
        "redis+sentinel://:hunter2@host,/service",
        "redis+sentinel://:hunter2@host/service/zero",
        "redis+sentinel://:hunter2@host/service?nonsense=1",
        "redis+sentinel://u:1/hunter2@host/service",
        "redis+sentinel://:hunter2@host/service?ssl_cert_reqs=none",
        "redis+cluster://:hunter2@host/1",
        "redis+cluster://:hunter2@host:1,other:port",
        "redis+cluster://:hunter2@host?nonsense=1",
        "redis+clutser://:hunter2@host",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(StoreError) as refusal:
        open_store(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("redis+sentinel://a:26379", "names no SERVICE"),
        ("redis+sentinel://a:26379;b:26379/main", "a host or a port"),
        ("redis+sentinel://a/main?sentinel_pasword=x", "unknown option 'sentinel_pasword'"),
        ("redis+sentinel://a/main/zero", "database that is no number"),
        ("redis+sentinel://u:1/2@a/main", "not percent-encoded"),
        ("redis+cluster://a/1", "a cluster has none"),
        ("redis://a,b", "several hosts"),
        ("redis://a?ssl_cert_reqs=none", "needs `rediss`"),
        ("redis://a?socket_timeout=soon", "value cannot be read"),
    ],
)
def test_a_bad_url_is_told_its_mistake(url, cause):
    with pytest.raises(StoreError, match=cause):
        open_store(url)


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("redis://user:hunter2@cache", "redis://cache:6379/0"),
        ("rediss://[::1]:7000/3?password=hunter2", "rediss://[::1]:7000/3"),
        ("redis+sentinel://u:hunter2@a,b:7/main?sentinel_password=x", "redis+sentinel://a:26379,b:7/main/0"),
        ("rediss+sentinel://[::1]:7,[::2]/main/3", "rediss+sentinel://[::1]:7,[::2]:26379/main/3"),
        ("rediss+cluster://:hun%2Fter,2@a:7,[::1]/", "rediss+cluster://a:7,[::1]:6379"),
        ("sqlite:////var/a%20b.db", "sqlite:///var/a b.db"),
        ("sqlite:///var/a.db", "sqlite:///var/a.db"),
    ],
)
def test_the_address_is_safe_to_print(url, address):
    assert open_store(url).address == address
