"""Decides each body that goes upstream for one request: the first, a retry, or the next round after our own tools."""

from dataclasses import replace

from msgspec import structs

from trimtab.conversation.compaction import announces_compaction
from trimtab.dialects.base import ChatRequest, Dialect, Overrides, Rejection, Round, Usage
from trimtab.dialects.overflow import Overflow, read_overflow
from trimtab.engine.billing import Meter
from trimtab.engine.caller import Caller
from trimtab.engine.context_calls import ContextCalls
from trimtab.engine.engine import Engine
from trimtab.engine.figures import figures_of
from trimtab.engine.last_request import latest_draft
from trimtab.engine.learning import Learning
from trimtab.engine.notes import Notes
from trimtab.engine.objections import Objection, changes_in, heeding, objection_in, unchanging, uncut
from trimtab.engine.offload import computed
from trimtab.engine.pinning import Pinning
from trimtab.engine.plan import Plan
from trimtab.engine.prices import Tariff, tariff_of
from trimtab.engine.receipts import Receipt
from trimtab.engine.rewriter import Written, original, rewritten
from trimtab.engine.seed import seeds_of
from trimtab.engine.side_calls import SideCalls
from trimtab.engine.visits import Visits
from trimtab.engine.window import Window
from trimtab.notes.notes import Scope
from trimtab.policy.schema import Policy
from trimtab.providers.bill import Forecast
from trimtab.providers.models import describe
from trimtab.providers.provider import Provider
from trimtab.rewrite.agent_stats import resends_history
from trimtab.rewrite.breakpoints import long_end
from trimtab.rewrite.context_tools.definitions import own_names
from trimtab.rewrite.history import History
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.visits import unknown_visit
from trimtab.telemetry.record import Charge, RequestRecord

# A forecast that was off by less than this share of its conversation's bill is not worth another write to the store.
MATERIAL_SHARE = 0.002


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
        self._engine, self._backend, self._now = engine, engine.backend(policy.upstream), engine.clock()
        self._caller, self._dialect, self._request, self._record = caller, dialect, request, record
        self._owner = Scope(caller.team.name, caller.user or request.user, caller.conversation, sender=caller.sender)
        self._objector = f"{caller.team.name}:{caller.key_digest}"
        self._objections = self._backend.objections.of(self._objector, request.model, self._now)
        self._team_policy, self._provider, self._tariff = policy, Provider(), Tariff(None, policy.prices)
        self._pinning: Pinning | None = None  # None where the original goes on
        self._visits: Visits | None = None
        self._visit = unknown_visit(request.conversation)
        self._retried: set[str] = set()
        self._last_round, self._compacting = False, request.compacting or announces_compaction(caller.headers)
        self._receipt, self._stored_receipt = Receipt(), Receipt()

    async def plan(self) -> Plan:
        """The first body to send. If the rewrite fails, that is the original."""
        engine, caller, request, record = self._engine, self._caller, self._request, self._record
        policy = self._policy = self._policy_in_force()
        self._window = await Window(engine, caller, self._dialect, request, policy, record).open()
        self._notes = Notes(engine.notebook, self._owner, policy, record)
        self._learning = Learning(engine, caller.team.name, self._notes, policy.notes, record)
        self._side_calls = SideCalls(engine, caller, self._dialect, request, policy, record)
        self._provider, self._pinning = await self._describe_provider(), None
        if request.editable and self._provider.takes_breakpoints and not self._visits:
            with record.failing_open("visits"):
                team, model = caller.team.name, request.model
                self._visits = await computed(lambda: Visits(engine.store, team, model, request.conversation))
                self._visit = await self._visits.read(self._now)
        if request.editable:
            with record.failing_open("rewrite"):
                return await self._settled(await self._open_history())
        self._pinning = None
        return await self._again()

    async def retry(self, plan: Plan, rejection: Rejection) -> Plan | None:
        """A body that the upstream may take after it rejected `plan`; None if its error should go to the client."""
        if overflow := read_overflow(rejection.status, rejection.error or rejection.body, plan.body):
            return None if self._policy.guard.window == "off" else await self._tighter(plan, overflow)
        objection = objection_in(rejection, plan.changes)
        if objection is None or objection in self._retried:
            return None
        self._retried.add(objection)
        with self._record.failing_open("rewrite"):
            retry = await self._heeding(objection)
            return replace(retry, retry_of=objection) if retry.body != plan.body and not retry.refusal else None
        return None

    def answered(self, plan: Plan, reply: Round, hidden: bool) -> None:
        """Bills an upstream reply, and learns from its usage. `hidden`: it called only our tools."""
        charge = self._charge(plan.forecast, reply.usage, hidden)
        self._record.answered(reply.usage, charge)
        self._receipt = self._receipt.after(charge, plan.forecast.broke)
        with self._record.failing_open("learning"):
            self._window.learn_from_usage(plan.estimated, reply.usage, plan.rendered)
            # Only a retry that worked shows that the cause was ours.
            for objection in self._retried.intersection(Objection):
                self._backend.objections.remember(self._objector, self._request.model, Objection(objection), self._now)

    @property
    def provider(self) -> Provider:
        return self._provider

    def charge_for(self, plan: Plan, usage: Usage) -> Charge:
        """What a reply with this usage would cost. Nothing is recorded."""
        return self._charge(plan.forecast, usage)

    async def with_answers(self, reply: Round, last_round: bool) -> Plan:
        """The next body, after a reply that called only our tools."""
        self._last_round = last_round
        await self._hide(reply)
        return await self._again()

    async def finish(self, plan: Plan, reply: Round) -> None:
        """Stores what the last reply settled. Our calls beside the client's are answered on the next request."""
        pinning, state = self._pinning, plan.state
        if not (reply.complete and pinning and state):
            return
        with self._record.failing_open("learning"):
            self._learning.learn(pinning.history, state, reply)
        with self._record.failing_open("own_tools"):
            if reply.own_calls and reply.client_calls:
                await self._hide(reply)
                limit = self._window.sizing.limit()
                state = await pinning.decide(limit, self._window.sizing.slack(limit))
            if pinning.choice.hidden or pinning.is_repeat:
                await pinning.keep_for_reply(state, reply, self._receipt)
            elif self._receipt.differs_from(self._stored_receipt, MATERIAL_SHARE):
                self._engine.chores.later(
                    "pins", self._engine.store.write(pinning.receipt_draft(state, self._receipt), {})
                )

    def _policy_in_force(self) -> Policy:
        if Objection.REWRITE in self._objections:
            return unchanging(self._team_policy)
        # An agent's own summary must not be written from our excerpts.
        return uncut(self._team_policy) if self._compacting else self._team_policy

    async def _describe_provider(self) -> Provider:
        request, policy, local = self._request, self._policy, self._window.sizing.profile.local
        with self._record.failing_open("prices"):
            address = None if local else self._backend.upstream.address
            self._tariff = await tariff_of(request.model, address, policy.prices, self._now)
        route = request.route(local, self._backend.upstream.address)
        return heeding(describe(request.model, route, self._tariff.listed(), policy.cache), self._objections)

    async def _open_history(self) -> Pinning:
        request, owner, conversation, sizing = (
            self._request,
            self._owner,
            self._request.conversation,
            self._window.sizing,
        )
        settings = Settings(self._policy, self._provider)
        # A client could continue from a stored reply that ends in one of our calls. Local servers store none.
        if request.may_continue and not sizing.profile.local:
            settings = replace(settings, can_answer=resends_history(await self._learning.stats(conversation)))
        labels = (owner.team, owner.user, owner.conversation, request.model, self._dialect.name)
        terms = (
            sizing.declared_window,
            sizing.profile.local,
            settings.can_answer,
            conversation.choices,
            self._record.shadow,
        )
        # A login's token changes in mid-conversation, so the key counts only where nothing else names the caller.
        key = "" if owner.user or owner.conversation or self._caller.session else self._caller.key_digest

        def opened() -> Pinning:
            seeds = seeds_of(labels, repr(terms), self._policy, conversation.toolset.digest, key)
            history = History(conversation, settings, seeds.current, self._engine.checkpoints)
            return Pinning(
                history, seeds, self._engine.store, self._notes, self._learning, self._side_calls, self._record
            )

        return await computed(opened)

    async def _settled(self, pinning: Pinning) -> Plan:
        """Folds the whole history and stores its choices; again if another request had settled a step otherwise."""
        sizing, self._pinning = self._window.sizing, pinning
        for _ in range(2):
            limit = sizing.limit()
            await pinning.settle(limit, sizing.slack(limit), self._now)
            if pinning.drifted and self._compacting:
                pinning.drop_thinking()
            self._receipt = (pinning.previous or Receipt()).at_time(self._now)
            written = await rewritten(self._request, pinning, self._window, self._overrides(), self._visit)
            if await self._keep(plan := self._planned(written), written):
                break
        return plan

    async def _again(self) -> Plan:
        if self._pinning is None:
            return self._planned(await original(self._request, self._window, self._overrides()))
        written = await rewritten(self._request, self._pinning, self._window, self._overrides(), self._visit)
        await self._keep(plan := self._planned(written), written)
        return plan

    async def _keep(self, plan: Plan, written: Written) -> bool:
        """False if another request had settled an earlier step otherwise."""
        assert self._pinning and written.state
        most = min(filter(None, (self._window.sizing.window, self._policy.budget.max_tokens)), default=None)
        has_tools = bool(self._request.conversation.toolset.tools)
        latest = latest_draft(self._caller, has_tools, most, written.state, written.tokens, written.layers)
        if not written.fits:
            with self._record.failing_open("pins"):
                await self._engine.store.write(latest, {})
            return True
        if self._visits:
            self._visit = structs.replace(self._visit, long=long_end(written.prompt.breakpoints, self._provider))
            with self._record.failing_open("visits"):
                await self._visits.write(self._visit)
        self._stored_receipt = self._receipt.after(self._charge(plan.forecast, Usage()), plan.forecast.broke)
        return await self._pinning.keep(
            written.state, latest | self._pinning.receipt_draft(written.state, self._stored_receipt)
        )

    async def _tighter(self, plan: Plan, overflow: Overflow) -> Plan | None:
        sizing = self._window.sizing
        if "overflow" not in self._retried and self._policy.guard.on_overflow != "refuse":
            self._retried.add("overflow")
            with self._record.failing_open("rewrite"):
                self._window.learn_from_overflow(plan.estimated, overflow)
                tighter = await self._again()
                if tighter.refusal or tighter.body != plan.body:
                    return replace(tighter, retry_of="overflow")
        self._record.refused()
        if sizing.profile.truncates and sizing.window:
            # Ollama's own words name no figure, and clients do not know them for an overflow.
            refusal = sizing.refusal(
                plan.estimated, max(plan.figures.tokens_sent, sizing.window + 1), plan.figures.layers
            )
            return replace(plan, refusal=refusal, retry_of="overflow")
        return None

    async def _heeding(self, objection: Objection) -> Plan:
        self._objections.add(objection)
        if objection is Objection.REWRITE:
            return await self.plan()
        self._provider = heeding(self._provider, self._objections)
        if self._pinning:
            self._pinning.change_provider(self._provider)
            if objection is Objection.THINKING:
                self._pinning.drop_thinking()
        return await self._again()

    async def _hide(self, reply: Round) -> None:
        assert self._pinning
        calls = ContextCalls(self._pinning.history, self._notes, self._side_calls, self._record)
        self._pinning.hide(await calls.hidden_turn(reply, self._window.sizing.limit()))

    def _overrides(self) -> Overrides:
        return Overrides(
            final_round=self._last_round, ask_usage=self._objections.isdisjoint((Objection.USAGE, Objection.REWRITE))
        )

    def _charge(self, forecast: Forecast, usage: Usage, hidden: bool = False) -> Charge:
        meter = Meter(self._provider, self._tariff, self._policy.cache, self._record.shadow)
        return meter.charge(forecast, usage, hidden, extra=bool(self._record.own_calls))

    def _planned(self, written: Written) -> Plan:
        request, state, rendered = self._request, written.state, written.body is not self._request.body
        figures, forecast = figures_of(written, self._pinning, self._window, self._now)
        forecast = forecast._replace(as_is=not rendered)
        return Plan(
            written.body,
            request.headers(written.prompt, self._caller.headers),
            rendered,
            written.estimated,
            state,
            structs.replace(figures, forecast=self._charge(forecast, Usage())),
            forecast,
            None if written.fits else self._window.sizing.refusal(written.estimated, written.tokens, written.layers),
            own_names(request.conversation, self._pinning.history.settings)
            if self._pinning and state and state.own
            else frozenset(),
            changes_in(written.prompt, rendered, self._overrides().ask_usage, bool(state and state.signed)),
        )


class ShadowPlanner(Planner):
    """Plans as a dry run for the figures' sake, and sends the client's own bytes."""

    async def plan(self) -> Plan:
        plan = await super().plan()
        estimated = plan.state.received if plan.state else plan.estimated
        request, headers = self._request, self._caller.headers
        return replace(plan, body=request.body, headers=headers, rendered=False, estimated=estimated, refusal=None)

    async def retry(self, plan: Plan, rejection: Rejection) -> Plan | None:
        return None

    async def finish(self, plan: Plan, reply: Round) -> None:
        pass


def planner_for(
    engine: Engine, caller: Caller, dialect: Dialect, request: ChatRequest, policy: Policy, record: RequestRecord
) -> Planner:
    if record.shadow:
        return ShadowPlanner(engine.dry(keep_checkpoints=True), caller, dialect, request, policy, record)
    return Planner(engine, caller, dialect, request, policy, record)
