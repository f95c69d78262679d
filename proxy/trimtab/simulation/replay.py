"""A proxy with no server around it and no model behind it: the engine that `serve` runs, on a store in memory."""

from collections.abc import Callable
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from trimtab.conversation.model import Message
from trimtab.dialects.base import ChatRequest, Dialect, Round, Usage
from trimtab.engine.backend import Backend, StatedServer
from trimtab.engine.caller import Caller, Route
from trimtab.engine.engine import Engine
from trimtab.engine.plan import Plan
from trimtab.engine.planner import Planner
from trimtab.notes.notebook import Notebook
from trimtab.policy.schema import Policy
from trimtab.policy.teams import DEFAULT, Team
from trimtab.store.in_memory import InMemoryStore
from trimtab.telemetry.record import RequestRecord
from trimtab.upstream.address import NOWHERE
from trimtab.upstream.client import Upstream
from trimtab.upstream.profile import ModelProfile


class Fit(StrEnum):
    FITS = "fits"
    FITTED = "fitted"  # the guard cut it down to the window
    OVERFLOWS = "overflows"  # the proxy refuses it, or the server cuts or refuses it


class Sent(NamedTuple):
    planner: Planner
    plan: Plan
    record: RequestRecord


class Proxy:
    """Starts with an empty store, in front of a server that reports nothing of its cache."""

    def __init__(self, policy_for: Callable[[str], Policy], server: ModelProfile, clock: Callable[[], float]) -> None:
        store = InMemoryStore(clock)
        self._policy_for = policy_for
        self._backend = Backend(Upstream(NOWHERE), StatedServer(server), takes_side_calls=False)
        self._engine = Engine(store, Notebook(store), lambda url: self._backend, clock=clock)

    async def send(self, dialect: Dialect, request: ChatRequest, reply: Message | None, ratio: float = 1) -> Sent:
        """Does what `chat` does for one request, with the recorded reply in place of the upstream's.

        `ratio`: how many tokens the server reports for one of ours.
        """
        policy, record = self._policy_for(request.model), RequestRecord(dialect=dialect.name, team=DEFAULT)
        caller = Caller(Team(DEFAULT, policy), Route(None, dialect.path, dialect.path), "", "", False, (), ())
        planner = Planner(self._engine, caller, dialect, request, policy, record)
        plan = await planner.plan()
        record.planned(plan.figures, plan.rendered)
        if not plan.refusal:
            answer = Round(complete=True, usage=Usage(prompt=round(plan.estimated * ratio)))
            answer = replace(answer, text=reply.text, client_calls=reply.calls) if reply else answer
            planner.answered(plan, answer, hidden=False)
            await planner.finish(plan, answer)
        await self._engine.chores.finish()
        record.closed(200)
        return Sent(planner, plan, record)

    async def close(self) -> None:
        await self._backend.upstream.close()
