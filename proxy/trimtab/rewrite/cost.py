"""What a break costs and what it saves, in fresh tokens."""

from collections.abc import Mapping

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
