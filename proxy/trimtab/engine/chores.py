"""Work that no request waits for."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from trimtab.store.base import StoreUnavailable
from trimtab.telemetry.failures import log_failure

MAX_CHORES = 1000
DRAIN_SECONDS = 5


class Chores:
    def __init__(self, on_failure: Callable[[str], None] = lambda stage: None) -> None:
        self._on_failure = on_failure
        self._running: set[asyncio.Task[None]] = set()

    def later(self, stage: str, chore: Coroutine[Any, Any, object]) -> None:
        """Starts a chore in the background. It is dropped, as a failure, when too many have piled up."""
        if len(self._running) >= MAX_CHORES:
            chore.close()
            self._on_failure(stage)
            return
        task = asyncio.create_task(self.run(stage, chore))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def run(self, stage: str, chore: Coroutine[Any, Any, object]) -> None:
        try:
            await chore
        except StoreUnavailable:
            pass  # the store has counted it
        except Exception as error:
            log_failure(stage, error)
            self._on_failure(stage)

    async def finish(self) -> None:
        if self._running:
            await asyncio.wait(self._running, timeout=DRAIN_SECONDS)
