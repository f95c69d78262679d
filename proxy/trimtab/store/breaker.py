"""Gives a store's calls a deadline, and once one has failed, fails the rest at once until a probe succeeds.

The deadline is counted in ticks of the event loop, and only from when a call has its turn. Time that a call spends
behind a burst of others, or that the loop spends on a busy CPU, says nothing about the store.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from copy import copy
from typing import TypeVar

from trimtab.store.base import StoreError, StoreUnavailable

Result = TypeVar("Result")

TICK_SECONDS = 0.05
LATE_TICK_WORTH = 0.1
FIRST_PROBE_SECONDS = 0.1
MAX_PROBE_SECONDS = 1.0

log = logging.getLogger("trimtab.store")


class Outage(Exception):
    """A failure that the next call would meet too, and might wait for. Its text is safe to print."""


class Outdated(Outage):
    """The store holds an older format. The breaker migrates it, and calls fail meanwhile."""

    def __str__(self) -> str:
        return "it is being migrated to the format of this release"


class Refusal(Exception):
    """The store is there and said no at once, as a full one does. Other calls may still work."""


class Breaker:
    def __init__(
        self,
        address: str,
        probe: Callable[[], Awaitable[object]],
        migrate: Callable[[], Awaitable[object]],
        on_error: Callable[[str], None],
        *,
        deadline: float,
        turns: int,
    ) -> None:
        self._address = address
        self._probe = probe
        self._migrate = migrate
        self._probed = asyncio.Event()
        self._on_error = on_error
        self._deadline = deadline
        self._turns = asyncio.Semaphore(turns)
        self._running: dict[asyncio.Timeout, float] = {}
        self._clock = 0.0
        self._ticker: asyncio.TimerHandle | None = None
        self._fault: Outage | StoreError | None = None
        self._prober: asyncio.Task[None] | None = None

    async def run(self, operation: str, call: Callable[[], Awaitable[Result]]) -> Result:
        """Raises StoreUnavailable."""
        try:
            return await self._attempt(call)
        except (Outage, Refusal, StoreError) as fault:
            self._on_error(operation)
            raise self._unavailable(fault) from None

    async def check(self, verify: Callable[[], Awaitable[object]]) -> None:
        """Like `run`, but waits for a migration, however long, and lets a StoreError through."""
        while True:
            try:
                await self._attempt(verify)
                return
            except Outdated:
                self._probed.clear()
                await self._probed.wait()
            except (Outage, Refusal, StoreError) as fault:
                self._on_error("check")
                raise (fault if isinstance(fault, StoreError) else self._unavailable(fault)) from None

    async def close(self) -> None:
        self._fault = Outage("it is closed")
        self._abort_running()
        self._probed.set()
        if self._prober:
            self._prober.cancel()
            await asyncio.wait([self._prober])

    async def _attempt(self, call: Callable[[], Awaitable[Result]]) -> Result:
        try:
            if self._fault is None:
                async with self._turns:
                    if self._fault is None:
                        return await self._within_deadline(call)
        except (Outage, StoreError) as fault:
            self._open(fault)
        assert self._fault is not None
        raise copy(self._fault)  # Raising the same one again would lengthen its traceback at every call.

    def _unavailable(self, fault: Exception) -> StoreUnavailable:
        if isinstance(fault, StoreError):
            return StoreUnavailable(str(fault))
        verdict = "refused" if isinstance(fault, Refusal) else "is unavailable"
        return StoreUnavailable(f"the store at {self._address} {verdict}: {fault}")

    async def _within_deadline(self, call: Callable[[], Awaitable[Result]]) -> Result:
        try:
            async with asyncio.timeout(None) as timeout:
                self._running[timeout] = self._clock
                if self._ticker is None:
                    self._schedule_tick()
                try:
                    return await call()
                finally:
                    self._running.pop(timeout, None)
        except TimeoutError:
            raise Outage(f"no answer in {self._deadline:g} s") from None

    def _schedule_tick(self) -> None:
        loop = asyncio.get_running_loop()
        self._ticker = loop.call_later(TICK_SECONDS, self._tick, loop.time() + 1.5 * TICK_SECONDS)

    def _tick(self, late_after: float) -> None:
        late = asyncio.get_running_loop().time() > late_after
        self._clock += TICK_SECONDS * (LATE_TICK_WORTH if late else 1)
        self._ticker = None
        if self._running and self._clock - next(iter(self._running.values())) > self._deadline:
            self._abort_running()
        if self._running:
            self._schedule_tick()

    def _abort_running(self) -> None:
        while self._running:
            self._running.popitem()[0].reschedule(0)

    def _open(self, fault: Outage | StoreError) -> None:
        if self._fault is None:
            if isinstance(fault, Outdated):
                log.warning("migrating the store at %s: older releases can then no longer use it", self._address)
            else:
                log.warning("the store at %s is unavailable: %s", self._address, fault)
            self._fault = fault
            self._abort_running()
            self._prober = asyncio.create_task(self._recover())

    async def _recover(self) -> None:
        pause = FIRST_PROBE_SECONDS
        while self._fault is not None:
            try:
                if isinstance(self._fault, Outdated):
                    await self._migrate()
                else:
                    await asyncio.sleep(pause)
                    pause = min(pause * 2, MAX_PROBE_SECONDS)
                with suppress(Refusal):
                    await self._within_deadline(self._probe)
                self._fault = None
            except Refusal as refusal:
                self._fault = Outage(f"it could not be migrated: {refusal}")
            except (Outage, StoreError) as fault:
                if isinstance(fault, StoreError) and not isinstance(self._fault, StoreError):
                    log.error("%s", fault)
                self._fault = fault
            self._probed.set()
        log.info("the store at %s is back", self._address)
