"""What all requests of one proxy share. Nothing here is global, so two proxies can live in one process."""

import asyncio
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trimtab.conversation.cache import BoundedCache
from trimtab.engine.calibration import Calibration
from trimtab.memory.notebook import Notebook
from trimtab.memory.stores.base import Store, StoreError, StoreUnavailable
from trimtab.memory.stores.open import open_store
from trimtab.policy.folder import PolicyFolder
from trimtab.rewrite.history import Checkpoints
from trimtab.server.config import Config
from trimtab.telemetry.logs import log_failure, logger
from trimtab.telemetry.metrics import Metrics
from trimtab.upstream.client import Upstream
from trimtab.upstream.models import ModelServer

CHECKPOINT_BYTES = 96 << 20
POLICY_POLL_SECONDS = 0.7
MAX_CHORES = 1000
CHORE_DRAIN_SECONDS = 5


@dataclass(slots=True)
class Backend:
    """One upstream, and what we have learned of it."""

    upstream: Upstream
    server: ModelServer
    calibration: Calibration = field(default_factory=Calibration)
    # By team and model, the window that an overflow error gave away and until when; by model, the one we grew it to.
    told_windows: BoundedCache[tuple[str, str], tuple[int, float]] = field(
        default_factory=lambda: BoundedCache(1 << 20)
    )
    grown_windows: BoundedCache[str, int] = field(default_factory=lambda: BoundedCache(1 << 20))


class Runtime:
    def __init__(self, config: Config, store: Store | None = None) -> None:
        self.config = config
        self.metrics = Metrics(Path(config.metrics_dir) if config.metrics_dir else None)
        self.policies = PolicyFolder(config.policy_folder)
        self.store = store or open_store(config.store, self._store_failed)
        self.notebook = Notebook(self.store)
        self.checkpoints: Checkpoints = BoundedCache(CHECKPOINT_BYTES)
        self.warned: set[tuple[str, str]] = set()
        self._backends: dict[str, Backend] = {}
        self._chores: set[asyncio.Task[None]] = set()
        self._watcher: asyncio.Task[None] | None = None

    def backend(self, url: str | None) -> Backend:
        url = url or self.config.upstream
        if url not in self._backends:
            upstream = Upstream(url, self.config.read_timeout)
            self._backends[url] = Backend(upstream, ModelServer(upstream))
        return self._backends[url]

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Metrics never fail a request. Several workers keep theirs in files, and a disk can be full."""
        try:
            yield
        except Exception as error:
            log_failure("metrics", error)
            self.failed_open("metrics")

    def failed_open(self, stage: str) -> None:
        with suppress(Exception):
            self.metrics.failed_open(stage)

    async def start(self) -> None:
        try:
            await self.store.check()
        except (StoreUnavailable, StoreError) as error:
            logger.warning("serving without notes and pins until the store answers: %s", error)
        if self.config.policies:
            self._watcher = asyncio.create_task(self._watch_policies())

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
        await self.finish_chores()
        for backend in self._backends.values():
            await backend.upstream.close()
        await self.store.close()
        # A worker ends by its signal, which runs no exit handlers.
        for handler in logger.handlers:
            await asyncio.to_thread(handler.flush)

    async def finish_chores(self) -> None:
        if self._chores:
            await asyncio.wait(self._chores, timeout=CHORE_DRAIN_SECONDS)

    def later(self, stage: str, chore: Coroutine[Any, Any, None]) -> None:
        """Runs work that no request waits for. It is dropped when too much has piled up."""
        if len(self._chores) >= MAX_CHORES:
            chore.close()
            self.failed_open(stage)
            return
        task = asyncio.create_task(self._run_chore(stage, chore))
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def _run_chore(self, stage: str, chore: Coroutine[Any, Any, None]) -> None:
        try:
            await chore
        except StoreUnavailable:
            pass  # the store has counted it
        except Exception as error:
            log_failure(stage, error)
            self.failed_open(stage)

    def _store_failed(self, operation: str) -> None:
        with self.counting():
            self.metrics.store_error(operation)

    async def _watch_policies(self) -> None:
        while True:
            await asyncio.sleep(POLICY_POLL_SECONDS)
            await self._run_chore("policies", self._reload_policies())

    async def _reload_policies(self) -> None:
        if await asyncio.to_thread(self.policies.refresh):
            problems = self.policies.problems
            self.metrics.policy_problems(problems)
            for problem in dict.fromkeys(problems.values()):
                logger.error("a policy file is broken; its team keeps its last good policy, if it had one: %s", problem)
            if not problems:
                logger.info("policies reloaded: %s", ", ".join(self.policies.teams.names))
