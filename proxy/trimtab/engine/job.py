"""One chat request, with all that its stages share."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from trimtab.conversation.pacing import paced
from trimtab.dialects.base import ChatRequest, Dialect, Usage
from trimtab.memory.notes import Scope
from trimtab.memory.stores.base import StoreUnavailable
from trimtab.policy.schema import Policy
from trimtab.server.caller import Caller
from trimtab.server.runtime import Backend, Runtime
from trimtab.telemetry.logs import log_failure
from trimtab.telemetry.record import RequestRecord

Result = TypeVar("Result")


@dataclass(slots=True)
class Job:
    runtime: Runtime
    caller: Caller
    dialect: Dialect
    request: ChatRequest
    policy: Policy
    record: RequestRecord
    dry: bool = False  # shadow and inspect: nothing is stored, and the model is asked nothing

    @property
    def backend(self) -> Backend:
        return self.runtime.backend(self.policy.upstream)

    @property
    def user(self) -> str:
        return self.caller.user or self.request.user

    def reading_scope(self, lineage: list[str]) -> Scope:
        return Scope(self.caller.team.name, self.user, self.caller.conversation, frozenset(lineage))

    def writing_scope(self, history_id: str) -> Scope:
        """Where a note by the proxy or the model goes. Without a label, only histories that extend this one see it."""
        team, share = self.caller.team.name, self.policy.notes.share
        if share == "team":
            return Scope(team)
        if share == "user" and self.user:
            return Scope(team, self.user)
        return Scope(team, self.user, self.caller.conversation or history_id)

    def failed(self, stage: str, error: Exception) -> None:
        if stage not in self.record.failed_stages:
            self.record.failed_stages.append(stage)
            # The store says once that it is down; a line for each request would drown that.
            if not isinstance(error, StoreUnavailable):
                log_failure(stage, error)

    @contextmanager
    def failing_open(self, stage: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.failed("store" if isinstance(error, StoreUnavailable) else stage, error)

    def charge_side_call(self, estimated: int, usage: Usage) -> None:
        tokens = usage.prompt or estimated
        self.record.extra += tokens
        self.record.cost_sent += tokens * self.policy.cache.write_price + (usage.completion or 0)
        self.record.usages.append(usage)


async def computed(work: Callable[[], Result], heavy: bool) -> Result:
    """Small work is cheaper on the event loop than the hop to a thread; large work would stall every other stream."""
    return await asyncio.to_thread(paced, work) if heavy else work()
