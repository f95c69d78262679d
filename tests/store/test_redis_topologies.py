"""One Redis, Sentinel and Cluster: logins, TLS, and what each does when a server fails."""

import asyncio
import logging
import traceback
from contextlib import ExitStack

import pytest
from redis.crc import key_slot

from tests.support.ledger import entry, file
from tests.support.redis_groups import PASSWORD, SERVICE, Cluster, Sentinels, until
from tests.support.redis_server import RedisServer, certificates, reserved_port
from tests.support.stores import REDISES, emptied, fails_without_waiting, keys_in, recovered
from trimtab.ledger.times import now
from trimtab.notes.notebook import Notebook
from trimtab.notes.notes import Draft, Scope
from trimtab.store import redis_clients, redis_keys
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.ledger_rows import Scan

pytestmark = pytest.mark.slow

TEAM = Scope("team")
SPREAD = {f"j:{{{tag}}}": b"v" for tag in range(20)}  # over every node of a cluster


@pytest.fixture(params=REDISES)
def redis(request, shared_redis):
    yield emptied(shared_redis(request.param))
    emptied(shared_redis(request.param))


async def texts(store):
    return [note.text for note in await Notebook(store).list(TEAM)]


async def assert_works(store):
    await recovered(store.check)
    await store.write(SPREAD, {})
    assert await store.read(list(SPREAD)) == list(SPREAD.values())


@pytest.mark.parametrize("team", ["", "a}b", "{c}", "a:b", "сеть"])
async def test_the_keys_of_a_teams_scripts_share_a_slot_whatever_its_name(shared_redis, connect, team):
    cluster = emptied(shared_redis("cluster"))
    notebook = Notebook(store := connect(cluster.url))
    await notebook.delete(Scope(team), (await notebook.add(Scope(team), Draft("gone", key="k"))).note.id)
    await file(store, [entry(team=team, user="{ann}", conversation="{c}")])
    for part in ("{notes:", "{ledger:"):
        assert len({key_slot(key.encode()) for key in keys_in(cluster) if part in key}) == 1


async def test_a_full_node_refuses_writes_and_still_reads_deletes_and_trims(redis, connect):
    notebook = Notebook(store := connect(redis.url))
    await notebook.add(TEAM, Draft("kept"))
    doomed = await notebook.add(TEAM, Draft("doomed"))
    await file(store, [entry()])
    for primary in redis.primaries:
        primary.fill()
    for write in (notebook.add(TEAM, Draft("refused")), store.write(SPREAD, {}), file(store, [entry()])):
        with pytest.raises(StoreUnavailable, match="full"):
            await write
    assert await notebook.delete(TEAM, doomed.note.id)
    assert await texts(store) == ["kept"]
    assert await store.ledger.trim(2 * now())
    assert [fault.what for fault in await store.faults()] == ["it is full, and refuses writes"]


async def test_a_frozen_primary_is_one_outage_until_it_answers(redis, connect, caplog):
    await assert_works(store := connect(redis.url))
    # On a cluster, not the node with the format's key: that one alone must not end the outage.
    frozen = next(
        (one for one in redis.primaries if one is not redis.primary_of(redis_keys.FORMAT)), redis.primaries[0]
    )
    frozen.freeze()
    try:
        with pytest.raises(StoreUnavailable, match="no answer"):
            await store.read(list(SPREAD))
        for _ in range(5):
            await asyncio.sleep(0.1)
            assert fails_without_waiting(store.read(["any"]))
    finally:
        frozen.thaw()
    assert await recovered(lambda: store.read(list(SPREAD))) == list(SPREAD.values())
    assert len([record for record in caplog.records if record.name == "trimtab.store"]) == 1


async def test_forgotten_scripts_and_closed_connections_fail_no_call(redis, connect):
    await assert_works(store := connect(redis.url))
    for primary in redis.primaries:
        primary.command("SCRIPT", "FLUSH")
        primary.command("CLIENT", "KILL", "TYPE", "normal")
    await asyncio.sleep(0.05)
    assert await store.write({}, dict.fromkeys(SPREAD, b"late")) == SPREAD


async def test_a_newer_format_is_refused_untouched(redis, connect):
    redis.primary_of(redis_keys.FORMAT).command("SET", redis_keys.FORMAT, 3)
    store = connect(redis.url)
    with pytest.raises(StoreError, match="version 3"):
        await store.check()
    assert fails_without_waiting(store.write(SPREAD, {}))
    assert keys_in(redis) == [redis_keys.FORMAT]


async def test_a_key_of_the_wrong_type_is_found_and_fails_only_its_own_calls(redis, connect):
    await Notebook(store := connect(redis.url)).add(TEAM, Draft("sound"))
    await file(store, [entry(user="ann")])
    assert await store.faults() == []
    key = redis_keys.Layout().notes("notes", "team")
    redis.primary_of(key).command("SET", key, "overwritten")
    with pytest.raises(StoreUnavailable, match="doctor"):
        await texts(store)
    await store.write(SPREAD, {})
    assert [fault.what for fault in await store.faults()] == [
        f"the key {key} is corrupt: it holds a string, not a hash"
    ]


async def test_a_redis_that_evicts_notes_is_a_fault(tmp_path, connect):
    with RedisServer(tmp_path, "--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru") as redis:
        (fault,) = await connect(redis.url).faults()
    assert "evicts notes" in fault.what


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_a_wrong_password_is_named_and_never_shown(shared_redis, connect, caplog, kind):
    caplog.set_level(logging.DEBUG)
    wrong = shared_redis(kind).url.replace(PASSWORD, "hunter3")
    with pytest.raises(StoreUnavailable, match="password") as failure:
        await connect(wrong).check()
    assert "hunter" not in "".join(traceback.format_exception(failure.value)) + caplog.text


async def test_a_url_of_the_wrong_kind_names_the_right_one(shared_redis, connect):
    for node in emptied(shared_redis("cluster")).primaries:
        with pytest.raises(StoreError, match=r"use redis\+cluster://"):
            await connect(node.url).check()
    with pytest.raises(StoreError, match=r"use redis\+sentinel://"):
        await connect(shared_redis("sentinel").sentinels[0].url).check()
    with pytest.raises(StoreError, match="use redis://"):
        await connect(shared_redis("redis").url.replace("redis:", "redis+cluster:")).check()
    with pytest.raises(StoreUnavailable, match="check its name"):
        await connect(shared_redis("sentinel").url + "x").check()


@pytest.mark.parametrize("kind", ["sentinel", "cluster"])
async def test_hosts_that_are_down_or_silent_are_passed_over(shared_redis, connect, kind):
    with reserved_port() as down, reserved_port() as silent:
        silent.listen()
        others = "".join(f"127.0.0.1:{one.getsockname()[1]}," for one in (down, silent))
        await assert_works(connect(emptied(shared_redis(kind)).url.replace("@", f"@{others}")))


@pytest.mark.parametrize(("password", "query"), [(None, ""), ("other", "?sentinel_password=other")])
async def test_sentinels_may_have_no_password_or_their_own(tmp_path, connect, password, query):
    with Sentinels(tmp_path, sentinel_password=password) as redis:
        await assert_works(store := connect(f"{redis.url}/3{query}"))
        assert list(redis.primaries[0].command("INFO", "keyspace")) == ["db3"]
        redis.sentinels[0].kill()
        await store.write(SPREAD, {})


async def test_a_planned_failover_is_followed_before_the_old_primary_steps_down(tmp_path, connect, monkeypatch):
    monkeypatch.setattr(redis_clients, "ASK_SENTINELS_SECONDS", 0.2)
    with Sentinels(tmp_path, replicas=1) as redis:
        (old, new), (sentinel,) = redis.servers, redis.sentinels
        await assert_works(store := connect(redis.url))
        sentinel.command("SENTINEL", "FAILOVER", SERVICE)
        until(lambda: sentinel.command("INFO")["master0"]["address"].endswith(f":{new.port}"), "it names the new one")
        for _ in range(5):
            await store.read(["any"])
            await asyncio.sleep(0.1)
        await store.write({"{after}": b"v"}, {})
        assert [one.command("EXISTS", redis_keys.pin("{after}")[1]) for one in (old, new)] == [0, 1]


async def test_a_ledger_that_moves_to_another_node_stays_whole(tmp_path, connect):
    with Cluster(tmp_path) as cluster:
        await file(store := connect(cluster.url), [entry()])
        base = redis_keys.Layout().ledger("default")
        slot, source = key_slot(base.encode()), cluster.primary_of(base)
        target = next(one for one in cluster.primaries if one is not source)
        source_id, target_id = (one.command("CLUSTER", "MYID") for one in (source, target))
        target.command("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
        source.command("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
        names = source.command("CLUSTER", "GETKEYSINSLOT", slot, 1000)
        for some in ([name for name in names if b":rows:" in name], names):
            source.command("MIGRATE", "127.0.0.1", target.port, "", 0, 5000, "AUTH", PASSWORD, "KEYS", *some)
            with pytest.raises(StoreUnavailable):
                await file(connect(cluster.url), [entry()])
        for node in (target, source):
            node.command("CLUSTER", "SETSLOT", slot, "NODE", target_id)
        await file(store, [entry()])
        requests, (conversation,) = await store.ledger.scan(
            [Scan("requests:default"), Scan("conversations:default")], now()
        )
        assert len(requests) == conversation.counts["requests"] == 2


@pytest.mark.parametrize("kind", REDISES)
async def test_tls_is_used_and_the_certificate_is_checked(tmp_path, connect, kind):
    with ExitStack() as running:
        redis = running.enter_context(REDISES[kind](tmp_path, tls=certificates(tmp_path)))
        await assert_works(store := connect(redis.url))
        await Notebook(store).add(TEAM, Draft("private"))
        assert await texts(store) == ["private"]
        with pytest.raises(StoreUnavailable, match=r"not trusted|TLS"):
            await connect(redis.url.partition("?")[0]).check()
