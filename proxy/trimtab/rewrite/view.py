"""The prompt as the model sees it: the client's history with a journal's edits applied. Only `apply.py` changes one."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from trimtab.conversation.decision import Decision
from trimtab.conversation.layers import layers_of
from trimtab.conversation.model import Call, Entry, Message, Offer, Prompt
from trimtab.conversation.steps import Kind
from trimtab.providers.provider import Provider
from trimtab.providers.rules import RULES
from trimtab.providers.rules.base import Cached
from trimtab.rewrite.agent_stats import AgentStats
from trimtab.rewrite.edits import Enrich, Note, Pruning

Memo = TypeVar("Memo")


class Form(Enum):
    WHOLE = auto()
    CUT = auto()
    CLEARED = auto()


class Slot(Struct, gc=False):
    """One message of the prompt, with what it takes to show it in another form. Views share slots, so none changes."""

    entry: Entry
    tokens: int  # of the entry; a field, because every request reads it for every slot
    original: Message
    kind: Kind
    step: int
    text: str  # as it is shown, without what is attached
    ref: str = ""
    call: Call | None = None
    output: str = ""  # its whole text, compacted, with no pointers in it and no follow-up
    follow_up: str = ""  # the user's own words at the end of an observation
    locked: bool = False  # it is not ours to edit, and keeps its bytes and its place
    refetched: bool = False  # the model asked for it again after we had cut it
    form: Form = Form.WHOLE
    points_at: tuple[str, ...] = ()
    is_instruction: bool = False  # a result that is all rules, or a person's words
    lasting: tuple[str, ...] = ()  # what stays of a result in any form: the rules in it, or the mark of its images
    key: str = ""  # of a hidden answer, by which pointers name it; its ref is that of what it fetched
    members: tuple["Slot", ...] = ()  # of a block: the client's messages that it stands for
    finished: bool = False  # of a block, as in the edit
    notes: tuple[Note, ...] = ()
    notes_heading: str = ""
    recap: str = ""
    annotation: str = ""
    added: tuple[tuple[str, int], ...] = ()  # the tokens of what is attached, by layer
    fingerprints: frozenset[int] | None = None  # of `output`; a cache that the search for repeats fills

    @property
    def body(self) -> str:
        return self.text.removesuffix(self.follow_up)

    @property
    def name(self) -> str:
        """As `points_at` has it."""
        return self.key or self.ref

    @property
    def own_tokens(self) -> int:
        """Without what is attached."""
        return self.tokens - sum(tokens for _, tokens in self.added) if self.added else self.tokens

    @property
    def shows_thinking(self) -> bool:
        return self.kind is Kind.TURN and bool(self.original.signature) and not self.entry.drop_thinking

    def worded(self, body: str) -> tuple[str, int]:
        """The text and the tokens for an edit that shows `body`. What must last is put back."""
        text = "\n".join(filter(None, [body, *(part for part in self.lasting if part not in body)])) + self.follow_up
        return text, self.original.tokens if text == self.original.text else self.original.with_text(text).tokens


class Collapsed(NamedTuple):
    """The slots that one `Recap` took out of the prompt."""

    slots: tuple[Slot, ...]
    in_chat: bool
    limit: int | None


class Sent(NamedTuple):
    """The last prompt that went upstream, as its cache holds it."""

    cached: Cached = Cached()
    tokens: int = 0
    received: int = 0  # the client's tokens for it
    offers: tuple[Offer, ...] = ()
    end: int = 0  # how many of the client's messages it had


@dataclass(slots=True)
class View:
    slots: list[Slot] = field(default_factory=list)
    step: int = -1
    end: int = 0  # how many of the client's messages have arrived
    stats: AgentStats = field(default_factory=AgentStats)

    offers: tuple[Offer, ...] = ()
    declared: bytes = b""  # the digest of the client's list
    toolset: bytes = b""  # the digest of the list that the client had when the offers were chosen
    slim: bool = False
    pruning: Pruning = field(default_factory=Pruning)
    called: frozenset[str] = frozenset()

    # Sizes, by our count.
    tokens: int = 0
    tool_tokens: int = 0
    opening_tokens: int = 0  # of the system messages and the task
    request_tokens: int = 0  # of the latest user request
    request_step: int = 0
    declared_tokens: int = 0  # of the client's own list of tools
    slimmed_tokens: int = 0  # of that list, once slimmed
    received: int = 0  # of the client's messages and tools
    opening_received: int = 0  # the same, at the first step

    is_chat: bool = False  # a chat may turn into an agent's run, once; a run never turns into a chat
    run_since: int = 0  # the step at which it did
    observed_at: int = -2  # a chat's latest step with an observation
    signed: bool = False  # the history holds signed thinking
    has_media: bool = False
    has_cut: bool = False
    anchor_step: int = 0
    chosen_breaks: int = 0
    collapsed: tuple[Collapsed, ...] = ()
    enriched: Enrich = field(default_factory=lambda: Enrich((), "", 0))
    kept: frozenset[bytes] = frozenset()  # the digests of the rules that the prompt shows
    cut_fetches: dict[tuple[str, str], bytes] = field(default_factory=dict)  # by call, the digest of a cut result
    removed: dict[str, int] = field(default_factory=dict)  # by stage, but for tools
    decisions: list[Decision] = field(default_factory=list)

    # Since the last `Send`.
    sent: Sent = field(default_factory=Sent)
    intact: int = 0  # how many leading slots are still as they were sent
    unread: int = 0  # how many slots, at the end, the model has not seen yet
    broke: str = ""  # the cause of the first break
    dropped_thinking: int = 0  # turns

    quoted: set[int] = field(default_factory=set)  # the client's messages whose text the edits since `copy` may hold
    layout: int = 0  # how many times slots were removed or inserted, which moves the others
    memos: dict[type, Any] = field(default_factory=dict)

    def copy(self) -> "View":
        return replace(
            self,
            slots=self.slots.copy(),
            cut_fetches=self.cut_fetches.copy(),
            removed=self.removed.copy(),
            decisions=self.decisions.copy(),
            quoted=set(),
            memos=self.memos.copy(),
        )

    def memo(self, kind: type[Memo]) -> Memo:
        """A proposer's cache, in a named tuple with a default for each field. It is not journaled, and may vanish."""
        known: Memo | None = self.memos.get(kind)
        return kind() if known is None else known

    def remember(self, memo: object) -> None:
        self.memos[type(memo)] = memo

    def start_of_step(self, step: int) -> int:
        return bisect_left(self.slots, step, key=lambda slot: slot.step)

    def end_of_step(self, step: int) -> int:
        return bisect_right(self.slots, step, key=lambda slot: slot.step)

    @property
    def arrived(self) -> range:
        """The slots of the newest step."""
        return range(self.start_of_step(self.step), len(self.slots))

    @property
    def request(self) -> str:
        """What the user said in the newest step."""
        slots = (self.slots[index] for index in self.arrived)
        said = (slot.original.text if slot.kind in (Kind.TASK, Kind.REQUEST) else slot.follow_up for slot in slots)
        return "\n".join(filter(None, said))

    @property
    def briefing_tokens(self) -> int:
        return self.opening_tokens + self.request_tokens

    @property
    def fixed_tokens(self) -> int:
        """The size of what no block, recap or clearing removes."""
        return self.tool_tokens + self.briefing_tokens

    @property
    def system_slots(self) -> list[Slot]:
        """Those that open the prompt."""
        return list(takewhile(lambda slot: slot.kind is Kind.SYSTEM, self.slots))

    @property
    def system_tokens(self) -> int:
        return sum(slot.tokens for slot in self.system_slots)

    @property
    def notes(self) -> list[Note]:
        return [*(note for slot in self.slots if slot.notes for note in slot.notes), *self.enriched.task_state]

    @property
    def collapsed_steps(self) -> int:
        slots = (each for batch in self.collapsed for slot in batch.slots for each in slot.members or (slot,))
        return sum(slot.kind is Kind.TURN and slot.step > 0 and slot.entry.source is not None for slot in slots)

    @property
    def own_tools(self) -> list[str]:
        return [offer.tool.name for offer in self.offers if offer.source is None]

    @property
    def removed_by_stage(self) -> dict[str, int]:
        theirs = sum(offer.tool.tokens for offer in self.offers if offer.source is not None)
        slimmed = self.removed.get("compact", 0) + self.declared_tokens - self.slimmed_tokens
        removed = self.removed | {"compact": slimmed, "prune": self.slimmed_tokens - theirs}
        return {stage: tokens for stage, tokens in removed.items() if tokens}

    @property
    def repeats(self) -> int:
        """How many of the newest step's results the agent fetched again after we had cut them."""
        return sum(slot.refetched and not slot.key for slot in self.slots[self.arrived.start :])

    def prompt(self) -> Prompt:
        return Prompt([slot.entry for slot in self.slots], self.offers)

    def layers(self) -> dict[str, int]:
        sizes = [(slot.kind, slot.own_tokens) for slot in self.slots]
        return layers_of(self.tool_tokens, sizes, (pair for slot in self.slots if slot.added for pair in slot.added))

    def reach(self, edit: int, provider: Provider) -> int:
        """How many leading slots the cache serves if slot `edit` changes too."""
        if edit >= self.intact and not self.broke:
            return self.intact
        return RULES[provider.rule].reach(self.sent.cached, min(edit, self.intact))

    def cached_tokens(self, provider: Provider) -> int:
        """How much of this prompt the cache serves, unless it has expired."""
        if not self.broke:
            return self.sent.tokens
        before, now = ([offer for offer in offers if offer.after is None] for offers in (self.sent.offers, self.offers))
        if before == now:
            reach = self.reach(self.intact, provider)
            late = [offer for offer in self.offers if offer.after is not None and offer.after < reach]
            return sum(offer.tool.tokens for offer in (*now, *late)) + sum(slot.tokens for slot in self.slots[:reach])
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(before, now, strict=False))
        return sum(offer.tool.tokens for offer, _ in shared) if provider.rule == "prefix" else 0
