"""What a running proxy holds: its policies, metrics, store, upstreams and engine."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trimtab.conversation.memos import Caches
from trimtab.dialects.base import ProxyError
from trimtab.engine.backend import Backend
from trimtab.engine.chores import Chores
from trimtab.engine.engine import Engine
from trimtab.engine.gate import Gate, Overloaded
from trimtab.ledger.filing import Filing
from trimtab.ledger.tally import Tally
from trimtab.ledger.writer import LedgerWriter
from trimtab.notes.notebook import Notebook
from trimtab.policy.folder import PolicyFolder
from trimtab.server.admission import Admission, busy
from trimtab.server.config import Config
from trimtab.server.keep_warm import KeepWarm
from trimtab.server.own_role import signer_for
from trimtab.store.base import StoreError, StoreUnavailable
from trimtab.store.ledger_rows import StoreWithLedger
from trimtab.store.open import open_store
from trimtab.telemetry.failures import log_failure
from trimtab.telemetry.foreign_fields import ForeignFields
from trimtab.telemetry.logs import log_request, logger
from trimtab.telemetry.metrics import Metrics
from trimtab.telemetry.record import RequestRecord
from trimtab.telemetry.tracing import Tracing
from trimtab.upstream.client import Upstream, UpstreamError
from trimtab.upstream.models import Models
from trimtab.upstream.signing import Credentials

POLICY_POLL_SECONDS = 0.7
# Expired notes are deleted soon after the start, and then rarely, since that loads every team's notes.
FIRST_EXPIRY_SECONDS, EXPIRY_SECONDS = 5, 600


class Runtime:
    def __init__(self, config: Config, store: StoreWithLedger | None = None) -> None:
        self.config = config
        self.metrics = Metrics(Path(config.metrics_dir) if config.metrics_dir else None)
        self.policies = PolicyFolder(config.policy_folder, {(key,): value for key, value in config.forced_keys})
        self.store = store or open_store(config.store, self._store_failed, serving=config.serving)
        self.engine = Engine(
            self.store, Notebook(self.store), self.backend, Chores(self.failed_open), caches=Caches(config.cache_mib)
        )
        self.ledger = LedgerWriter(self.store.ledger, lambda: self.failed_open("ledger"))
        self.admission = Admission(config, self._gate_changed)
        self.tally: Tally | None = None  # for a process that reports on its own requests
        self.tracing: Tracing | None = None
        self.warned: set[tuple[str, str]] = set()
        self.foreign_fields = ForeignFields()
        self.keep_warm = KeepWarm(self)
        self._credentials = Credentials()
        self._backends: dict[str, Backend] = {}
        self._loops: list[asyncio.Task[None]] = []

    def backend(self, url: str | None) -> Backend:
        url = url or self.config.upstream
        if url not in self._backends:
            signer = signer_for(url, self.config, self._credentials)
            upstream = Upstream(url, self.config.read_timeout, self.config.upstream_proxy, signer)
            self._backends[url] = Backend(upstream, Models(upstream))
        return self._backends[url]

    @contextmanager
    def counting(self) -> Iterator[None]:
        """Metrics never fail a request. Several workers keep theirs in files, and a disk can be full."""
        try:
            yield
        except Exception as error:
            log_failure("metrics", error)
            self.failed_open("metrics")

    def finished(self, record: RequestRecord, filing: Filing) -> None:
        """Hands a closed record to all who read it."""
        with record.failing_open("ledger"):
            filing.label(record)
        with self.counting():
            self.metrics.in_flight(-1)
            self.metrics.observe(record)
            if self.tally:
                self.tally.add(record)
        if self.tracing:
            with record.failing_open("tracing"):
                self.tracing.add(record)
        log_request(record)
        self.ledger.add(record, filing)

    def failed_open(self, stage: str) -> None:
        with suppress(Exception):
            self.metrics.failed_open(stage)

    def error_for(self, failure: BaseException) -> ProxyError:
        """What the client is told. A fault of our own is logged and counted; its text may hold a prompt."""
        match failure:
            case ProxyError():
                return failure
            case Overloaded():
                with self.counting():
                    self.metrics.turned_away(failure.limit)
                return busy(failure)
            case UpstreamError(timed_out=True):
                return ProxyError(504, "upstream_timeout", f"trimtab: {failure.message}.")
            case UpstreamError():
                return ProxyError(502, "upstream_unavailable", f"trimtab: {failure.message}.")
            case asyncio.CancelledError():  # only the end of the drain cancels a request
                return ProxyError(503, "shutting_down", "trimtab stopped before the reply was complete. Send it again.")
        log_failure("request", failure)
        self.failed_open("request")
        return ProxyError(502, "proxy_error", "trimtab could not serve this request. Its log says where.")

    async def start(self) -> None:
        try:
            await self.store.check()
        except (StoreUnavailable, StoreError) as error:
            logger.warning("serving without notes and journals until the store answers: %s", error)
        self.ledger.start()
        self.tracing = Tracing.from_environment()
        self._loops.append(asyncio.create_task(self._delete_expired_notes()))
        if self.config.policies:
            self._loops.append(asyncio.create_task(self._watch_policies()))

    async def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        self.keep_warm.close()
        await self.engine.chores.finish()
        self.admission.close()
        for backend in self._backends.values():
            await backend.upstream.close()
        await self.ledger.close()
        await self.store.close()
        if self.tracing:
            await asyncio.to_thread(self.tracing.close)
        # A worker ends by its signal, which runs no exit handlers.
        for handler in logger.handlers:
            await asyncio.to_thread(handler.flush)

    def _gate_changed(self, gate: Gate) -> None:
        with self.counting():
            self.metrics.admission(gate.name, gate.used / gate.capacity, gate.queued)

    def _store_failed(self, operation: str) -> None:
        with self.counting():
            self.metrics.store_error(operation)

    async def _delete_expired_notes(self) -> None:
        await asyncio.sleep(FIRST_EXPIRY_SECONDS)
        while True:
            for team in self.policies.teams.names:
                await self.engine.chores.run("episodes", self.engine.notebook.delete_expired(team))
            await asyncio.sleep(EXPIRY_SECONDS)

    async def _watch_policies(self) -> None:
        while True:
            await asyncio.sleep(POLICY_POLL_SECONDS)
            await self.engine.chores.run("policies", self._reload_policies())

    async def _reload_policies(self) -> None:
        if await asyncio.to_thread(self.policies.refresh):
            problems = self.policies.problems
            self.metrics.policy_problems(problems)
            for problem in dict.fromkeys(problems.values()):
                logger.error("a policy file is broken; its team keeps its last good policy, if it had one: %s", problem)
            if not problems:
                logger.info("policies reloaded: %s", ", ".join(self.policies.teams.names))
