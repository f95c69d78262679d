"""What a break costs and what it saves, in fresh tokens."""

import math
from collections.abc import Mapping

from trimtab.conversation.steps import Kind
from trimtab.rewrite.agent_stats import steps_left
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState
from trimtab.rewrite.tools.memo import Pruning

# About what the recall tool adds to every prompt.
OWN_TOOLS_TOKENS = 100
# A break is due once keeping the stale text has cost this share of what the break reads again for nothing...
WAIT_SHARE = 0.2
# ...and this many fresh tokens more, since real caches come in blocks and take time to fill.
BREAK_TOKENS = 20
# Breaks stay rare: each one beyond this pace multiplies what the next must be worth.
STEPS_PER_BREAK = 7
HASTE_FACTOR = 2.5


def gain_of_break(state: FoldState, saved: int, resent: int, settings: Settings) -> float:
    """`saved` tokens go for good; `resent` tokens that were cached are read again at full price."""
    return saved * _price_of_keeping(state, settings) - resent * _price_of_resending(settings)


def best_break(state: FoldState, savings: Mapping[int, int], settings: Settings, breaks_all: bool) -> int | None:
    """The slot from which applying `savings`, by slot, pays best; None if no start pays, or if waiting pays better.

    `breaks_all`: our tools would join the list, so the whole prompt is read again wherever the edits start.
    """
    keeping, resending = _price_of_keeping(state, settings), _price_of_resending(settings)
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
    overhead = sum(slot.tokens for slot in slots[last + 1 : state.intact]) * _price_of_resending(settings)
    haste = min(max(state.chosen_breaks - state.step / STEPS_PER_BREAK, 0), 20)
    return waited * settings.read_price >= (WAIT_SHARE * overhead + BREAK_TOKENS) * math.pow(HASTE_FACTOR, haste)


def _price_of_keeping(state: FoldState, settings: Settings) -> float:
    return settings.read_price * (1 + steps_left(state.stats, state.step))


def _price_of_resending(settings: Settings) -> float:
    return settings.write_price - settings.read_price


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


def bills_of(before: FoldState | None, after: FoldState, settings: Settings, lost_cache: bool) -> tuple[float, float]:
    """The newest step's prompt bill going direct, and through us. `before`: None if no earlier step was ever sent."""
    if before:
        cached_direct, cached = before.received, 0 if lost_cache else shared_tokens(before, after)
    elif after.stats.runs:
        # A known agent's tools and system prompt are cached from its last run, unless we chose other tools this time.
        system = sum(slot.tokens for slot in after.slots if slot.kind is Kind.SYSTEM)
        cached_direct = after.received - sum(slot.original.tokens for slot in after.slots) + system
        cached = 0 if after.memo(Pruning).varies else after.tool_tokens + system
    else:
        cached_direct = cached = 0
    return bill(after.received, cached_direct, settings), bill(after.tokens, cached, settings)
