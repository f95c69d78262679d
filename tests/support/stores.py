"""Fixtures that run one test on SQLite and on a real Redis."""

import asyncio
import time

import pytest

from tests.support.redis_server import RedisServer
from trimtab.store.base import StoreUnavailable
from trimtab.store.in_memory import InMemoryStore
from trimtab.store.open import open_store


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store_url(request, tmp_path):
    return _fresh_url(request, tmp_path)


def _fresh_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite://{tmp_path}/store.db"
    server = request.getfixturevalue("shared_redis")
    server.command("FLUSHALL")
    return server.url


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


@pytest.fixture(params=["sqlite", "redis", "memory"])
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
