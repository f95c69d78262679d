"""Under `cache.keep_warm`, renews the long-lived entry of an idle conversation shortly before it would expire.

A renewal is the conversation's last request, cut off after that entry, with no room for a reply. The request and its
key stay in this process's memory, so renewals end with it.
"""

import asyncio
import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING

from trimtab.dialects.base import Dialect, SideCall
from trimtab.dialects.codec import dumps
from trimtab.engine.caller import Caller
from trimtab.engine.offload import computed
from trimtab.engine.renewal import Renewal
from trimtab.ledger.filing import Filing
from trimtab.ledger.labels import new_request_id
from trimtab.policy.times import seconds_in
from trimtab.providers.makers import HOUR
from trimtab.telemetry.record import RequestRecord
from trimtab.upstream.calls import call
from trimtab.upstream.client import UpstreamError
from trimtab.upstream.completion import own_headers

if TYPE_CHECKING:
    from trimtab.server.runtime import Runtime

# The clock is read often and no timer is set, since a machine that has slept must not renew what has expired.
POLL_SECONDS = 1.0
EARLY_SECONDS = 300
CALL_SECONDS = 60.0
# Of the clients' bodies that are held. The conversation that has been idle longest gives way.
MAX_BYTES = 64 << 20


@dataclass(slots=True)
class _Idle:
    renewal: Renewal
    caller: Caller
    dialect: Dialect
    filing: Filing
    used_at: float  # when the request began that last read or wrote the entry


class KeepWarm:
    def __init__(self, runtime: "Runtime") -> None:
        self._runtime = runtime
        self._idle: dict[str, _Idle] = {}  # the longest idle first
        self._bytes = 0
        self._loop: asyncio.Task[None] | None = None

    def add(self, renewal: Renewal, caller: Caller, dialect: Dialect, filing: Filing) -> None:
        """Takes the place of the same conversation's previous request."""
        for key in (renewal.visits.previous_key, renewal.visits.key):
            self._forget(key)
        filing = copy.copy(filing)
        filing.exchange = None
        self._idle[renewal.visits.key] = _Idle(renewal, caller, dialect, filing, renewal.visit.at)
        self._bytes += len(renewal.request.body)
        while self._bytes > MAX_BYTES:
            self._forget(next(iter(self._idle)))
        self._loop = self._loop or asyncio.create_task(self._poll())

    def close(self) -> None:
        if self._loop:
            self._loop.cancel()

    async def renew_due(self) -> None:
        now = self._runtime.engine.clock()
        due = {key: idle for key, idle in self._idle.items() if now >= idle.used_at + HOUR - EARLY_SECONDS}
        await asyncio.gather(
            *(self._runtime.engine.chores.run("keep_warm", self._renew(*each)) for each in due.items())
        )

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await self.renew_due()

    def _forget(self, key: str | None) -> None:
        if idle := self._idle.pop(key or "", None):
            self._bytes -= len(idle.renewal.request.body)

    async def _renew(self, key: str, idle: _Idle) -> None:
        """Anything but a hit is the conversation's last renewal."""
        runtime, renewal, was_hit = self._runtime, idle.renewal, False
        try:
            now = runtime.engine.clock()
            if self._is_wanted(idle, now) and await renewal.visits.is_newest(renewal.visit):
                record = idle.filing.new_record(new_request_id(), idle.dialect.name)
                was_hit = await self._send(idle, record)
                if not record.failed:
                    idle.used_at = now
                    await renewal.visits.renewed(renewal.visit, renewal.entries, now)
        finally:
            if not was_hit and self._idle.get(key) is idle:
                self._forget(key)

    def _is_wanted(self, idle: _Idle, now: float) -> bool:
        """By the policy as it stands now."""
        team = self._runtime.policies.teams.get(idle.caller.team.name)
        policy = team.policy_for(idle.renewal.request.model) if team else None
        if policy is None or policy.mode == "shadow":
            return False
        return now < idle.used_at + HOUR and now - idle.renewal.visit.at <= seconds_in(policy.cache.keep_warm)

    async def _send(self, idle: _Idle, record: RequestRecord) -> bool:
        """Says whether the cache still held the entry."""
        runtime, renewal, dialect = self._runtime, idle.renewal, idle.dialect
        model, status = renewal.request.model, 502
        record.model, record.outcome = model, "kept_warm"
        with runtime.counting():
            runtime.metrics.in_flight(1)
        try:
            target, _ = dialect.side_call(SideCall(model, "", "", 0, target=idle.caller.route.target))
            headers = own_headers(renewal.request.headers(renewal.prompt, idle.caller.headers), dialect)
            upstream = runtime.backend(renewal.upstream).upstream
            status, data = await call(upstream, target, headers, await computed(renewal.body), CALL_SECONDS)
            if status != 200:
                return False
            usage = dialect.read_reply(dumps(data)).usage
            record.side_call(usage.prompt or 0, renewal.charge(usage), usage)
            return (usage.cache_read or 0) > (usage.cache_write or 0)
        except UpstreamError:
            return False
        finally:
            record.closed(status)
            runtime.finished(record, idle.filing)
