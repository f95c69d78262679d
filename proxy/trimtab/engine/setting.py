"""All that one request reads before it is decided: its journal, its window and its provider."""

from dataclasses import dataclass

import msgspec
from msgspec import structs

from trimtab.conversation.compaction import announces_compaction
from trimtab.conversation.model import digest_of
from trimtab.dialects.base import ChatRequest, Dialect
from trimtab.engine.caller import Caller
from trimtab.engine.engine import Engine
from trimtab.engine.guard.window import Window
from trimtab.engine.journal.chain import Chain
from trimtab.engine.journal.journal import Journal
from trimtab.engine.journal.storage import Found, Storage
from trimtab.engine.learning import Learning
from trimtab.engine.notes import Notes
from trimtab.engine.objections import Objection, heeding, unchanging
from trimtab.engine.offload import computed
from trimtab.engine.prices import Tariff, tariff_of
from trimtab.engine.side_calls import SideCalls
from trimtab.engine.visits import Visits
from trimtab.notes.notes import Scope
from trimtab.policy.schema import GuardPolicy, Policy
from trimtab.policy.times import seconds_in
from trimtab.providers.models import describe
from trimtab.providers.provider import Provider
from trimtab.rewrite.agent_stats import resends_history
from trimtab.rewrite.context_tools.definitions import job_of
from trimtab.rewrite.facts import Facts, Strategy
from trimtab.rewrite.limits import Limits
from trimtab.rewrite.visits import Visit, unknown_visit
from trimtab.telemetry.record import RequestRecord

# What a message and a tool cost to decide beside their text, in characters that take as long.
MESSAGE_CHARS, TOOL_CHARS = 200, 500
# Our count of a prompt is off by a little, and one token too many makes all of it dearer.
LONG_PROMPT_MARGIN = 0.97


@dataclass(slots=True)
class Setting:
    """One request's surroundings. A refusal adds to `objections`, and the window learns from each reply."""

    request: ChatRequest
    record: RequestRecord
    now: float
    shadow: bool  # the client's own bytes go on, and the plan is only for the figures
    team_policy: Policy  # with what a running conversation keeps of its earlier one
    objections: set[Objection]
    strategy: Strategy
    chain: Chain
    storage: Storage
    found: Found
    window: Window
    tariff: Tariff
    described: Provider
    visits: Visits
    visit: Visit
    notes: Notes
    learning: Learning
    side_calls: SideCalls
    is_compacting: bool  # the agent asks for a summary that will replace its history
    can_answer: bool

    @property
    def policy(self) -> Policy:
        return unchanging(self.team_policy) if Objection.REWRITE in self.objections else self.team_policy

    @property
    def provider(self) -> Provider:
        return heeding(self.described, self.objections)

    def leave_shadow(self) -> None:
        """For a conversation that cannot go on with the client's bytes. It gets no edit that it could do without."""
        self.shadow, self.team_policy = False, unchanging(self.team_policy)
        self.record.parsed(self.request.model, shadow=False)

    def limits(self, soft: int | None = None) -> Limits:
        """`soft` replaces the window's own, once the upstream's count has given a better one."""
        sizing, prefill = self.window.sizing, self.chain.prefill
        soft = sizing.soft_limit() if soft is None else soft
        budget = None if self.is_compacting else self.policy.budget.max_tokens
        limits = Limits(soft, None if soft is None else sizing.hard_limit(soft), budget)
        return limits.less(prefill.tokens) if prefill else limits

    def facts(self) -> Facts:
        """Those that hold for every step of the history."""
        provider = self.provider
        return Facts(
            self.request.conversation,
            self.policy,
            provider,
            self.strategy,
            self.limits(),
            long_prompt_tokens=int(provider.long_prompt_tokens * LONG_PROMPT_MARGIN / self.window.sizing.ratio),
            can_answer=self.can_answer,
        )

    def chars_between(self, after: int, until: int) -> int:
        """How much work these steps are."""
        conversation, ends = self.request.conversation, self.chain.ends
        new = conversation.messages[ends[after] if after >= 0 else 0 : ends[until]] if until > after else ()
        chars = sum(len(each.text) + MESSAGE_CHARS + sum(len(call.arguments) for call in each.calls) for each in new)
        return chars + (TOOL_CHARS * len(conversation.toolset.tools) if new and after < 0 else 0)


async def load(
    engine: Engine, caller: Caller, dialect: Dialect, request: ChatRequest, policy: Policy, record: RequestRecord
) -> Setting:
    now, conversation, team = engine.clock(), request.conversation, caller.team.name
    owner = Scope(team, caller.user or request.user, caller.conversation, sender=caller.sender)
    store = engine.store  # in shadow too, the journal and the visits are stored
    labels = (team, owner.user, owner.conversation, dialect.name)
    chain, visits = await computed(
        lambda: (Chain(conversation, labels, engine.journals.systems), Visits(store, team, request.model, conversation))
    )
    terms = digest_of(msgspec.msgpack.encode((policy, caller.key_digest, record.shadow, str(request.num_ctx))))
    storage, found = Storage(engine.store, engine.journals, chain, caller.key_digest, terms, record), Found(Journal())
    if request.editable:
        with record.failing_open("journal"):
            found = await storage.find(last_round=request.must_repeat)
    policy, shadow = _in_force(policy, record.shadow, found)
    record.parsed(request.model, shadow)
    engine = engine.in_shadow() if record.shadow else engine

    backend, tariff = engine.backend(policy.upstream), Tariff(None, policy.prices)
    window = await Window(engine, caller, dialect, request, policy, record).open(visits.keys)
    address, local = backend.upstream.address, window.sizing.profile.local
    with record.failing_open("prices"):
        tariff = await tariff_of(request.model, None if local else address, policy.prices, now)
    provider = describe(request.model, request.route(local, address), tariff.listed(), policy.cache)
    taught = found.account.objections if found.account else {}
    objections = {kind for kind in Objection if now < taught.get(kind, 0)} | backend.objections.of(
        caller, request.model, now
    )

    visit = unknown_visit(conversation)
    if request.editable and window.also_read:
        with record.failing_open("visits"):
            warm_seconds = seconds_in(policy.cache.keep_warm) if request.can_renew else 0
            visit = await visits.visit(window.also_read, now, warm_seconds, provider.takes_breakpoints)
    notes = Notes(engine.notebook, owner, policy, record)
    learning = Learning(engine, team, notes, policy.notes, record)
    # A client could continue from a stored reply that ends in one of our calls. Local servers store none.
    can_answer = not request.may_continue or local or resends_history(await learning.stats(conversation))
    return Setting(
        request=request,
        record=record,
        now=now,
        shadow=record.shadow,
        team_policy=policy,
        objections=objections,
        strategy=engine.strategy,
        chain=chain,
        storage=storage,
        found=found,
        window=window,
        tariff=tariff,
        described=provider,
        visits=visits,
        visit=visit,
        notes=notes,
        learning=learning,
        side_calls=SideCalls(engine, caller, dialect, request, policy, record),
        is_compacting=request.compacting or announces_compaction(caller.headers),
        can_answer=can_answer,
    )


def _in_force(policy: Policy, shadow: bool, found: Found) -> tuple[Policy, bool]:
    """The policy for this step, and whether it is in shadow.

    A conversation that has been edited cannot go back to the client's bytes: its thinking is bound to ours, and its
    history may have outgrown the window unnoticed. So it keeps its guard and our tools, and in shadow gets no new edit.
    """
    view, account = found.journal.view, found.account
    if account is None or not found.was_edited:
        return policy, shadow
    keeps_guard = shadow or (_fits(account.guard) and not _fits(policy.guard))
    policy = structs.replace(policy, guard=account.guard) if keeps_guard else policy
    policy = unchanging(policy) if shadow else policy
    offered = [job for job in map(job_of, view.own_tools) if job not in policy.own_tools]
    return structs.replace(policy, own_tools=(*policy.own_tools, *offered)) if offered else policy, False


def _fits(guard: GuardPolicy) -> bool:
    return guard.window != "off" and guard.on_overflow != "refuse"
