"""Decides each body that goes upstream for one request: rewritten, checked, and verified to fit."""

from dataclasses import replace
from functools import partial

from trimtab.conversation.layers import layers_received
from trimtab.conversation.model import Prompt
from trimtab.dialects.base import ChatRequest, Dialect, Overrides, Rejection, Round
from trimtab.dialects.overflow import read_overflow
from trimtab.engine.caller import Caller
from trimtab.engine.context_calls import ContextCalls
from trimtab.engine.engine import Engine
from trimtab.engine.last_request import latest_draft
from trimtab.engine.learning import Learning
from trimtab.engine.notes import Notes
from trimtab.engine.offload import HEAVY_BODY_BYTES, computed
from trimtab.engine.pinning import HEAVY_SLOTS, Pinning
from trimtab.engine.plan import Plan, Written, write
from trimtab.engine.seed import seeds_of
from trimtab.engine.side_calls import SideCalls
from trimtab.engine.window import Window
from trimtab.memory.notes import Scope
from trimtab.policy.schema import Policy
from trimtab.rewrite.agent_stats import resends_history
from trimtab.rewrite.context_tools.definitions import own_names
from trimtab.rewrite.cost import bill, bills_of
from trimtab.rewrite.history import History
from trimtab.rewrite.settings import Settings
from trimtab.telemetry.record import Figures, GuardAction, RequestRecord

HEAVY_HASHING_BYTES = 1 << 20
# The first pass goes by an estimate; the others, by what the upstream counted.
PASSES = 4


class Planner:
    def __init__(
        self,
        engine: Engine,
        caller: Caller,
        dialect: Dialect,
        request: ChatRequest,
        policy: Policy,
        record: RequestRecord,
    ) -> None:
        self._engine, self._caller, self._dialect = engine, caller, dialect
        self._request, self._policy, self._record = request, policy, record
        self._owner = Scope(caller.team.name, caller.user or request.user, caller.conversation)
        self._window = Window(engine, caller, dialect, request, policy, record)
        self._notes = Notes(engine.notebook, self._owner, policy, record)
        self._learning = Learning(engine, caller.team.name, self._notes, policy.notes, record)
        self._side_calls = SideCalls(engine, caller, dialect, request, policy, record)
        self._settings = Settings(policy)
        self._pinning: Pinning | None = None  # None where the original goes on
        self._heavy = len(request.body) > HEAVY_BODY_BYTES
        self._last_round = self._tightened = False

    async def plan(self) -> Plan:
        """The first body to send. If the rewrite fails, that is the original."""
        self._settings = Settings(self._policy, (await self._window.open()).sizing.profile.local)
        written = None
        if self._request.editable:
            with self._record.failing_open("rewrite"):
                pinning = await self._open_history()
                written, self._pinning = await self._settled(pinning), pinning
        return await self._planned(written or await self._original())

    async def retry(self, plan: Plan, rejection: Rejection) -> Plan | None:
        """A body that the upstream may take after it rejected `plan`; None if its error should go to the client."""
        guard, sizing = self._policy.guard, self._window.sizing
        overflow = None if guard.window == "off" else read_overflow(rejection.status, rejection.body)
        if overflow is None:
            return None
        if not self._tightened and guard.on_overflow != "refuse":
            self._tightened = True
            with self._record.failing_open("rewrite"):
                self._window.learn_from_overflow(plan.estimated, overflow)
                tighter = await self._planned(await self._again(), cached=0)
                if tighter.refusal or tighter.body != plan.body:
                    return tighter
        self._record.refused()
        if sizing.profile.truncates and sizing.window:
            # Ollama's own words name no figure, and clients do not know them for an overflow.
            tokens = max(plan.figures.sent, sizing.window + 1)
            return replace(plan, refusal=sizing.refusal(plan.estimated, tokens, plan.figures.layers))
        return None

    def answered(self, plan: Plan, reply: Round) -> None:
        with self._record.failing_open("learning"):
            self._window.learn_from_usage(plan.estimated, reply.usage, plan.rendered)

    async def with_answers(self, plan: Plan, reply: Round, last_round: bool) -> Plan:
        """The next body, after a reply that called only our tools."""
        self._last_round = last_round
        await self._hide(reply)
        return await self._planned(await self._again(), cached=plan.figures.sent)

    async def finish(self, plan: Plan, reply: Round) -> None:
        """Learns from the last reply. Our calls beside the client's are answered on the next request."""
        if not (reply.complete and self._pinning and plan.state):
            return
        with self._record.failing_open("learning"):
            self._learning.learn(self._pinning.history, plan.state, reply)
        if reply.own_calls and reply.client_calls:
            with self._record.failing_open("own_tools"):
                await self._hide(reply)
                limit = self._window.sizing.limit()
                await self._pinning.keep(await self._pinning.decide(limit, self._window.sizing.slack(limit)), {})

    async def _open_history(self) -> Pinning:
        request, owner, conversation = self._request, self._owner, self._request.conversation
        # A client could continue from a stored reply that ends in one of our calls. Local servers store none.
        if request.may_continue and not self._settings.local:
            stats = await self._learning.stats(conversation)
            self._settings = replace(self._settings, can_answer=resends_history(stats))
        settings, window = self._settings, self._window.sizing.declared_window
        labels = (owner.team, owner.user, owner.conversation, request.model, self._dialect.name)
        terms = repr((window, settings.local, settings.can_answer, conversation.choices, self._record.shadow))

        def opened() -> Pinning:
            seeds = seeds_of(labels, terms, self._policy, conversation.toolset.digest)
            history = History(conversation, settings, seeds.current, self._engine.checkpoints)
            return Pinning(
                history, seeds, self._engine.store, self._notes, self._learning, self._side_calls, self._record
            )

        return await computed(
            opened, len(conversation.messages) > HEAVY_SLOTS or len(request.body) > HEAVY_HASHING_BYTES
        )

    async def _hide(self, reply: Round) -> None:
        assert self._pinning
        calls = ContextCalls(self._pinning.history, self._notes, self._side_calls, self._record)
        self._pinning.hide(await calls.hidden_turn(reply, self._window.sizing.limit()))

    async def _settled(self, pinning: Pinning) -> Written:
        """Folds the whole history and stores its choices; again if another request had settled a step otherwise."""
        sizing, has_tools = self._window.sizing, bool(self._request.conversation.toolset.tools)
        for _ in range(2):
            limit = sizing.limit()
            await pinning.settle(limit, sizing.slack(limit))
            written = await self._fitted(pinning)
            assert written.state
            most = min(filter(None, (sizing.window, self._policy.budget.max_tokens)), default=None)
            latest = latest_draft(self._caller, has_tools, most, written.state, written.tokens, written.layers)
            if not self._admits(written):
                with self._record.failing_open("pins"):
                    await self._engine.store.write(latest, {})
                break
            if await pinning.keep(written.state, latest):
                break
        return written

    async def _again(self) -> Written:
        if self._pinning is None:
            return await self._original()
        written = await self._fitted(self._pinning)
        if written.state and self._admits(written):
            await self._pinning.keep(written.state, {})
        return written

    async def _fitted(self, pinning: Pinning) -> Written:
        """Folds the newest step, under a better limit each time that the upstream's count gives one."""
        sizing = self._window.sizing
        limit = sizing.limit()
        for _ in range(PASSES):
            state = await pinning.decide(limit, sizing.slack(limit))
            prompt, forbid_calls = state.prompt(), False
            if self._last_round:
                # Without our tools the model can still call the client's, where a ban on calls would end the run.
                theirs = [offer for offer in prompt.offers if offer.source is not None]
                prompt, forbid_calls = Prompt(prompt.entries, theirs or prompt.offers), not theirs
            body, tokens, exact = await write(
                self._request, prompt, state.tokens, self._window, Overrides(final_round=forbid_calls)
            )
            if (limit := sizing.better_limit(limit, state.tokens, tokens, exact, state.report.overflowed)) is None:
                break
        layers = await computed(state.layers, len(state.slots) > HEAVY_SLOTS)
        return Written(body, state.tokens, tokens, exact, state, layers)

    async def _original(self) -> Written:
        request, conversation = self._request, self._request.conversation
        estimated, layers = len(request.body) // 4, dict[str, int]()
        with self._record.failing_open("count"):
            estimated, layers = await computed(
                lambda: (conversation.tokens, layers_received(conversation)), self._heavy
            )
        body, tokens, exact = await write(request, Prompt.unchanged(conversation), estimated, self._window, Overrides())
        return Written(body, estimated, tokens, exact, None, layers)

    def _admits(self, written: Written) -> bool:
        return self._window.sizing.admits(written.estimated, written.tokens, written.exact)

    async def _planned(self, written: Written, cached: int | None = None) -> Plan:
        """`cached`: for a later body of the same request, the tokens of the one before that the upstream holds."""
        sizing, state, fits = self._window.sizing, written.state, self._admits(written)
        figures = await self._figures(written, cached)
        return Plan(
            written.body,
            written.body is not self._request.body,
            written.estimated,
            state,
            figures if fits else replace(figures, overflow="refuse"),
            None if fits else sizing.refusal(written.estimated, written.tokens, written.layers),
            own_names(self._request.conversation, self._settings) if state and state.own else frozenset(),
            self._settings.local,
        )

    async def _figures(self, written: Written, cached: int | None) -> Figures:
        sizing, state, pinning, tokens = self._window.sizing, written.state, self._pinning, written.tokens
        overflow: GuardAction = "grow" if self._window.grew else ""
        if state is None or pinning is None:
            cost = tokens * self._settings.write_price
            return Figures(tokens, tokens, sizing.window, written.layers, overflow, cost_direct=cost, cost_sent=cost)
        received, breaks = tokens + round((state.received - state.tokens) * sizing.ratio), state.report.breaks
        if cached is not None:
            direct, sent = 0.0, bill(tokens, 0 if breaks else cached, self._settings)
        else:
            lost = ["notes"] if pinning.lost_cache else ["drift"] if pinning.drifted else []
            before, breaks = None if pinning.is_new else pinning.history.settled, lost or breaks
            bills = partial(bills_of, before, state, self._settings, bool(lost))
            direct, sent = await computed(bills, len(state.slots) > HEAVY_SLOTS)
            direct, sent = direct * received / max(state.received, 1), sent * tokens / max(written.estimated, 1)
            direct = sent if sizing.window is not None and received > sizing.window else direct
        overflow = "fit" if state.report.overflowed or pinning.fitted_unseen_steps else overflow
        return Figures(
            received,
            tokens,
            sizing.window,
            written.layers,
            overflow,
            state.removed,
            breaks,
            state.report.repeats,
            direct,
            sent,
        )


class ShadowPlanner(Planner):
    """Plans as a dry run for the figures' sake, and sends the client's own bytes."""

    async def plan(self) -> Plan:
        plan = await super().plan()
        estimated = plan.state.received if plan.state else plan.estimated
        return replace(plan, body=self._request.body, rendered=False, estimated=estimated, refusal=None)

    async def retry(self, plan: Plan, rejection: Rejection) -> Plan | None:
        return None

    async def finish(self, plan: Plan, reply: Round) -> None:
        pass


def planner_for(
    engine: Engine, caller: Caller, dialect: Dialect, request: ChatRequest, policy: Policy, record: RequestRecord
) -> Planner:
    if caller.is_shadowed(policy):
        return ShadowPlanner(engine.dry(keep_checkpoints=True), caller, dialect, request, policy, record)
    return Planner(engine, caller, dialect, request, policy, record)
