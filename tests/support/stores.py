"""Fixtures that run one test on SQLite and on real Redis servers: alone, behind Sentinel, and as a cluster."""

import asyncio
import time
from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.redis_groups import Cluster, Sentinels
from tests.support.redis_server import RedisServer
from trimtab.store.base import StoreUnavailable
from trimtab.store.in_memory import InMemoryStore
from trimtab.store.open import open_store

REDISES = {"redis": RedisServer, "sentinel": Sentinels, "cluster": Cluster}
ON_REDIS = [pytest.param(kind, marks=pytest.mark.slow) for kind in REDISES]


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    """Gives the Redis of a kind in REDISES, which starts at its first use."""
    with ExitStack() as running:
        yield cache(lambda kind: running.enter_context(REDISES[kind](tmp_path_factory.mktemp(kind))))


@pytest.fixture(params=["sqlite", *ON_REDIS])
def store_url(request, tmp_path):
    return _fresh_url(request, tmp_path)


def _fresh_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite://{tmp_path}/store.db"
    return emptied(request.getfixturevalue("shared_redis")(request.param)).url


def emptied(redis):
    for primary in redis.primaries:
        primary.make_room()
        primary.command("FLUSHALL")
    return redis


def keys_in(redis):
    return sorted(key.decode() for primary in redis.primaries for key in primary.command("KEYS", "*"))


@pytest.fixture
async def connect():
    """Opens stores, and closes them after the test."""
    opened = []

    def open_one(url, **options):
        opened.append(open_store(url, **options))
        return opened[-1]

    yield open_one
    for store in opened:
        await store.close()


@pytest.fixture
def store(store_url, connect):
    return connect(store_url)


@pytest.fixture(params=["sqlite", *ON_REDIS, "memory"])
def any_store(request, tmp_path, connect):
    """For a test that needs no second connection, which the store in memory cannot give."""
    return InMemoryStore() if request.param == "memory" else connect(_fresh_url(request, tmp_path))


async def recovered(call):
    """The result of `call`, once the store serves it again."""
    give_up = time.monotonic() + 30
    while True:
        try:
            return await call()
        except StoreUnavailable:
            if time.monotonic() > give_up:
                raise
            await asyncio.sleep(0.02)


def fails_without_waiting(coroutine):
    """True if it raises StoreUnavailable before it first yields to the event loop."""
    try:
        coroutine.send(None)
    except StoreUnavailable:
        return True
    coroutine.close()
    return False
