"""Every store keeps the ledger's rows alike."""

import asyncio
import random
import time

import pytest

from tests.support.histories import opening
from tests.support.redis_server import RedisServer
from tests.support.stores import keys_in
from trimtab.ledger.times import now
from trimtab.store.ledger_rows import ROW_OVERHEAD_BYTES, SECOND, Pool, Row, Scan, rank_of

NOW = now()
POOL = Pool("requests:a", 3600, 1 << 30)


def row(number, **fields):
    return Row(f"k{number}", NOW + number, NOW + number, **fields)


async def keys(store, at=NOW, **scan):
    return [found.key for found in (await store.ledger.scan([Scan(POOL.name, **scan)], at))[0]]


async def trimmed(store, at=NOW):
    while await store.ledger.trim(at):
        pass


async def test_a_store_with_no_ledger_reads_as_empty(store):
    assert (await keys(store), await store.ledger.pools()) == ([], {})
    assert await store.ledger.get(POOL.name, "k0", NOW) is None
    assert not await store.ledger.trim(NOW)


async def test_rows_come_back_whole_and_newest_first(store):
    rows = [row(n, user=f"ü{n % 2}", conversation=f"c:{n % 3}", body=bytes(range(256))) for n in range(6)]
    await store.ledger.append("1", {POOL: rows, POOL._replace(name="requests:b"): [row(9)]})
    assert await store.ledger.get(POOL.name, "k3", NOW) == rows[3]
    assert await keys(store, limit=2) == ["k5", "k4"]
    assert await keys(store, since=NOW + 1, until=NOW + 3) == ["k2", "k1"]
    assert await keys(store, user="ü1") == ["k5", "k3", "k1"]
    assert await keys(store, conversation="c:0") == ["k3", "k0"]


async def test_counts_add_up_and_a_repeated_batch_counts_once(store):
    pool = POOL._replace(echo=True)
    await store.ledger.append("1", {pool: [Row("k", NOW + 5, NOW + 5, body=b"old", counts={"usd": 0.1, "n": 1})]})
    late = {pool: [Row("k", NOW, NOW, body=b"new", counts={"usd": 0.2, "big": 2**40})]}
    merged = Row("k", NOW, NOW + 5, body=b"new", counts={"usd": 0.1 + 0.2, "n": 1, "big": 2**40})
    assert await store.ledger.append("2", late) == await store.ledger.append("2", late) == [merged]


async def test_replicas_lose_no_count(store_url, connect):
    replicas = [connect(store_url) for _ in range(3)]
    batch = {POOL: [row(0, counts={"n": 1})]}
    await asyncio.gather(*(replicas[n % 3].ledger.append(str(n), batch) for n in range(60)))
    assert (await replicas[0].ledger.get(POOL.name, "k0", NOW)).counts == {"n": 60}


async def test_an_old_row_is_unread_at_once_and_then_removed(store):
    await store.ledger.append("1", {POOL: [row(0), row(10 * SECOND)]})
    later = NOW + 3605 * SECOND
    assert await store.ledger.get(POOL.name, "k0", later) is None
    assert await keys(store, later) == [f"k{10 * SECOND}"] != await keys(store)
    await trimmed(store, later)
    assert await keys(store) == [f"k{10 * SECOND}"]
    assert await store.ledger.pools() == {POOL.name: 0}


async def test_the_oldest_rows_give_way_to_the_size(store):
    pool = POOL._replace(size=100 * (1000 + ROW_OVERHEAD_BYTES))
    await store.ledger.append("1", {pool: [row(n, user="u", body=bytes(1000)) for n in range(1200)]})
    await trimmed(store)
    kept = await keys(store, user="u")
    assert 95 <= len(kept) <= 100 and kept == [f"k{1199 - n}" for n in range(len(kept))]
    assert await store.ledger.pools() == {POOL.name: NOW + 1199 - len(kept)}


async def test_an_expired_pool_leaves_nothing_behind(store, store_url, request, tmp_path):
    rows = [row(0, user="u", conversation="c", body=b"PELICAN" * 2000)]
    await store.ledger.append("1", {POOL._replace(ranked=True): rows})
    await trimmed(store, NOW + 7200 * SECOND)
    assert await store.ledger.pools() == {}
    if store_url.startswith("redis"):
        left = keys_in(request.getfixturevalue("shared_redis")(request.node.callspec.params["store_url"]))
        assert left == ["trimtab:format", "trimtab:v2:ledger-teams", "trimtab:v2:{ledger:a}:receipt:1"]
    else:
        await store.close()
        assert b"PELICAN" not in (tmp_path / "store.db").read_bytes()


async def test_a_ranked_pool_gives_its_highest_rows_of_any_period_or_user(store):
    dice, pool = random.Random(1), POOL._replace(ranked=True)
    for receipt in "12":
        costs = [{"sent_usd": dice.random(), "direct_usd": dice.random()} for _ in range(300)]
        await store.ledger.append(receipt, {pool: [row(n, user=f"u{n % 2}", counts=costs[n]) for n in range(300)]})
    for order in ("cost", "saving"):
        for part in ({}, {"user": "u1"}, {"since": NOW + 100, "until": NOW + 250}, {"since": NOW + 290}):
            (rows,) = await store.ledger.scan([Scan(POOL.name, **part)], NOW)
            rows.sort(key=lambda one: -rank_of(one.counts, order))
            assert await keys(store, order=order, limit=5, **part) == [one.key for one in rows[:5]]
            assert await keys(store, order=order, **part) == [one.key for one in rows]


async def test_only_serve_narrows_the_bounds_that_serve_set(store_url, connect):
    serve, run = connect(store_url, serving=True), connect(store_url)
    narrow, later = POOL._replace(seconds=60, size=1), NOW + 600 * SECOND
    await serve.ledger.append("1", {POOL: [row(0)]})
    await run.ledger.append("2", {narrow: [row(1)]})
    await trimmed(run, later)
    assert await keys(serve, later) == ["k1", "k0"]
    await run.ledger.append("3", {POOL._replace(seconds=9000): [row(2)]})
    assert len(await keys(run, NOW + 8000 * SECOND)) == 3
    await serve.ledger.append("4", {narrow: [row(3)]})
    assert await keys(serve, later) == []


async def test_any_proxy_narrows_the_bounds_once_the_rows_of_serve_are_gone(store_url, connect, monkeypatch):
    serve, run, later = connect(store_url, serving=True), connect(store_url), time.time() + 3700
    await serve.ledger.append("1", {POOL: [row(0)]})
    monkeypatch.setattr(time, "time", lambda: later)
    await run.ledger.append("2", {POOL._replace(seconds=60): [row(3700 * SECOND)]})
    assert await keys(run, NOW + 3800 * SECOND) == []


@pytest.mark.slow
async def test_the_ledger_makes_room_in_a_crowded_redis(tmp_path, connect):
    with RedisServer(tmp_path) as redis:
        store = connect(redis.url)
        for number in range(200):
            await store.ledger.append(str(number), {POOL: [row(number, body=bytes(50_000))]})
        redis.command("CONFIG", "SET", "maxmemory", 8 << 20)
        await trimmed(store)
        assert await store.write({}, {"pin": b"kept"}) == {"pin": b"kept"}
        assert 20 < len(await keys(store)) < 130 and (await keys(store))[0] == "k199"


async def test_a_proxy_of_run_leaves_the_ledger_as_long_as_serve_keeps_it(start):
    for proxy in (await start("record_days: 365", serving=True), await start()):
        await proxy.sent(opening())
        await proxy.app.runtime.ledger.flush()
    rows, later = proxy.app.runtime.store.ledger, NOW + 60 * 86_400 * SECOND
    await trimmed(proxy.app.runtime.store, later)
    assert len((await rows.scan([Scan("requests:default")], later))[0]) == 2
