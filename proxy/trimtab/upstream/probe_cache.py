"""Remembers what probes found, so that requests seldom wait for one."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import digest_of
from trimtab.upstream.client import Headers, UpstreamError

Value = TypeVar("Value")
Clock = Callable[[], float]

# A failed probe rests for a multiple of the time that it took: a refused connection is retried almost at once,
# and a server that hangs delays few requests.
REST_FACTOR = 20
MIN_REST_SECONDS, MAX_REST_SECONDS = 0.25, 60.0
_ANYONE = b""


class Declined(Exception):
    """The server answered, but not with what we asked for. Another caller's key or options may do better."""

    def __init__(self, status: int) -> None:
        super().__init__(f"status {status}")
        self.status = status


class Failure(NamedTuple):
    status: int | None  # None: the server did not answer


class ProbeCache(Generic[Value]):
    """What is found is shared by all callers; a refusal is held only against the caller who got it."""

    def __init__(
        self,
        seconds: float,
        clock: Clock,
        max_bytes: int = 1 << 20,
        size_of: Callable[[Value], int] = lambda _: 600,
    ) -> None:
        self._seconds, self._clock, self._size_of = seconds, clock, size_of
        self._found: BoundedCache[str, tuple[Value, float]] = BoundedCache(max_bytes)
        self._failed: BoundedCache[tuple[str, bytes], tuple[Failure, float]] = BoundedCache(1 << 20)
        self._running: dict[str, asyncio.Task[Value | Failure]] = {}

    def last(self, key: str) -> Value | None:
        """However old."""
        found = self._found.get(key)
        return found[0] if found else None

    def forget(self, key: str) -> None:
        self._found.discard(key)

    async def get(
        self,
        key: str,
        auth: Headers,
        probe: Callable[[], Awaitable[Value]],
        *,
        options: object = None,
        wait: bool = True,
    ) -> Value | Failure:
        """`probe` may raise `Declined` or `UpstreamError`; the last finding then stands, if there is one.

        Without `wait`, an expired finding is returned while it is checked in the background.
        """
        while True:
            found, now = self._found.get(key), self._clock()
            if found and now < found[1]:
                return found[0]
            caller = digest_of(repr(options), *(value for _, value in auth))
            for failed in (self._failed.get((key, caller)), self._failed.get((key, _ANYONE))):
                if failed and now < failed[1]:
                    return found[0] if found else failed[0]
            ours = key not in self._running
            if ours:
                self._running[key] = asyncio.create_task(self._run(key, caller, probe))
            if found and not wait:
                return found[0]
            # Others may be waiting for the same probe, so it outlives a client that hangs up.
            outcome = await asyncio.shield(self._running[key])
            if not isinstance(outcome, Failure):
                return outcome
            if ours:
                return found[0] if found else outcome

    async def _run(self, key: str, caller: bytes, probe: Callable[[], Awaitable[Value]]) -> Value | Failure:
        started = self._clock()
        try:
            value = await probe()
        except Declined as declined:
            failure = Failure(declined.status)
        except UpstreamError:
            failure, caller = Failure(None), _ANYONE
        else:
            self._found.put(key, (value, self._clock() + self._seconds), len(key) + self._size_of(value))
            return value
        finally:
            del self._running[key]
        now = self._clock()
        rest = min(max(REST_FACTOR * (now - started), MIN_REST_SECONDS), MAX_REST_SECONDS)
        self._failed.put((key, caller), (failure, now + rest), len(key))
        return failure
