"""Plans each body that goes upstream for one request: the first, a retry, or the next round after our own tools."""

from dataclasses import replace

from msgspec import structs

from trimtab.conversation.model import digest_of
from trimtab.dialects.base import ChatRequest, Dialect, Overrides, Rejection, Round, Usage
from trimtab.dialects.overflow import Overflow, read_overflow
from trimtab.engine.billing import Meter
from trimtab.engine.caller import Caller
from trimtab.engine.commit import Commits
from trimtab.engine.context_calls import hidden_turn
from trimtab.engine.engine import Engine
from trimtab.engine.figures import Moment, figures_of
from trimtab.engine.journal.account import Account
from trimtab.engine.journal.journal import Journal
from trimtab.engine.objections import Objection, changes_in, held_until, objection_in
from trimtab.engine.offload import computed
from trimtab.engine.past import Past, past_as_it_came, past_of
from trimtab.engine.plan import Plan
from trimtab.engine.recap import decide_with_recap
from trimtab.engine.renewal import Renewal, renewal_of
from trimtab.engine.setting import Setting, load
from trimtab.engine.writing import Rendered, write_decided, write_original
from trimtab.policy.schema import Policy
from trimtab.providers.bill import Forecast
from trimtab.providers.provider import Provider
from trimtab.rewrite.anchor import send
from trimtab.rewrite.breakpoints import long_end
from trimtab.rewrite.context_tools.definitions import own_names
from trimtab.rewrite.decide import Decided, decide_after, decide_again
from trimtab.rewrite.edits import Change, Hide
from trimtab.rewrite.facts import Balance, Facts
from trimtab.telemetry.record import Charge, RequestRecord

MAX_ROUNDS = 8
# Workers that cannot share the journal each drop other thinking after a refusal, and so refuse each other's. After this
# many refusals, a worker drops it all whenever another has served a step.
THINKING_REFUSALS = 2


class Planner:
    """`plan` loads the facts and decides. Each reply then goes to `retry`, or to `answered` and on to `with_answers`
    or `finish`.
    """

    _setting: Setting
    _commits: Commits
    _facts: Facts

    def __init__(
        self,
        engine: Engine,
        caller: Caller,
        dialect: Dialect,
        request: ChatRequest,
        policy: Policy,
        record: RequestRecord,
    ) -> None:
        self._engine, self._caller, self._request, self._record = engine, caller, request, record
        self._dialect, self._team_policy = dialect, policy
        self._past: Past | None = None  # None where the original goes on
        self._sent = Journal()  # before the round that is being planned
        self._turns: list[Hide] = []  # the model's hidden turns so far
        self._account = Account()
        self._retried: set[str] = set()
        self.is_last_round = False  # the model may call our tools no more

    @property
    def provider(self) -> Provider:
        return self._setting.provider

    async def plan(self) -> Plan:
        """The first body to send. If deciding fails, that is the client's history, fitted or else as it is."""
        engine, caller, request, record = self._engine, self._caller, self._request, self._record
        setting = self._setting = await load(engine, caller, self._dialect, request, self._team_policy, record)
        self._commits = Commits(setting, caller, engine)
        if request.editable:
            with record.failing_open("rewrite"):
                return await self._from_journal()
            with record.failing_open("rewrite"):
                setting.objections.add(Objection.REWRITE)
                plan = await self._from_scratch()
                assert self._past
                await self._commits.before_sending(plan, self._past, self._forecast(plan))
                return plan
        self._past = None
        return await self._planned()

    async def retry(self, plan: Plan, rejection: Rejection) -> Plan | None:
        """A body that the upstream may take after it rejected `plan`; None if its error should go to the client."""
        setting = self._setting
        if setting.shadow and not objection_in(rejection, plan.changes & {Objection.THINKING}):
            return None
        if overflow := read_overflow(rejection.status, rejection.error or rejection.body, plan.body):
            return None if setting.policy.guard.window == "off" else await self._tighter(plan, overflow)
        objection = objection_in(rejection, plan.changes)
        if objection is None or objection in self._retried:
            return None
        self._retried.add(objection)
        setting.objections.add(objection)
        with self._record.failing_open("rewrite"):
            retry = await self._without(objection)
            return replace(retry, retry_of=objection) if retry.body != plan.body and not retry.refusal else None
        return None

    def answered(self, plan: Plan, reply: Round, hidden: bool) -> None:
        """Bills an upstream reply, and learns from it. `hidden`: it called only our tools."""
        setting, charge = self._setting, self._charge(plan.forecast, reply.usage, hidden)
        self._record.answered(reply.usage, charge)
        self._account = self._account.after(
            self._bill(plan, charge, reply.usage), charge.surprising, plan.forecast.broke
        )
        with self._record.failing_open("learning"):
            setting.window.learn_from_usage(plan.estimated, reply.usage, plan.rendered)
            # Only a retry that worked shows that the cause was ours.
            for objection in map(Objection, self._retried.intersection(Objection)):
                backend = self._engine.backend(setting.policy.upstream)
                backend.objections.remember(self._caller, self._request.model, objection, setting.now)
                if objection is not Objection.THINKING or not setting.described.binds_thinking:
                    objections = self._account.objections | {str(objection): held_until(objection, setting.now)}
                    self._account = structs.replace(self._account, objections=objections)

    def charge_for(self, plan: Plan, usage: Usage) -> Charge:
        """What a reply with this usage would cost. Nothing is recorded."""
        return self._charge(plan.forecast, usage)

    def renewal(self, plan: Plan) -> Renewal | None:
        """What would keep this prompt's cache warm, where the policy asks for that."""
        with self._record.failing_open("keep_warm"):
            return (
                renewal_of(plan.prompt, plan.journal.view.sent.cached.anchor, self._setting) if plan.journal else None
            )
        return None

    async def with_answers(self, plan: Plan, reply: Round) -> Plan:
        """The next body, after a reply that called only our tools."""
        assert plan.journal
        failed = _failed_calls(plan)
        self._sent = plan.journal
        self._turns.append(await hidden_turn(reply, self._setting))
        long = long_end(plan.prompt, self.provider)
        self._facts = replace(self._facts, stale_thinking=False, expired=False, long=long)
        stuck = all(call[:2] in failed for call in reply.own_calls)
        self.is_last_round = stuck or len(self._turns) + 1 == MAX_ROUNDS
        return await self._planned()

    async def finish(self, plan: Plan, reply: Round) -> None:
        """Stores what the last reply settled. Our calls beside the client's are answered on the next request."""
        setting, past, journal = self._setting, self._past, plan.journal
        if not (reply.complete and past and journal):
            return
        if not setting.shadow:
            with self._record.failing_open("learning"):
                first_cut = journal.view.has_cut and not setting.found.journal.view.has_cut
                setting.learning.learn(setting.chain, journal.view, first_cut, reply)
        with self._record.failing_open("own_tools"):
            if reply.own_calls and reply.client_calls:
                self._sent = journal
                self._turns.append(await hidden_turn(reply, setting))
                decided = await self._decided(replace(self._facts, stale_thinking=False, limits=setting.limits()))
                journal = journal.extended(decided, setting.chain)
            await self._commits.after_reply(journal, past, self._account, self._turns, reply)

    async def _from_journal(self) -> Plan:
        """The plan is stored before it is sent. If that fails, another worker may be serving this conversation too."""
        setting = self._setting
        while True:
            was_shared = setting.storage.is_shared
            plan = await self._from(past := await past_of(setting, setting.facts()))
            await self._commits.before_sending(plan, past, self._forecast(plan))
            if setting.storage.is_shared or not was_shared or not past.caught_up:
                return plan

    async def _from_scratch(self) -> Plan:
        self._turns.clear()
        return await self._from(await past_as_it_came(self._setting, self._setting.facts()))

    async def _from(self, past: Past) -> Plan:
        setting, view, account = self._setting, past.journal.view, past.account
        chain, facts, policy = setting.chain, setting.facts(), setting.policy
        has_paused = account.at > 0 and 0 < facts.provider.lifetime < setting.now - account.at
        has_new_tools = view.step >= 0 and view.toolset not in (b"", view.declared)
        expired, model = has_paused or has_new_tools, digest_of(self._request.model)[:4]
        is_same_cache = (account.model, account.shadow) == (model, setting.shadow) and not has_new_tools
        must_extend = setting.is_compacting or self._request.must_repeat
        request = "" if must_extend or account.contended else chain.request_at(chain.newest)
        notes = await setting.notes.select(chain, request, view, view.notes, facts.limits.soft) if request else ()
        if request and list(notes) != past.repeated_notes:
            past = replace(past, repeat=())  # the team's notes have changed since the earlier try
        is_refused_often = account.contended and past.caught_up and account.thinking_refusals >= THINKING_REFUSALS
        self._facts = replace(
            facts,
            balance=account.balance,
            expired=expired,
            long=setting.visit.long if is_same_cache or setting.visit.changed_ending else 0,
            hold=account.contended or account.backoff > 0 or (account.is_behind and not expired),
            must_extend=must_extend,
            stale_thinking=is_refused_often
            or (past.drifted and Objection.REWRITE in setting.objections and facts.provider.binds_thinking),
            notes=notes,
            deleted_notes=await setting.notes.withdrawn([*view.notes, *past.repeated_notes]),
        )
        self._past, self._sent = past, past.journal
        self._account = structs.replace(account, at=setting.now, model=model, guard=policy.guard, shadow=setting.shadow)
        return await self._planned()

    async def _without(self, objection: Objection) -> Plan:
        if self._setting.shadow:  # its thinking is bound to a prompt of ours: it was edited, and its journal is lost
            self._setting.leave_shadow()
            await self._from_scratch()
        if self._past and objection is Objection.REWRITE:
            return await self._from_scratch()
        if self._past:
            stale_thinking = self._facts.stale_thinking or objection is Objection.THINKING
            self._facts = replace(self._facts, provider=self._setting.provider, stale_thinking=stale_thinking)
            refusals = self._account.thinking_refusals + (objection is Objection.THINKING)
            self._account = structs.replace(self._account, thinking_refusals=refusals)
        return await self._planned()

    async def _tighter(self, plan: Plan, overflow: Overflow) -> Plan | None:
        window, sizing = self._setting.window, self._setting.window.sizing
        if "overflow" not in self._retried and self._setting.policy.guard.on_overflow != "refuse":
            self._retried.add("overflow")
            with self._record.failing_open("rewrite"):
                window.learn_from_overflow(plan.estimated, overflow)
                tighter = await self._planned()
                if tighter.refusal or tighter.body != plan.body:
                    return replace(tighter, retry_of="overflow")
        self._record.refused()
        if not (sizing.profile.truncates and sizing.window):
            return None
        # Ollama's own words name no figure, and clients do not know them for an overflow.
        refusal = sizing.refusal(plan.estimated, max(plan.figures.tokens_sent, sizing.window + 1), plan.figures.layers)
        return replace(plan, refusal=refusal, retry_of="overflow")

    async def _decided(self, facts: Facts) -> Decided:
        assert self._past
        view, repeat = self._sent.view, self._past.repeat
        if self._turns:
            decided = await computed(
                lambda: decide_after(self._turns[-1], view, facts), self._setting.chars_between(-1, 0)
            )
        elif repeat:
            decided = await computed(lambda: decide_again(view, repeat, facts))
        else:
            decided = await decide_with_recap(view, facts, self._setting, self._past.caught_up)
        for failure in decided.failures:
            self._record.stage_failed(*failure)
        return decided

    async def _planned(self) -> Plan:
        setting, request = self._setting, self._request
        asks_usage = setting.objections.isdisjoint((Objection.USAGE, Objection.REWRITE))
        overrides = Overrides(final_round=self.is_last_round, ask_usage=asks_usage)
        if self._past is None:
            return self._plan_of(await write_original(request, setting.window, overrides), None, None, asks_usage)
        decided, written = await write_decided(self._decided, self._facts, setting, overrides)
        moment = Moment(self._past, self._facts, self._sent.view, decided.overflowed, not self._turns)
        sent = replace(decided, view=decided.view.copy(), changes=decided.changes.copy())
        sent.view.quoted = decided.view.quoted
        sent.make(Change((send(decided.view, self._facts),)), self._facts)
        journal = await computed(lambda: self._sent.extended(sent, setting.chain))
        return self._plan_of(written, moment, journal, asks_usage)

    def _plan_of(self, written: Rendered, moment: Moment | None, journal: Journal | None, asks_usage: bool) -> Plan:
        setting, request, view, sizing = self._setting, self._request, written.view, self._setting.window.sizing
        rendered = written.body is not request.body
        figures, forecast = figures_of(written, moment, setting)
        forecast = forecast._replace(as_is=not rendered)
        plan = Plan(
            written.body,
            request.headers(written.prompt, self._caller.headers),
            rendered,
            written.prompt,
            written.estimated,
            view,
            journal,
            structs.replace(figures, forecast=self._charge(forecast, Usage())),
            forecast,
            None if written.fits else sizing.refusal(written.estimated, written.tokens, written.layers),
            own_names(view, self._facts) if view else frozenset(),
            changes_in(written.prompt, rendered, asks_usage, bool(view and view.signed)),
        )
        if not setting.shadow:
            return plan
        estimated = view.received if view else plan.estimated
        return replace(
            plan, body=request.body, headers=self._caller.headers, rendered=False, estimated=estimated, refusal=None
        )

    def _charge(self, forecast: Forecast, usage: Usage, hidden: bool = False) -> Charge:
        setting = self._setting
        meter = Meter(setting.provider, setting.tariff, setting.policy.cache, setting.shadow)
        return meter.charge(forecast, usage, hidden, extra=bool(self._record.own_calls))

    def _forecast(self, plan: Plan) -> Account:
        """The account as it will stand if the request goes as forecast."""
        return self._account.after(self._bill(plan, plan.figures.forecast or Charge(), Usage()))

    def _bill(self, plan: Plan, charge: Charge, usage: Usage) -> Balance:
        """By our count. What turning the cache on saves must pay for no cut, so direct counts as cached too."""
        provider, forecast, direct = self._setting.provider, plan.forecast, charge.direct
        tokens = usage.prompt or forecast.tokens
        if provider.needs_breakpoints and direct:
            uncut = provider.bill(forecast.direct_tokens, 0 if forecast.expired else forecast.direct_cached)
            direct = min(direct, uncut * tokens / max(forecast.tokens, 1))
        scale = plan.estimated / max(tokens, 1)
        # A longer lifetime is paid for by the pauses to come, and must not hold back the cuts that pay meanwhile.
        premium = forecast.long_written * (provider.write_price_for(provider.long_lifetime) - provider.write_price)
        return Balance(direct * scale, max(charge.sent - premium, 0) * scale)


def _failed_calls(plan: Plan) -> set[tuple[str, str]]:
    """The calls of our tools, by name and arguments, that the model has just been told were wrong."""
    slots = plan.view.slots[plan.view.arrived.start :] if plan.view else []
    calls = [call for slot in slots if slot.entry.wire for call in slot.original.calls]
    answers = [slot.output for slot in slots if slot.key]
    return {call[:2] for call, answer in zip(calls, answers, strict=False) if answer.startswith("Error")}
