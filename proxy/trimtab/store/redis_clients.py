"""Sends commands to one Redis, to the primary that Sentinel names, or to the nodes of a cluster.

Nothing here sends a command twice, since a count would then be added twice, or has a timeout: the breaker owns that.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

from redis import exceptions
from redis.asyncio import Connection, ConnectionPool, SSLConnection
from redis.asyncio.cluster import ClusterNode, RedisCluster
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import MasterNotFoundError, Sentinel, SentinelConnectionPool
from redis.backoff import NoBackoff

from trimtab.store.breaker import Outage
from trimtab.store.redis_url import Node, RedisUrl, malformed

Word = str | bytes | int
Command = Sequence[Word]
Sender = Callable[..., Awaitable[Any]]
Peer = TypeVar("Peer")
Answer = TypeVar("Answer")

CLIENT_ERRORS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
# How long one sentinel or cluster node is waited for before the next is asked as well.
HEAD_START_SECONDS = 0.1
# After a planned failover the old primary takes writes for some seconds more, and they are lost.
ASK_SENTINELS_SECONDS = 1.0


class Client(Protocol):
    has_slots: bool  # whether the keys of a command must share a hash slot

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        """In one round trip to each node. An error that Redis answers is returned in its command's place."""

    async def primaries(self) -> list[Sender]:
        """For each, a way to send it one command that has no key."""

    async def must_reconnect(self) -> bool:
        """Whether the next call must connect again, since Redis restarted or another is now the primary."""

    async def disconnect(self) -> None:
        """The next call connects again, and finds out anew which nodes are primaries."""


def client_for(url: RedisUrl) -> Client:
    """Opens no socket."""
    options: dict[str, Any] = {"socket_keepalive": True, "protocol": 2} | url.options
    options |= {"socket_timeout": None, "socket_connect_timeout": None, "decode_responses": False}
    options["retry"] = Retry(NoBackoff(), 0)
    try:
        if url.topology == "sentinel":
            return _BehindSentinel(url, options)
        kind = SSLConnection if url.tls else Connection
        kind(**options)  # Rejects an unknown option, and one for TLS without TLS.
        if url.topology == "cluster":
            return _Cluster(url, options)
        options["host"], options["port"] = url.nodes[0]
        return _OnePrimary(ConnectionPool(connection_class=kind, **options))
    except (ValueError, TypeError, *CLIENT_ERRORS) as error:
        raise malformed(url.topology, _bad_option(url, error)) from None


def _bad_option(url: RedisUrl, error: Exception) -> str:
    """Names the option, and never its value."""
    name = next((name for name in url.options if f"argument '{name}'" in str(error)), None)
    if name is None:
        return "has an option whose value redis-py refuses"
    if name.startswith("ssl_") and not url.tls:
        return f"has the option {name[:40]!r}, which needs `rediss` in place of `redis`"
    return f"has the unknown option {name[:40]!r}"


class _OnePrimary:
    """The breaker's turns bound the connections, so a plain list serves, at far less CPU than the pool's own."""

    has_slots = False

    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._idle: list[Connection] = [self._new_connection()]

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        connection = self._idle.pop() if self._idle else self._new_connection()
        try:
            if await self._is_stale(connection):
                await connection.disconnect(nowait=True)
            if not connection.is_connected:
                await connection.connect()  # type: ignore[no-untyped-call]
            await connection.send_packed_command(connection.pack_commands(commands))
            return [await _reply(connection) for _ in commands]
        except BaseException:
            await connection.disconnect(nowait=True)  # Replies may still be on their way.
            raise
        finally:
            self._idle.append(connection)

    async def primaries(self) -> list[Sender]:
        async def send_one(*command: Word) -> Any:
            return (await self.send([command]))[0]

        return [send_one]

    async def must_reconnect(self) -> bool:
        return bool(self._idle) and await self._is_stale(self._idle[-1])

    async def disconnect(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def _is_stale(self, connection: Connection) -> bool:
        """An idle connection has nothing to read, unless Redis restarted or timed it out."""
        with suppress(*CLIENT_ERRORS):
            return connection.is_connected and bool(await connection.can_read())
        return True

    def _new_connection(self) -> Connection:
        connection: Connection = self._pool.make_connection()  # type: ignore[no-untyped-call]
        return connection


async def _reply(connection: Connection) -> Any:
    try:
        return await connection.read_response()
    except exceptions.ResponseError as error:
        return error


class _BehindSentinel(_OnePrimary):
    def __init__(self, url: RedisUrl, options: dict[str, Any]) -> None:
        # Sentinels may have a login of their own, that of Redis, or none.
        own = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        shared = {name: options.get(name) for name in own}
        logins = [own] if own["password"] else [shared, dict.fromkeys(own)] if shared["password"] else [shared]
        asking = options | {"db": 0, "ssl": url.tls}
        self._sentinels = [Sentinel([node], sentinel_kwargs=asking | login) for node in url.nodes for login in logins]
        self._service = url.service
        self._primary: Node | None = None
        self._asked_at = time.monotonic()
        self._asking: asyncio.Task[None] | None = None
        super().__init__(SentinelConnectionPool(url.service, self, ssl=url.tls, **options))  # type: ignore[no-untyped-call]

    async def discover_master(self, service: str) -> Node:
        """The pool calls this to connect. redis-py's own asks in turn, and a frozen sentinel uses up the deadline."""
        self._asked_at = time.monotonic()
        try:
            primary: Node = await _first_answer(self._sentinels, lambda sentinel: sentinel.discover_master(service))
        except MasterNotFoundError:
            raise Outage(
                "no sentinel names a live primary for the service. Unless a failover is under way, check its name, "
                "and the sentinels' addresses, password and TLS"
            ) from None
        self._primary = primary
        return primary

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        """No call waits for the sentinels while it has a connection, so it goes on if they are all down."""
        if time.monotonic() - self._asked_at > ASK_SENTINELS_SECONDS and (not self._asking or self._asking.done()):
            self._asking = asyncio.create_task(self._ask_again())
        return await super().send(commands)

    async def disconnect(self) -> None:
        if self._asking:
            self._asking.cancel()
        await super().disconnect()
        for sentinel in self._sentinels.copy():
            with suppress(*CLIENT_ERRORS):
                await sentinel.aclose()

    async def _ask_again(self) -> None:
        with suppress(Outage, *CLIENT_ERRORS):
            async with asyncio.timeout(ASK_SENTINELS_SECONDS):
                await self.discover_master(self._service)

    async def _is_stale(self, connection: Connection) -> bool:
        is_demoted = connection.is_connected and (connection.host, connection.port) != self._primary
        return is_demoted or await super()._is_stale(connection)


class _Cluster:
    has_slots = True

    def __init__(self, url: RedisUrl, options: dict[str, Any]) -> None:
        self._options: dict[str, Any] = options | {"ssl": url.tls}
        self._named = url.nodes
        self._known = url.nodes.copy()
        self._client: RedisCluster | None = None
        self._connecting = asyncio.Lock()
        self._new_client(url.nodes[0])  # Rejects an option that only a single Redis takes.

    async def send(self, commands: Sequence[Command]) -> list[Any]:
        pipeline = (await self._connected()).pipeline()
        for command in commands:
            pipeline.execute_command(*command)
        return await pipeline.execute(raise_on_error=False)

    async def primaries(self) -> list[Sender]:
        return [node.execute_command for node in (await self._connected()).get_primaries()]

    async def must_reconnect(self) -> bool:
        return False  # The client library reconnects by itself, and does not tell.

    async def disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(*CLIENT_ERRORS):
                await client.aclose()

    async def _connected(self) -> RedisCluster:
        if self._client is None:
            async with self._connecting:
                if self._client is None:
                    self._client = await _first_answer(self._known, self._join, RedisCluster.aclose)
                    # The nodes that the URL names may all be gone by the next failover.
                    found = [(node.host, int(node.port)) for node in self._client.get_nodes()]
                    self._known = list(dict.fromkeys([self._known[0], *self._named, *found]))
        return self._client

    async def _join(self, node: Node) -> RedisCluster:
        client = await self._new_client(node).initialize()
        client.response_callbacks.clear()  # Replies stay as Redis sent them, as they do on a plain connection.
        return client

    def _new_client(self, node: Node) -> RedisCluster:
        return RedisCluster(startup_nodes=[ClusterNode(*node)], **self._options)


async def _first_answer(
    peers: list[Peer],
    ask: Callable[[Peer], Awaitable[Answer]],
    discard: Callable[[Answer], Awaitable[object]] | None = None,
) -> Answer:
    """Asks one more peer whenever one fails or is slow, and moves the one that answers to the front of `peers`."""
    waiting, asked = peers.copy(), dict[asyncio.Future[Answer], Peer]()
    failures: list[BaseException] = []
    try:
        while waiting or asked:
            if waiting:
                asked[asyncio.ensure_future(ask(waiting[0]))] = waiting[0]
                del waiting[0]
            patience = HEAD_START_SECONDS if waiting else None
            done, _ = await asyncio.wait(asked, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                peer = asked.pop(task)
                if not (failure := task.exception()):
                    peers.insert(0, peers.pop(peers.index(peer)))
                    return task.result()
                failures.append(failure)
        # A peer that answered with a refusal says more than one that is down.
        raise next(
            (one for one in failures if type(one.__cause__ or one) is not exceptions.ConnectionError), failures[0]
        )
    finally:
        for task in asked:
            if not task.cancel() and not task.exception() and discard:
                await discard(task.result())
