"""All that a decision takes from outside the prompt, and the terms on which proposers and the strategy meet."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from trimtab.conversation.model import Conversation
from trimtab.conversation.steps import Kind
from trimtab.policy.schema import Policy
from trimtab.providers.provider import Provider
from trimtab.rewrite.edits import Change, Edit, Enrich, Note
from trimtab.rewrite.limits import Limits
from trimtab.rewrite.view import View


class Balance(NamedTuple):
    """A conversation's prompt bill so far, in plain input tokens by our count."""

    direct: float = 0.0
    sent: float = 0.0


class Need(Enum):
    REQUIRED = auto()  # by the window, the protocol or the policy, whatever it costs
    WISH = auto()  # it makes a better prompt, and is worth what has been saved so far
    SAVING = auto()  # it is worth a break only if it pays


class Estimate(NamedTuple):
    """What a cut would save."""

    savings: Mapping[int, int]  # by slot, the tokens that go for good; it names the first and the last that change
    divisible: bool = True  # the cut may begin at any of these slots, and leave those before it
    reread_share: float = 0.0  # of those tokens, what the agent is likely to read again
    adds_tools: bool = False  # our tools would join the opening list, so the whole prompt is read again


class Proposal(NamedTuple):
    change: Change
    need: Need
    estimate: Estimate | None = None  # of a saving


class Quote(NamedTuple):
    """The strategy's answer to an estimate that pays."""

    start: int  # the slot at which the cut should begin
    gain: float  # in plain input tokens


Strategy = Callable[[Estimate, View, "Facts"], Quote | None]
Proposer = Callable[[View, "Facts"], Proposal | None]
# A label for failures, and the proposers of which at most one has its way.
Stage = tuple[str, *tuple[Proposer, ...]]


def required(stage: str, reason: str, cause: str, edits: Iterable[Edit]) -> Proposal | None:
    """None if there is no edit."""
    change = Change(tuple(edits), stage, reason, cause)
    return Proposal(change, Need.REQUIRED) if change.edits else None


def wish(stage: str, reason: str, cause: str, edits: Iterable[Edit]) -> Proposal | None:
    """None if there is no edit."""
    change = Change(tuple(edits), stage, reason, cause)
    return Proposal(change, Need.WISH) if change.edits else None


@dataclass(frozen=True, slots=True)
class Facts:
    conversation: Conversation
    policy: Policy
    provider: Provider
    strategy: Strategy
    limits: Limits = field(default_factory=Limits)
    balance: Balance = field(default_factory=Balance)
    expired: bool = False  # the pause has outlasted the client's entries, so a break after `long` is free
    long: int = 0  # how many leading slots were left in a long-lived entry, which outlasts `expired`
    long_prompt_tokens: int = 0  # by our count, the size past which the provider charges more; 0 if it never does
    hold: bool = False  # no break by choice: the conversation is losing money, or the cache is not what we think
    must_extend: bool = False  # the request is the agent's own compaction, or has to repeat an earlier one
    can_answer: bool = True  # whether the path can answer calls of our own tools
    stale_thinking: bool = False  # the upstream no longer accepts the history's signed thinking
    notes: tuple[Note, ...] = ()  # for the newest request of the user's
    deleted_notes: frozenset[str] = frozenset()
    enrichment: Enrich | None = None  # for the recap
    wanted: int = 0  # tokens to make room for

    @property
    def breaks_always(self) -> bool:
        return self.policy.cache.breaks == "always"

    @property
    def can_fetch(self) -> bool:
        """Whether a tool of ours may be offered that follows a mark's reference."""
        return self.may_offer("recall") or self.may_offer("ask")

    def may_offer(self, own_tool: str) -> bool:
        conversation, policy = self.conversation, self.policy
        answerable = self.can_answer and conversation.choices == 1 and bool(conversation.toolset.tools)
        return answerable and own_tool in policy.own_tools and (own_tool != "remember" or policy.notes.enabled)

    def shown_ref(self, ref: str) -> str:
        """The reference for a mark to show: none where the model could not follow it."""
        return ref if self.can_fetch else ""

    def limit(self, view: View) -> int | None:
        """The size that the prompt should fit in. A chat's opening can go, so it is no fixed part."""
        if self.limits.soft is None and self.limits.budget is None:
            return None
        if view.is_chat:
            task = sum(slot.own_tokens for slot in view.slots[: view.end_of_step(0)] if slot.kind is Kind.TASK)
            return self.limits.beside(view.briefing_tokens - task, 0)
        return self.limits.beside(view.briefing_tokens, view.tool_tokens)

    def cached(self, view: View) -> int:
        """How many leading slots the cache still holds."""
        if not self.expired:
            return view.intact
        return self.long if self.long <= view.intact else view.reach(view.intact, self.provider)

    def quote(self, estimate: Estimate, view: View) -> Quote | None:
        """Excerpts take time to write, so a proposer asks first whether a guess at their size would pay."""
        return self.strategy(estimate, view, self) if estimate.savings else None
