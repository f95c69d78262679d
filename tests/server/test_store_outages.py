import sqlite3
from contextlib import closing, contextmanager

import pytest

from tests.support.edge import CLEARING, eventually
from tests.support.histories import TOOLS, run
from tests.support.redis_server import RedisServer
from tests.support.stores import fails_without_waiting
from tests.support.wire import CHAT_DIALECTS, PATHS

PASSWORD = "hunter2-of-the-store"
KEY = "sk-of-the-client"


async def add_note(proxy, text="The nightly export needs the VPN."):
    return await proxy.client.post("/api/context/notes", json={"text": text})


async def survives(proxy, outage, log):
    """Chats go on, rewritten and guarded; note writes get a 503; and it all comes back with no restart."""
    assert (await add_note(proxy, "Unrelated.")).status_code == 201
    await proxy.sent(run(1), tools=TOOLS)
    await proxy.idle()
    with outage:
        for dialect in CHAT_DIALECTS:
            for steps in (2, 3):
                seen = await proxy.sent(run(steps), dialect, tools=TOOLS, headers={"authorization": f"Bearer {KEY}"})
            assert "ref=" in seen.text
        assert (await proxy.chat(run(1), "generate")).status_code == 200
        assert (await proxy.chat(run(12), "generate")).status_code == 400
        refused = await add_note(proxy)
        assert (refused.status_code, "store" in refused.json()["error"]) == (503, True)
        assert [(await proxy.client.get(path)).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        metrics = await proxy.metrics()
        # The two flat prompts only read the store, and a full or locked one can still be read.
        assert metrics.by("stage", "fail_opens_total") in [{"store": 2 * len(CHAT_DIALECTS) + flat} for flat in (0, 2)]
        assert metrics.total("store_errors_total") > len(PATHS)
        await proxy.idle()

    async def saved():
        return (await add_note(proxy)).status_code == 201

    await eventually(saved)
    assert "needs the VPN" in (await proxy.sent(run(1, task="Why does the nightly export fail?"))).text
    public = log.text + refused.text + (await proxy.client.get("/metrics")).text
    assert not [secret for secret in (PASSWORD, KEY, "PELICAN", "VPN") if secret in public]


@pytest.mark.parametrize(("fault", "cure"), [("freeze", "thaw"), ("kill", "start"), ("fill", "make_room")])
@pytest.mark.slow
async def test_no_chat_fails_with_redis(start, tmp_path, log, fault, cure):
    @contextmanager
    def outage():
        getattr(redis, fault)()
        yield
        assert fault == "fill" or fails_without_waiting(proxy.app.runtime.store.read(["any"]))
        getattr(redis, cure)()

    redis = start.enter_context(RedisServer(tmp_path, password=PASSWORD))
    proxy = await start(CLEARING, window=4096, store=redis.url)
    await survives(proxy, outage(), log)


@pytest.mark.slow
async def test_a_conversation_goes_on_unchanged_when_redis_restarts_empty(start, tmp_path):
    redis = start.enter_context(RedisServer(tmp_path))
    proxy = await start("budget: {max_tokens: 6000}\nresults: {keep_last: off}", store=redis.url)
    before = await proxy.sent(run(9), tools=TOOLS)
    await proxy.idle()
    redis.restart()
    assert "ref=" in before.text
    assert (await proxy.sent(run(10), tools=TOOLS)).extends(before)


@pytest.mark.slow
async def test_a_proxy_starts_and_serves_while_redis_is_down(start, tmp_path, log):
    redis = start.enter_context(RedisServer(tmp_path, password=PASSWORD))
    redis.kill()
    proxy = await start(store=redis.url)
    await proxy.sent(run(1))
    assert "serving without notes" in log.text and PASSWORD not in log.text


async def test_no_chat_fails_with_sqlite_locked(start, tmp_path, log):
    @contextmanager
    def outage():
        with closing(sqlite3.connect(tmp_path / "store.db", isolation_level=None)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield
            assert fails_without_waiting(proxy.app.runtime.store.write({"any": b""}, {}))

    proxy = await start(CLEARING, window=4096)
    await survives(proxy, outage(), log)


async def test_no_chat_fails_with_sqlite_full(start, monkeypatch, log):
    connections, connect = [], sqlite3.connect

    def remembered(*arguments, **options):
        connections.append(connect(*arguments, **options | {"check_same_thread": False}))
        return connections[-1]

    @contextmanager
    def outage():
        # SQLite's own error for a full disk: each new row asks for pages past the file's limit.
        database = next(known for known in reversed(connections) if known.total_changes)
        database.execute("CREATE TABLE ballast (bytes BLOB)")
        for table in ("pins", "notes"):
            growth = "INSERT INTO ballast VALUES (zeroblob(1000000))"
            database.execute(f"CREATE TRIGGER grow_{table} BEFORE INSERT ON {table} BEGIN {growth}; END")
        database.execute("PRAGMA max_page_count = 1")
        yield
        database.execute("PRAGMA max_page_count = 1000000")

    monkeypatch.setattr(sqlite3, "connect", remembered)
    await survives(await start(CLEARING, window=4096), outage(), log)
