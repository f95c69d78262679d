"""What a break costs and what it saves, in fresh tokens."""

from collections.abc import Mapping

from trimtab.conversation.steps import Kind
from trimtab.rewrite.habits import steps_left
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState

# A break that only just pays now would pay better later, with more to clear in the same stroke.
PATIENCE = 0.6


def gain_of_break(state: FoldState, saved: int, resent: int, settings: Settings) -> float:
    """`saved` tokens go for good; `resent` tokens that were cached are read again at full price."""
    steps = 1 + PATIENCE * steps_left(state.habits, state.step)
    return saved * settings.read_price * steps - resent * (settings.write_price - settings.read_price)


def best_break(state: FoldState, savings: Mapping[int, int], settings: Settings, breaks_all: bool) -> int | None:
    """The slot from which applying `savings`, by slot, pays best; None if no start pays.

    `breaks_all`: our tools would join the list, so the whole prompt is read again wherever the edits start.
    """
    first = 0 if breaks_all else min(savings)
    best, best_gain, saved, resent = None, 0.0, 0, 0
    for index in range(len(state.slots) - 1, first - 1, -1):
        saving = savings.get(index, 0)
        saved += saving
        if index < state.intact:
            resent += state.slots[index].tokens - saving
        if index == first or (saving and not breaks_all):
            gain = gain_of_break(state, saved, resent, settings)
            if gain > best_gain:
                best, best_gain = index, gain
    return best


def shared_tokens(before: FoldState, after: FoldState) -> int:
    """How much of the later prompt a prefix cache holds from the earlier one."""
    shared = 0
    if before.offers is not after.offers:
        for old_offer, new_offer in zip(before.offers, after.offers, strict=False):
            if old_offer != new_offer:
                break
            shared += old_offer.tool.tokens
        return shared
    for old, new in zip(before.slots, after.slots, strict=False):
        if old.entry is not new.entry and old.entry != new.entry:
            break
        shared += old.tokens
    return shared + before.tool_tokens


def bill(tokens: int, cached: int, settings: Settings) -> float:
    cached = min(cached, tokens)
    return cached * settings.read_price + (tokens - cached) * settings.write_price


def bills_of(before: FoldState, after: FoldState, settings: Settings, lost_cache: bool) -> tuple[float, float]:
    """The newest step's prompt bill going direct, and through us."""
    if after.step:
        cached_direct, cached = before.received, 0 if lost_cache else shared_tokens(before, after)
    elif after.habits.runs:
        # A known agent's tools and system prompt are cached from its last run, unless we chose other tools this time.
        system = sum(slot.tokens for slot in after.slots if slot.kind is Kind.SYSTEM)
        cached_direct = after.received - sum(slot.original.tokens for slot in after.slots) + system
        learned = {name for name, _ in after.habits.tools}
        steady = not after.pruned or all(offer.source is None or offer.tool.name in learned for offer in after.offers)
        cached = after.tool_tokens + system if steady else 0
    else:
        cached_direct = cached = 0
    return bill(after.received, cached_direct, settings), bill(after.tokens, cached, settings)
