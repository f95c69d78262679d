"""The prompt as the fold has shaped it so far. Stages change it only through these methods, which keep the books."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import dropwhile, takewhile
from typing import Any, TypeVar

from msgspec import Struct, structs

from trimtab.conversation.decision import Decision
from trimtab.conversation.layers import layers_of
from trimtab.conversation.model import Call, Entry, Message, Offer, Prompt, digest_of
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.providers.provider import Provider
from trimtab.providers.rules import RULES
from trimtab.providers.rules.base import Cached
from trimtab.rewrite.breakpoints import Layout
from trimtab.rewrite.choices import AgentStats, Attachment
from trimtab.rewrite.write.marks import NOTES_HEADING
from trimtab.rewrite.write.recap import Recap

Memo = TypeVar("Memo")

REMEMBERED_REQUESTS = 20
_LAYER_OF_NOTE = {"example": "examples", "document": "documents"}


class Form(Enum):
    WHOLE = auto()
    CUT = auto()
    CLEARED = auto()


class Slot(Struct, frozen=True, gc=False):
    """One message of the prompt, with what it takes to show it in another form."""

    entry: Entry
    tokens: int  # of the entry; a field, because every request reads it for every slot
    original: Message
    kind: Kind
    step: int
    body: str  # the text shown, without what is attached
    ref: str = ""
    call: Call | None = None
    form: Form = Form.WHOLE
    compacted: str = ""  # a result's text with no pointers in it
    follow_up: str = ""
    prints: frozenset[int] = frozenset()
    points_at: tuple[str, ...] = ()
    refetched: bool = False
    never_clear: bool = False
    is_instruction: bool = False  # a result that is all rules, or a person's words
    lasting: tuple[str, ...] = ()  # what stays of a result in any form: the rules in it, or the mark of its images
    members: tuple["Slot", ...] = ()  # of a block: the slots that it stands for
    notes: tuple[Attachment, ...] = ()
    recap: str = ""
    passages: str = ""  # brought back for this question
    added: tuple[tuple[str, int], ...] = ()  # the tokens of what is attached, by layer

    @property
    def own_tokens(self) -> int:
        """Without what is attached."""
        return self.tokens - sum(tokens for _, tokens in self.added) if self.added else self.tokens

    @property
    def shows_thinking(self) -> bool:
        return self.kind is Kind.TURN and bool(self.original.signature) and not self.entry.drop_thinking

    def shown_as(self, body: str, form: Form, points_at: tuple[str, ...] = ()) -> "Slot":
        return structs.replace(self, body=body, form=form, points_at=points_at)._composed()

    def attaching(self, notes: tuple[Attachment, ...], recap: str) -> "Slot":
        added = [(_LAYER_OF_NOTE.get(note.kind, "notes"), count_tokens(note.text)) for note in notes]
        if notes:
            added.append((added[0][0], count_tokens(f"\n\n{NOTES_HEADING}\n")))
        if recap:
            added.append(("state", count_tokens(recap)))
        if self.passages:
            added.append(("history", count_tokens(self.passages)))
        return structs.replace(self, notes=notes, recap=recap, added=tuple(added))._composed()

    def bringing_back(self, passages: str) -> "Slot":
        return structs.replace(self, passages=passages).attaching(self.notes, self.recap)

    def _composed(self) -> "Slot":
        text = self._text()
        edited = text != self.original.text
        message = self.original.with_text(text) if edited else self.original
        return structs.replace(self, entry=self.entry._replace(message=message, edited=edited), tokens=message.tokens)

    def _text(self) -> str:
        if not (self.notes or self.recap or self.lasting or self.passages):
            return self.body + self.follow_up
        notes = "\n".join([NOTES_HEADING, *(note.text for note in self.notes)]) if self.notes else ""
        # A run's recap follows its task. A chat's comes before the oldest question that is left.
        before, after = ("", self.recap) if self.kind is Kind.TASK else (self.recap, "")
        body = "\n".join(filter(None, [self.body, *(part for part in self.lasting if part not in self.body)]))
        return "\n\n".join(filter(None, [before, body + self.follow_up, self.passages, notes, after]))


@dataclass(slots=True)
class StepReport:
    """What happened at the newest step alone."""

    breaks: list[str] = field(default_factory=list)
    overflowed: bool = False
    folded: bool = False
    first_cut: bool = False
    repeats: int = 0
    may_break: bool = False  # by choice, and not only to fit
    expired: bool = False
    dropped_thinking: int = 0  # turns
    deferred: bool = False  # none of this has been sent yet: the next step's request begins with it
    # Of the request before this one, as the cache holds it.
    cached: Cached = field(default_factory=Cached)
    sent_tokens: int = 0
    sent_offers: tuple[Offer, ...] = ()
    received: int = 0
    unread: int = 0  # how many slots, at the end, the model has not seen yet


@dataclass(slots=True)
class FoldState:
    slots: list[Slot] = field(default_factory=list)
    offers: tuple[Offer, ...] = ()
    tokens: int = 0
    tool_tokens: int = 0
    declared_tokens: int = 0  # of the client's own list of tools
    opening_tokens: int = 0  # of the system messages and the task
    request_tokens: int = 0  # of the latest user request
    request_step: int = 0
    opening_received: int = 0  # the tokens of the tools and of the first step, as the client sent them
    step: int = -1
    end: int = 0  # how many of the client's messages have arrived
    received: int = 0  # their tokens, and the tools'
    intact: int = 0  # how many leading slots the upstream still has cached
    provider: Provider = field(default_factory=Provider)
    anchor: int = 0  # how many leading slots the next break by choice leaves alone; 0 until one is in sight
    signed: bool = False  # the history holds signed thinking
    # The bill so far by the provider's rule, direct and as we sent it.
    direct_bill: float = 0.0
    sent_bill: float = 0.0
    stats: AgentStats = field(default_factory=AgentStats)
    recap: Recap = field(default_factory=Recap)
    called: frozenset[str] = frozenset()
    own: tuple[str, ...] = ()  # the jobs of our offered tools
    can_fetch: bool = True  # whether a tool of ours may be offered that follows a mark's reference
    has_cut: bool = False
    cleared_calls: set[int] = field(default_factory=set)
    chosen_breaks: int = 0
    layout: int = 0  # how many times slots were removed or inserted, which moves the others
    memos: dict[type, Any] = field(default_factory=dict)
    removed: dict[str, int] = field(default_factory=dict)
    decisions: list[Decision] = field(default_factory=list)
    replaced: tuple[Sequence[Slot | Offer], Sequence[Slot | Offer]] = ((), ())  # by the latest change, for `record`
    report: StepReport = field(default_factory=StepReport)
    failures: list[tuple[str, Exception]] = field(default_factory=list)

    def copy(self) -> "FoldState":
        return replace(
            self,
            slots=self.slots.copy(),
            cleared_calls=self.cleared_calls.copy(),
            memos=self.memos.copy(),
            removed=self.removed.copy(),
            decisions=self.decisions.copy(),
            failures=[],
        )

    def memo(self, kind: type[Memo]) -> Memo:
        """A stage's own values, in a named tuple that it declares with a default for each."""
        known: Memo | None = self.memos.get(kind)
        return kind() if known is None else known

    def update_memo(self, kind: type, **changes: Any) -> None:
        memo: Any = self.memo(kind)
        self.memos[kind] = memo._replace(**changes)

    def shown_ref(self, ref: str) -> str:
        """The reference for a mark to show: none where the model could not follow it."""
        return ref if self.can_fetch else ""

    def begin_request(self) -> None:
        """All that is here has been sent, so changing any of it now breaks the cache."""
        self.replaced = (), ()
        if self.report.deferred:
            self.report = replace(self.report, deferred=False)
            return
        count = len(self.slots)
        system = next((index for index, slot in enumerate(self.slots) if slot.kind is not Kind.SYSTEM), count)
        ends = tuple(end for end in self.report.cached.requests[-REMEMBERED_REQUESTS:] if end <= self.intact)
        cached = Cached(system, self.anchor if self.provider.takes_breakpoints else 0, (*ends, count))
        self.intact = count
        self.report = StepReport(
            cached=cached, sent_tokens=self.tokens, sent_offers=self.offers, received=self.received
        )

    def start_of_step(self, index: int) -> int:
        """Where the step that holds this slot begins."""
        return bisect_left(self.slots, self.slots[index].step, key=lambda slot: slot.step)

    def reach(self, edit: int) -> int:
        """How many leading slots the cache serves if slot `edit` changes too."""
        if edit >= self.intact and not self.report.breaks:
            return self.intact
        return RULES[self.provider.rule].reach(self.report.cached, min(edit, self.intact))

    @property
    def cached_tokens(self) -> int:
        """How much of this prompt the cache serves, unless it has expired."""
        report = self.report
        if not report.breaks:
            return report.sent_tokens
        before, now = (
            [offer for offer in offers if offer.after is None] for offers in (report.sent_offers, self.offers)
        )
        if before == now:
            reach = self.reach(self.intact)
            late = [offer for offer in self.offers if offer.after is not None and offer.after < reach]
            return sum(offer.tool.tokens for offer in (*now, *late)) + sum(slot.tokens for slot in self.slots[:reach])
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(before, now, strict=False))
        return sum(offer.tool.tokens for offer, _ in shared) if self.provider.rule == "prefix" else 0

    @property
    def system_tokens(self) -> int:
        """Of the system messages that open the prompt."""
        return sum(slot.tokens for slot in takewhile(lambda slot: slot.kind is Kind.SYSTEM, self.slots))

    @property
    def marks_opening(self) -> bool:
        """Whether we keep the tools and system prompt cached for other runs: once the agent is known to have some."""
        provider = self.provider
        is_wanted = provider.marks_opening and provider.takes_breakpoints and self.stats.runs > 0
        return is_wanted and self.tool_tokens + self.system_tokens >= provider.least_tokens

    @property
    def is_bound(self) -> bool:
        """Whether a change to what was sent would invalidate thinking."""
        return self.signed and self.provider.binds_thinking

    @property
    def adds_tools_freely(self) -> bool:
        """Whether tools can join now with no break. Only a model that has signed its thinking is known to be Claude."""
        provider = self.provider
        return bool(self.intact) and provider.adds_tools and (self.signed or not provider.binds_thinking)

    def append(self, slot: Slot) -> None:
        self.slots.append(slot)
        self.report.unread += 1
        self.tokens += slot.tokens
        if slot.kind is Kind.REQUEST and slot.step > self.request_step:
            self.request_step, self.request_tokens = slot.step, 0
        self._count_fixed(slot, 1)

    def put(self, index: int, slot: Slot, cause: str) -> None:
        self._break_at(index, cause)
        self.tokens += slot.tokens - self.slots[index].tokens
        self._count_fixed(self.slots[index], -1)
        self._count_fixed(slot, 1)
        self.replaced = [self.slots[index]], [slot]
        self.slots[index] = slot

    def set_slots(self, slots: list[Slot], cause: str) -> None:
        pairs = zip(self.slots, slots, strict=False)
        first = next((i for i, (old, new) in enumerate(pairs) if old is not new), len(slots))
        self._break_at(first, cause)
        self.anchor = min(self.anchor, first)  # also where an earlier stage of this step broke the cache before it
        self.offers = tuple(self._moved(offer, slots) for offer in self.offers)
        if self.signed:
            self.report.dropped_thinking += sum(s.shows_thinking for s in self.slots) - sum(
                s.shows_thinking for s in slots
            )
        old, new = set(map(id, self.slots)), set(map(id, slots))
        self.replaced = [s for s in self.slots if id(s) not in new], [s for s in slots if id(s) not in old]
        self.slots, self.layout = slots, self.layout + 1
        self.tokens = self.tool_tokens + sum(slot.tokens for slot in slots)

    def set_offers(self, offers: tuple[Offer, ...], cause: str) -> None:
        if offers != self.offers:
            self._break_at(0, cause)
            tool_tokens = sum(offer.tool.tokens for offer in offers)
            self.tokens += tool_tokens - self.tool_tokens
            self.replaced = self.offers, offers
            self.offers, self.tool_tokens = offers, tool_tokens

    def add_offers(self, offers: Sequence[Offer], cause: str) -> None:
        """Adds tools after the newest message where the provider allows that, and else at the end of the list."""
        if not self.adds_tools_freely:
            self.set_offers((*self.offers, *offers), cause)
            return
        tokens = sum(offer.tool.tokens for offer in offers)
        self.replaced = (), offers
        self.offers += tuple(offer._replace(after=len(self.slots) - 1) for offer in offers)
        self.tokens, self.tool_tokens = self.tokens + tokens, self.tool_tokens + tokens

    def record(self, stage: str, subject: str, reason: str, tokens: int) -> None:
        before, after = (
            "\n".join(part.tool.name if isinstance(part, Offer) else part.entry.message.text for part in side)
            for side in self.replaced
        )
        self.replaced = (), ()
        self.decisions.append(Decision(self.step, stage, subject, reason, tokens, before, after))
        if stage not in ("notes", "own_tools", "thinking"):
            self.removed[stage] = self.removed.get(stage, 0) + tokens

    def _moved(self, offer: Offer, slots: Sequence[Slot]) -> Offer:
        """A tool that joined late keeps its place among the steps when slots are removed."""
        if offer.after is None or (offer.after < len(slots) and slots[offer.after] is self.slots[offer.after]):
            return offer
        step = self.slots[offer.after].step
        return offer._replace(after=max(bisect_right(slots, step, key=lambda slot: slot.step) - 1, 0))

    def _break_at(self, index: int, cause: str) -> None:
        if index < self.intact:
            self.intact, self.anchor = index, min(self.anchor, index)
            self.report.breaks = self.report.breaks or [cause]

    def _count_fixed(self, slot: Slot, sign: int) -> None:
        if slot.kind in (Kind.SYSTEM, Kind.TASK) and slot.entry.source is not None:
            self.opening_tokens += sign * slot.own_tokens
        elif slot.kind is Kind.REQUEST and slot.step == self.request_step:
            self.request_tokens += sign * slot.own_tokens

    @property
    def briefing_tokens(self) -> int:
        return self.opening_tokens + self.request_tokens

    @property
    def fixed_tokens(self) -> int:
        """The size of what no fold or clearing removes."""
        return self.tool_tokens + self.briefing_tokens

    @property
    def notes(self) -> list[Attachment]:
        return [*(note for slot in self.slots if slot.notes for note in slot.notes), *self.recap.task_state]

    def prompt(self) -> Prompt:
        return Prompt([slot.entry for slot in self.slots], self.offers)

    def cache_layout(self, long: int, is_cut: bool) -> Layout:
        report, reach = self.report, self.reach(self.intact)
        long = long if long <= self.intact else min(long, reach)
        return Layout(long if report.expired else reach, self.anchor, long, bool(report.breaks), is_cut)

    def digest(self) -> bytes:
        """Of the prompt as the model reads it, less what a client may vary: the system prompt and a reply's start."""
        tools = b"".join([offer.tool.digest + b"%r" % offer.after for offer in self.offers])
        sent = dropwhile(lambda slot: slot.kind is Kind.SYSTEM, self.slots)
        entries = [slot.entry for slot in sent if slot.entry.source != self.end]
        dropped = b"%d" % sum([entry.drop_thinking + entry.drop_media for entry in entries])
        return digest_of(tools, b"".join([entry.message.digest for entry in entries]), dropped)

    def layers(self) -> dict[str, int]:
        sizes = [(slot.kind, slot.own_tokens) for slot in self.slots]
        return layers_of(self.tool_tokens, sizes, (pair for slot in self.slots if slot.added for pair in slot.added))
