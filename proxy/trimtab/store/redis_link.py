"""Calls to Redis: behind a breaker, on a store of the right format, and with errors in our own words."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from ssl import SSLCertVerificationError
from typing import Any, NamedTuple

from redis import exceptions

from trimtab.store import redis_keys as keys
from trimtab.store.base import FORMAT_VERSION, StoreError, verify_format
from trimtab.store.breaker import Breaker, Outage, Outdated, Refusal
from trimtab.store.redis_clients import CLIENT_ERRORS, Command, Sender, Word, client_for
from trimtab.store.redis_migration import KEYS_A_STEP, migrate
from trimtab.store.redis_url import RedisUrl

# The format's key is in a slot of its own, so no script can check it. A worker reads it again once this has passed,
# in case Redis was emptied or a newer release migrated it. A later migration must wait this long after it sets the key.
VERIFIED_SECONDS = 1.0
MIGRATION_STEP_SECONDS = 30

# Returns the version, whether a migration is under way, and whether this is a node of a cluster.
_FORMAT = f"""
local format = redis.call('GET', KEYS[1])
if not format then redis.call('SET', KEYS[1], {FORMAT_VERSION}) end
local clustered = tostring(redis.pcall('INFO', 'cluster')):match('cluster_enabled:(1)') or ''
return {{format or '{FORMAT_VERSION}', redis.call('EXISTS', KEYS[2]), clustered}}
"""


class Script(NamedTuple):
    source: str
    keys: Sequence[str]
    words: Sequence[Word] = ()


class Link:
    def __init__(
        self, url: RedisUrl, on_error: Callable[[str], None], *, migrate: bool, deadline: float, connections: int
    ) -> None:
        self._address, self._client, self._migrates = url.address, client_for(url), migrate
        self.has_slots = self._client.has_slots
        self._layout = keys.Layout()
        self._verified_at: float | None = None
        self._breaker = Breaker(url.address, self._probe, self._migrate, on_error, deadline=deadline, turns=connections)

    async def check(self) -> None:
        await self._breaker.check(self._verify)

    async def close(self) -> None:
        await self._breaker.close()
        await self._client.disconnect()

    async def layout(self, operation: str) -> keys.Layout:
        """Where to read notes and the ledger."""
        if not self._migrates:
            await self._breaker.run(operation, self._verify)
        return self._layout

    async def run(self, operation: str, *calls: Script | Command, writes: bool = False) -> list[Any]:
        """In one round trip. Returns the reply to each call."""

        async def call() -> list[Any]:
            lapsed = self._verified_at is None or time.monotonic() - self._verified_at > VERIFIED_SECONDS
            if lapsed or await self._client.must_reconnect():
                await self._verify()
            if writes and isinstance(self._layout, keys.Layout1):
                raise Refusal("it holds an older format, and was opened only to be read")
            return await self._send(calls)

        return await self._breaker.run(operation, call) if calls else []

    async def one(self, operation: str, call: Script | Command, *, writes: bool = False) -> Any:
        return (await self.run(operation, call, writes=writes))[0]

    async def on_primaries(self, operation: str, *command: Word) -> list[Any]:
        return await self._breaker.run(operation, lambda: self._send_to_primaries(*command))

    async def scan(self, operation: str, pattern: str) -> AsyncIterator[list[bytes]]:
        """The keys that match, some at a time, from every primary."""
        for primary in await self._breaker.run(operation, self._primaries):
            cursor = None
            while cursor != b"0":
                step = partial(self._ask, primary, "SCAN", cursor or 0, "MATCH", pattern, "COUNT", KEYS_A_STEP)
                cursor, found = await self._breaker.run(operation, step)
                yield found

    async def _verify(self) -> None:
        started = time.monotonic()
        ((version, migrating, clustered),) = await self._send([Script(_FORMAT, [keys.FORMAT, keys.MIGRATING])])
        if clustered and not self.has_slots:
            raise self._needs_cluster_url()
        if not version.isdigit() or not int(version):
            raise StoreError(f"{keys.FORMAT} at {self._address} is not a format version. Nothing was changed")
        verify_format(int(version), self._address)
        outdated = int(version) < FORMAT_VERSION
        # Even a reader finishes a migration that has begun: the older release has stopped by then.
        if migrating or (outdated and self._migrates):
            raise Outdated
        self._layout, self._verified_at = keys.Layout1() if outdated else keys.Layout(), started

    async def _probe(self) -> None:
        """An outage ends when every primary answers. Or a cluster that lacks one would go in and out of service."""
        await self._client.disconnect()
        await self._send_to_primaries("PING")
        await self._verify()

    async def _migrate(self) -> None:
        async def send(*commands: Command) -> list[Any]:
            try:
                async with asyncio.timeout(MIGRATION_STEP_SECONDS):
                    return await self._send(commands)
            except TimeoutError:
                raise Outage(f"no answer in {MIGRATION_STEP_SECONDS} s") from None

        if self.has_slots:
            raise StoreError(
                f"the cluster at {self._address} holds keys of format 1, which cannot move between slots: "
                "run trimtab once on the single Redis that they came from, and copy them again"
            )
        await migrate(send)

    async def _send(self, calls: Sequence[Script | Command]) -> list[Any]:
        with self._in_our_words():
            replies = await self._client.send([_by_digest(call) for call in calls])
            unknown = {
                place: ("EVAL", call.source, len(call.keys), *call.keys, *call.words)
                for place, call in enumerate(calls)
                if isinstance(call, Script) and isinstance(replies[place], exceptions.NoScriptError)
            }
            if unknown:
                for place, reply in zip(unknown, await self._client.send(list(unknown.values())), strict=True):
                    replies[place] = reply
            return _without_errors(replies)

    async def _send_to_primaries(self, *command: Word) -> list[Any]:
        return [await self._ask(primary, *command) for primary in await self._primaries()]

    async def _primaries(self) -> list[Sender]:
        with self._in_our_words():
            return await self._client.primaries()

    async def _ask(self, primary: Sender, *command: Word) -> Any:
        with self._in_our_words():
            return _without_errors([await primary(*command)])[0]

    @contextmanager
    def _in_our_words(self) -> Iterator[None]:
        """Redis's own words are never passed on: an error can quote the command, and so a password or a note."""
        try:
            yield
        except CLIENT_ERRORS as error:
            raise self._explained(error) from None

    def _needs_cluster_url(self) -> StoreError:
        return StoreError(f"the Redis at {self._address} is a node of a cluster: use redis+cluster://")

    def _explained(self, error: Exception) -> Exception:
        if isinstance(error, exceptions.RedisClusterException) and isinstance(error.__cause__, Exception):
            return self._explained(error.__cause__)
        said, cause = str(error), _root_cause(error)
        code = said.partition(" ")[0]
        if isinstance(error, exceptions.AuthenticationError):
            return Outage("the user name or password is missing or wrong")
        if isinstance(error, exceptions.OutOfMemoryError) or "-OOM " in said:  # as Redis 6 says it in a script
            return Refusal("it is full (see maxmemory)")
        if code == "MISCONF":
            return Refusal("it cannot write to its disk")
        if code == "NOREPLICAS":
            return Refusal("too few of its replicas are in step (see min-replicas-to-write)")
        if code == "WRONGTYPE":
            return Refusal("one of its keys holds another program's data: `trimtab doctor` says what to do")
        if "DB index" in said:
            return StoreError(f"the Redis at {self._address} has no database with that number")
        if not self.has_slots and isinstance(error, exceptions.AskError | exceptions.ClusterError):
            return self._needs_cluster_url()
        if said.startswith("unknown command") and "EVAL" in said[:26]:
            return StoreError(
                f"the Redis at {self._address} runs no scripts. If it is a sentinel, use redis+sentinel://"
            )
        if "cluster mode is not enabled" in said.lower() or "cluster support disabled" in said:
            return StoreError(f"the Redis at {self._address} is not a cluster: use redis://")
        if isinstance(error, exceptions.ClusterError | exceptions.RedisClusterException):
            return Outage(f"some of the cluster's slots have no primary now ({type(error).__name__})")
        if isinstance(error, exceptions.ResponseError):
            return Outage(f"it answered with an error ({code if code.isupper() else type(error).__name__})")
        if isinstance(cause, SSLCertVerificationError):
            return Outage(f"its certificate is not trusted ({cause.verify_message}): see ssl_ca_certs")
        return Outage(f"cannot connect, or the connection was lost ({type(cause).__name__})")


def _root_cause(error: BaseException) -> BaseException:
    """The system's own error, where redis-py wrapped one."""
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    return error


def _by_digest(call: Script | Command) -> Command:
    if isinstance(call, Script):
        return ("EVALSHA", _digest(call.source), len(call.keys), *call.keys, *call.words)
    return call


def _without_errors(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


@cache
def _digest(source: str) -> str:
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
