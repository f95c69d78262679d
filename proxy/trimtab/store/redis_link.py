"""Connections to one Redis, behind a breaker."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from redis import exceptions
from redis.asyncio import Connection, ConnectionPool
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from trimtab.store import redis_scripts as scripts
from trimtab.store.base import StoreError, verify_format
from trimtab.store.breaker import Breaker, Outage, Refusal

FORMAT_KEY = "trimtab:format"

Word = str | bytes | int


class Link:
    def __init__(self, url: str, on_error: Callable[[str], None], *, deadline: float, connections: int) -> None:
        self.address, self._new_connection = _parse(url)
        # The breaker's turns bound the connections, so a plain list serves, at far less CPU than the client's pool.
        self._idle: list[Connection] = []
        self._verified = False
        self._breaker = Breaker(self.address, self._probe, on_error, deadline=deadline, turns=connections)

    async def check(self) -> None:
        await self._breaker.run("check", self._verify)

    async def close(self) -> None:
        await self._breaker.close()
        await self._drop_idle()

    async def script(self, operation: str, source: str, keys: Sequence[str], *words: Word) -> Any:
        return await self.run(operation, "EVALSHA", _digest(source), len(keys), *keys, *words, source=source)

    async def run(self, operation: str, *command: Word, source: str = "") -> Any:
        async def call() -> Any:
            if not self._verified:
                await self._verify()
            try:
                return await self._send(*command)
            except exceptions.NoScriptError:
                return await self._send("EVAL", source, *command[2:])

        return await self._breaker.run(operation, call)

    async def _verify(self) -> None:
        await self._send("EVAL", scripts.VERIFY, 1, FORMAT_KEY)
        self._verified = True

    async def _probe(self) -> None:
        await self._drop_idle()
        await self._verify()

    async def _drop_idle(self) -> None:
        while self._idle:
            await self._idle.pop().disconnect(nowait=True)

    async def _send(self, *command: Word) -> Any:
        """Redis's own words are never passed on: an error can quote the command, and so a password or a note."""
        connection = self._idle.pop() if self._idle else self._new_connection()
        try:
            if connection.is_connected and await _closed_by_redis(connection):
                await connection.disconnect(nowait=True)
                await self._verify()
            await connection.send_command(*command)
            return await connection.read_response()
        except exceptions.NoScriptError:
            raise
        except exceptions.AuthenticationError:
            raise Outage("the user name or password is missing or wrong") from None
        except exceptions.OutOfMemoryError:
            raise Refusal("it is full (see maxmemory)") from None
        except exceptions.ResponseError as error:
            raise self._explained(error) from None
        except (exceptions.RedisError, OSError) as error:
            cause = error.__context__ or error
            raise Outage(f"cannot connect, or the connection was lost ({type(cause).__name__})") from None
        finally:
            self._idle.append(connection)

    def _explained(self, error: exceptions.ResponseError) -> Exception:
        code, _, detail = str(error).partition(" ")
        if code == scripts.NEWER_FORMAT:
            verify_format(int(detail) if detail.isdecimal() else 0, self.address)
            return StoreError(f"{FORMAT_KEY} at {self.address} is not a format version. Nothing was changed")
        if code == "MISCONF":
            return Refusal("it cannot write to its disk")
        if "DB index" in str(error):
            return StoreError(f"the Redis at {self.address} has no database with that number")
        return Outage(f"it answered with an error ({code if code.isupper() else type(error).__name__})")


async def _closed_by_redis(connection: Connection) -> bool:
    """An idle connection has nothing to read, unless Redis restarted or timed it out."""
    with suppress(exceptions.RedisError, OSError):
        return bool(await connection.can_read())
    return True


def _parse(url: str) -> tuple[str, Callable[[], Connection]]:
    try:
        parts = urlsplit(url)
        # A "/", "?" or "#" in a password moves the rest of it, and the "@", out of the URL's authority.
        if not parts.hostname or url.count("@") != parts.netloc.count("@"):
            raise ValueError
        host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
        pool = ConnectionPool.from_url(url, db=int(parts.path.strip("/") or 0), socket_keepalive=True, protocol=2)
        # The breaker owns the deadline, and a command that is sent twice would count twice.
        pool.connection_kwargs.update(
            socket_timeout=None, socket_connect_timeout=None, retry=Retry(NoBackoff(), 0), decode_responses=False
        )
        new_connection: Callable[[], Connection] = pool.make_connection
        new_connection()  # Opens no socket, and rejects an unknown option.
        return f"{parts.scheme}://{host}:{parts.port or 6379}/{pool.connection_kwargs['db']}", new_connection
    except (ValueError, TypeError, exceptions.RedisError):
        raise StoreError(
            "a Redis URL is redis://[user:password@]host[:port][/database][?options], with the password percent-encoded"
        ) from None


@cache
def _digest(source: str) -> str:
    return hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()
