"""From a request to the body that goes upstream: rewritten, checked, and verified to fit."""

from dataclasses import dataclass, replace
from functools import partial

from trimtab.conversation.checks import check_promises
from trimtab.conversation.layers import layers_received
from trimtab.conversation.model import Prompt
from trimtab.dialects.base import Overrides
from trimtab.dialects.overflow import Overflow
from trimtab.engine.job import Job, computed
from trimtab.engine.last_request import latest_draft
from trimtab.engine.pinning import HEAVY_SLOTS, Decider, read_stats
from trimtab.engine.window import Sizing
from trimtab.rewrite.agent_stats import resends_history
from trimtab.rewrite.choices import HiddenTurn
from trimtab.rewrite.cost import bills_of
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState

HEAVY_BODY_BYTES = 256 << 10
# The first pass goes by an estimate; the others, by what the upstream counted.
PASSES = 4


@dataclass(frozen=True, slots=True)
class Plan:
    body: bytes
    rendered: bool  # False: these are the client's own bytes
    estimated: int  # by our count
    tokens: int  # by the model's, as well as we know it
    exact: bool
    state: FoldState | None  # None where the original goes on
    layers: dict[str, int]  # of `state`


class Planner:
    """Each method gives the next body to send, or raises the guard's refusal."""

    def __init__(self, job: Job, sizing: Sizing) -> None:
        self._job, self.sizing = job, sizing
        self.settings = Settings(job.policy, sizing.profile.local)
        self.decider: Decider | None = None
        self._heavy = len(job.request.body) > HEAVY_BODY_BYTES
        self._last_round = False

    async def first(self) -> Plan:
        job, plan = self._job, None
        if job.request.editable:
            with job.failing_open("rewrite"):
                # A client could continue from a stored reply that ends in one of our calls. Local servers store none.
                if job.request.may_continue and not self.settings.local:
                    self.settings = replace(self.settings, can_answer=resends_history(await read_stats(job)))
                decider = await Decider.open(job, self.settings, self.sizing.declared_window)
                plan = await self._settled(decider)
                self.decider = decider
        plan = plan or await self._original()
        await self._account_for(plan)
        await self._admit(plan)
        return plan

    async def after_hidden(self, turn: HiddenTurn, last_round: bool) -> Plan:
        assert self.decider
        self._last_round = last_round
        self.decider.hide(turn)
        return await self._again(self.decider)

    async def defer(self, turn: HiddenTurn) -> None:
        """Our calls came beside the client's: the model reads their answers on the next request."""
        assert self.decider
        self.decider.hide(turn)
        limit = self.sizing.limit()
        await self.decider.keep(await self.decider.decide(limit, self.sizing.slack(limit)), {})

    async def tighter(self, sent: Plan, overflow: Overflow) -> Plan | None:
        """After the upstream reported an overflow. None if there is nothing else to send."""
        self.sizing.learn_from_overflow(sent.estimated, overflow)
        plan = await self._again(self.decider) if self.decider else await self._original()
        return None if plan.body == sent.body else plan

    async def _settled(self, decider: Decider) -> Plan:
        for _ in range(2):
            limit = self.sizing.limit()
            await decider.settle(limit, self.sizing.slack(limit))
            plan = await self._fitted(decider)
            assert plan.state
            latest = latest_draft(self._job, self.sizing, plan.state, plan.tokens, plan.layers)
            if not self.sizing.admits(plan.estimated, plan.tokens, plan.exact):
                if not self._job.dry:
                    with self._job.failing_open("pins"):
                        await self._job.runtime.store.write(latest, {})
                break
            if await decider.keep(plan.state, latest):
                break
        return plan

    async def _again(self, decider: Decider) -> Plan:
        plan = await self._fitted(decider)
        assert plan.state
        await self._admit(plan)
        await decider.keep(plan.state, {})
        return plan

    async def _fitted(self, decider: Decider) -> Plan:
        limit = self.sizing.limit()
        for _ in range(PASSES):
            state = await decider.decide(limit, self.sizing.slack(limit))
            plan = await self._written(state.prompt(), state.tokens, state)
            better = self.sizing.better_limit(limit, plan.estimated, plan.tokens, plan.exact, state.report.overflowed)
            if better is None:
                break
            limit = better
        return plan

    async def _original(self) -> Plan:
        request = self._job.request
        estimated = len(request.body) // 4
        with self._job.failing_open("count"):
            estimated = await computed(lambda: request.conversation.tokens, self._heavy)
        return await self._written(Prompt.unchanged(request.conversation), estimated, None)

    async def _written(self, prompt: Prompt, estimated: int, state: FoldState | None) -> Plan:
        request, sizing = self._job.request, self.sizing
        forbid_calls = False
        if self._last_round:
            # Without our tools the model can still call the client's, where a ban on calls would end the agent's run.
            theirs = [offer for offer in prompt.offers if offer.source is not None]
            prompt, forbid_calls = Prompt(prompt.entries, theirs or prompt.offers), not theirs
        heavy = len(prompt.entries) > HEAVY_SLOTS
        changed = state is not None and await computed(lambda: prompt.differs_from(request.conversation), heavy)
        doubtful = sizing.leaves_to_upstream(estimated)

        def write(overrides: Overrides) -> bytes:
            if changed:
                check_promises(request.conversation, prompt)
            as_sent = not changed and overrides == Overrides() and not doubtful
            return request.body if as_sent else request.render(prompt, overrides)

        tokens, exact, written = sizing.expected(estimated), False, None
        while (overrides := await sizing.overrides(estimated, tokens, exact, changed, forbid_calls)) != written:
            body = await computed(lambda: write(overrides), heavy)
            if written is None:
                tokens, exact = await sizing.count(prompt, body, estimated, overrides.num_ctx)
            written = overrides
        layers = await computed(state.layers, heavy) if state else {}
        return Plan(body, body is not request.body, estimated, tokens, exact, state, layers)

    async def _account_for(self, plan: Plan) -> None:
        job, record, state = self._job, self._job.record, plan.state
        record.window, record.sent, record.received = self.sizing.window, plan.tokens, plan.tokens
        record.overflow = "grow" if self.sizing.grew else ""
        record.cost_direct += plan.tokens * self.settings.write_price if state is None else 0
        if state is None or self.decider is None:
            record.cost_sent += record.cost_direct
            record.layers = await self._layers(plan)
            return
        record.received = plan.tokens + round((state.received - state.tokens) * self.sizing.ratio)
        record.layers, record.removed = plan.layers, state.removed
        lost = ["notes"] if self.decider.lost_cache else ["drift"] if self.decider.drifted else []
        record.breaks = lost or state.report.breaks
        record.repeats = state.report.repeats
        if state.report.overflowed or self.decider.fitted_unseen_steps:
            record.overflow = "fit"
        before = None if self.decider.is_new else self.decider.history.settled
        bills = partial(bills_of, before, state, self.settings, bool(lost))
        direct, sent = await computed(bills, len(state.slots) > HEAVY_SLOTS)
        # Each side has its own scale, since a template's fixed text weighs more in the shorter prompt.
        direct, sent = direct * record.received / max(state.received, 1), sent * plan.tokens / max(plan.estimated, 1)
        # Direct, a prompt over the window would be cut or refused: there is no bill to compare, so we claim nothing.
        oversized = record.window is not None and record.received > record.window
        record.cost_direct += sent if oversized else direct
        record.cost_sent += sent
        if job.dry and self.sizing.would_grow(state.tokens):
            record.overflow = record.overflow or "grow"

    async def _admit(self, plan: Plan) -> None:
        if not self.sizing.admits(plan.estimated, plan.tokens, plan.exact):
            self._job.record.overflow = "refuse"
            if not self._job.dry:
                raise self.sizing.refusal(plan.estimated, plan.tokens, await self._layers(plan))

    async def _layers(self, plan: Plan) -> dict[str, int]:
        if plan.state:
            return plan.layers
        with self._job.failing_open("count"):
            return await computed(lambda: layers_received(self._job.request.conversation), self._heavy)
        return {}
