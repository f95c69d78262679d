"""Writes finished requests to the store in batches, off their path, and keeps the ledger within its bounds."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

from msgspec import structs

from trimtab.ledger.entry import kept_decisions, storable
from trimtab.ledger.filing import Filing
from trimtab.ledger.layout import Bounds, Writes, pool_name, pool_of, rows_of, team_of, trial_totals
from trimtab.ledger.prompts import MAX_BODY_BYTES, Masker
from trimtab.ledger.times import now
from trimtab.store.base import StoreUnavailable
from trimtab.store.ledger_rows import LedgerRows, Row
from trimtab.telemetry.failures import log_failure
from trimtab.telemetry.record import RequestRecord

FLUSH_SECONDS = 0.5
CLOSE_SECONDS = 5
# A batch is built on the event loop, and written by one script in Redis, so it is kept small.
BATCH_REQUESTS = 200
BATCH_PROMPT_BYTES = 4 << 20
# What waits out an outage of the store. Beyond it, new requests go unrecorded, or without their prompts.
MAX_WAITING = 10_000
MAX_WAITING_PROMPT_BYTES = 64 << 20
# How long a request that went on to another trimtab waits for that one to write it.
CHAIN_SECONDS = 3 * FLUSH_SECONDS
TRIM_SECONDS = 60
TRIM_AFTER_BYTES = 256 << 10


class _Batch(NamedTuple):
    receipt: str
    team: str
    bounds: Bounds
    writes: Writes


class LedgerWriter:
    def __init__(self, rows: LedgerRows, on_loss: Callable[[], None]) -> None:
        """`on_loss` is called whenever something goes unrecorded."""
        self._rows, self._on_loss = rows, on_loss
        self._masker = Masker()
        self._waiting: deque[tuple[RequestRecord, Filing]] = deque()
        self._chained: deque[tuple[float, RequestRecord, Filing]] = deque()  # each with the time when it is due
        self._unsent: deque[_Batch] = deque()  # one that failed is sent again as it was, so it cannot count twice
        self._prompt_bytes = self._untrimmed_bytes = 0
        self._next_trim = 0.0
        self._flushing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None

    def add(self, record: RequestRecord, filing: Filing) -> None:
        """Never waits, and never fails."""
        if filing.policy.record == "off":
            return
        if len(self._waiting) + len(self._chained) >= MAX_WAITING:
            self._on_loss()
            return
        if (size := filing.prompt_bytes) > min(MAX_BODY_BYTES, MAX_WAITING_PROMPT_BYTES - self._prompt_bytes):
            # Its cuts are still kept, unless a queue has built up, in which their text would pile up uncounted.
            exchange = filing.exchange if len(self._waiting) < BATCH_REQUESTS else None
            filing.exchange, size = exchange and exchange._replace(received=b"", sent=None), 0
            self._on_loss()
        if record.decisions and not filing.exchange:
            record = structs.replace(record, decisions=[decision.without_text() for decision in record.decisions])
        self._prompt_bytes += size
        if record.next_id:
            self._chained.append((time.monotonic() + CHAIN_SECONDS, record, filing))
        else:
            self._waiting.append((record, filing))

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_writing())

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(CLOSE_SECONDS):
                if self._chained:
                    await asyncio.sleep(self._chained[-1][0] - time.monotonic() + 0.01)
                await self.flush()
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def flush(self) -> None:
        """Writes all that was added before the call. While the store is down, it stays for the next one."""
        async with self._flushing:
            try:
                await self._release_chained()
                left = len(self._waiting)
                await self._send()
                while left > 0:
                    taken = self._take()
                    left -= len(taken)
                    slow = any(filing.exchange for _, filing in taken)
                    self._unsent += await asyncio.to_thread(self._batches, taken) if slow else self._batches(taken)
                    await self._send()
            except StoreUnavailable:
                pass  # the store has counted it
            except Exception as error:
                log_failure("ledger", error)
                self._unsent.clear()
                self._on_loss()

    async def trim(self) -> None:
        self._untrimmed_bytes, self._next_trim = 0, time.monotonic() + TRIM_SECONDS
        with suppress(StoreUnavailable):
            while await self._rows.trim(now()):
                await self.flush()  # a long backlog must not hold new requests up

    async def _keep_writing(self) -> None:
        self._next_trim = time.monotonic() + TRIM_SECONDS / 10
        while True:
            await asyncio.sleep(FLUSH_SECONDS)
            await self.flush()
            if self._untrimmed_bytes > TRIM_AFTER_BYTES or time.monotonic() > self._next_trim:
                await self.trim()

    async def _release_chained(self) -> None:
        """A request that the next trimtab has written to this same ledger must not count twice."""
        if not self._chained or self._chained[0][0] > time.monotonic():
            return
        pools = sorted({pool_name("requests", team_of(pool)) for pool in await self._rows.pools()})
        while self._chained and self._chained[0][0] <= time.monotonic():
            _, record, filing = self._chained[0]
            for pool in pools:
                if await self._rows.get(pool, record.next_id, now()):
                    record = structs.replace(record, counted_next=True)
                    break
            self._chained.popleft()
            self._waiting.append((record, filing))

    def _take(self) -> list[tuple[RequestRecord, Filing]]:
        taken: list[tuple[RequestRecord, Filing]] = []
        size = 0
        while self._waiting and len(taken) < BATCH_REQUESTS and size < BATCH_PROMPT_BYTES:
            taken.append(self._waiting.popleft())
            size += taken[-1][1].prompt_bytes
        self._prompt_bytes -= size
        return taken

    def _batches(self, taken: list[tuple[RequestRecord, Filing]]) -> list[_Batch]:
        batches = []
        for team, group in groupby(sorted(taken, key=lambda item: item[0].team), lambda item: item[0].team):
            records, filings = zip(*group, strict=True)
            bounds = Bounds(filings[-1].policy.record_days, filings[-1].policy.record_megabytes)
            entries = [storable(record) for record in records]
            writes = rows_of(team, bounds, entries)
            for entry, record, filing in zip(entries, records, filings, strict=True):
                if not filing.exchange:
                    continue
                try:
                    bodies = self._masker.packed(filing.exchange, kept_decisions(record))
                except Exception as error:
                    log_failure("ledger", error)
                    self._on_loss()
                else:
                    for kind, body in bodies.items():
                        row = Row(entry.id, entry.time, entry.time, body=body)
                        writes.setdefault(pool_of(kind, team, bounds), []).append(row)
            batches.append(_Batch(secrets.token_hex(12), team, bounds, writes))
        return batches

    async def _send(self) -> None:
        while self._unsent:
            receipt, team, bounds, writes = self._unsent[0]
            standing = await self._rows.append(receipt, writes)
            self._unsent.popleft()
            self._untrimmed_bytes += sum(len(row.body) for rows in writes.values() for row in rows)
            if standing:
                totals = trial_totals(team, bounds, writes[pool_of("trials", team, bounds)], standing)
                self._unsent.appendleft(_Batch(f"{receipt}+", team, bounds, totals))
