"""What a break costs and what it saves, in fresh tokens."""

import math
from collections.abc import Mapping

from trimtab.conversation.steps import Kind
from trimtab.rewrite.agent_stats import steps_left
from trimtab.rewrite.choices import Choice
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState

# About what the recall tool adds to every prompt.
OWN_TOOLS_TOKENS = 100
# A break is due once keeping the stale text has cost this share of what the break reads again for nothing...
WAIT_SHARE = 0.2
# ...and this many fresh tokens more, since real caches come in blocks and take time to fill.
BREAK_TOKENS = 20
# Breaks stay rare: each one beyond this pace multiplies what the next must be worth.
STEPS_PER_BREAK = 7
HASTE_FACTOR = 2.5


def may_break(state: FoldState, choice: Choice, settings: Settings) -> bool:
    """Whether this step may change what was sent by choice. Bound thinking outranks `breaks: always`."""
    if state.is_bound:
        turn = next((slot for slot in reversed(state.slots) if slot.kind is Kind.TURN), None)
        if settings.policy.history.thinking == "keep" or (turn and turn.original.calls):
            return False
    return settings.breaks_always or (bool(state.provider.read_price) and not choice.hold)


def gain_of_break(state: FoldState, saved: int, resent: int) -> float:
    """`saved` tokens go for good; `resent` tokens that were cached are read again at full price."""
    return state.provider.rent(saved, 1 + steps_left(state.stats, state.step)) - state.provider.surcharge(resent)


def best_break(state: FoldState, savings: Mapping[int, int], settings: Settings, breaks_all: bool) -> int | None:
    """The slot from which applying `savings`, by slot, pays best; None if no start pays, or if waiting pays better.

    `breaks_all`: our tools would join the list, so the whole prompt is read again wherever the edits start.
    """
    keeping, resending = gain_of_break(state, 1, 0), state.provider.surcharge(1)
    slots, first = state.slots, min(savings)
    best, best_gain, saved, resent = None, 0.0, 0, 0
    for index in range(len(slots) - 1, first - 1, -1):
        saving = savings.get(index, 0)
        saved += saving
        if index < state.intact:
            resent += slots[index].tokens - saving
        if saving and not breaks_all and (gain := saved * keeping - resent * resending) > best_gain:
            best, best_gain = index, gain
    if breaks_all:
        cached = state.tokens - state.tool_tokens - sum(slot.tokens for slot in slots[state.intact :])
        best = first if (saved - OWN_TOOLS_TOKENS) * keeping > max(cached - saved, 0) * resending else None
    if best is None or not _is_due(state, {i: saving for i, saving in savings.items() if i >= best}, settings):
        return None
    return best


def _is_due(state: FoldState, savings: Mapping[int, int], settings: Settings) -> bool:
    """Each break reads the newest steps again, so one large batch beats several small ones that would each pay."""
    slots, last = state.slots, max(savings)
    if last >= state.intact:
        return True
    fresh_until = state.step - (settings.policy.results.min_age if settings.policy.results.keep_last == "auto" else 1)
    waited = sum(saving * (1 + max(fresh_until - slots[index].step, 0)) for index, saving in savings.items())
    overhead = state.provider.surcharge(sum(slot.tokens for slot in slots[last + 1 : state.intact]))
    haste = min(max(state.chosen_breaks - state.step / STEPS_PER_BREAK, 0), 20)
    return state.provider.rent(waited) >= (WAIT_SHARE * overhead + BREAK_TOKENS) * math.pow(HASTE_FACTOR, haste)


def enter_bill(state: FoldState) -> None:
    """Adds the request that `state` stands for to the conversation's two bills."""
    provider, report = state.provider, state.report
    if state.received > report.received:  # a hidden turn costs nothing direct
        state.direct_bill += provider.bill(state.received, 0 if report.expired else report.received)
    state.sent_bill += provider.bill(state.tokens, 0 if report.expired else state.cached_tokens)
