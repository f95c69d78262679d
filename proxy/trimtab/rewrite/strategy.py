"""The strategy: what a cut gains by the provider's prices, and whether now is the time for it.

Each step, stale tokens cost `read_price` each to keep. A break costs `write_price - read_price` for each token after
the last entry that the cache can still serve. Another strategy is one function of this signature, given to `Engine`.
"""

import math
from collections.abc import Mapping
from itertools import accumulate

from trimtab.rewrite.agent_stats import steps_left, sure_steps_left
from trimtab.rewrite.facts import Estimate, Facts, Quote
from trimtab.rewrite.view import View

# The numbers here were measured on 92 recorded runs of coding and MCP agents, billed by each provider's own rules.
# About what the recall tool adds to every prompt.
OWN_TOOLS_TOKENS = 100
# A break is due once keeping the stale text has cost this share of what the break reads again for nothing, or the
# second share where the model has no way to recall what goes...
WAIT_SHARE, UNFETCHABLE_WAIT_SHARE = 1.0, 2.0
# ...and this many fresh tokens more, since real caches come in blocks and take time to fill.
BREAK_TOKENS = 20
# Breaks stay rare: each one beyond this pace multiplies what the next must be worth.
STEPS_PER_BREAK = 10
HASTE_FACTOR = 2.5
# The most that a run may be behind after a break, as a share of its direct bill.
LOSS_SHARE = 0.08
SURE_STEPS = 12


def when_it_pays(estimate: Estimate, view: View, facts: Facts) -> Quote | None:
    """The start from which a cut gains most; None if none pays, or if waiting pays better."""
    provider, savings = facts.provider, estimate.savings
    if facts.hold or not provider.read_price:
        return None
    cached = facts.cached(view)
    # By slot, the tokens from there to the end of what is cached.
    behind = [*accumulate((slot.tokens for slot in reversed(view.slots[:cached])), initial=0)][::-1]
    added, first = OWN_TOOLS_TOKENS if estimate.adds_tools else 0, min(savings)
    steps = 1 + steps_left(view.stats, view.step)
    best, saved, saved_cached = None, 0, 0
    for index in sorted(savings, reverse=True):
        saved += savings[index]
        saved_cached += savings[index] if index < cached else 0
        if not estimate.divisible and index != first:
            continue
        lost = behind[min(view.reach(index, provider), cached)]
        if estimate.adds_tools and cached:
            lost = behind[0] + view.tool_tokens + added
        resent = max(lost - saved_cached, 0)
        gain = provider.rent(saved - added, steps) - provider.surcharge(resent + saved * estimate.reread_share)
        gain += _long_prompt_gain(saved - added, steps, view, facts) - _long_write_cost(index, saved, view, facts)
        if gain > (best.gain if best else 0) and (not resent or _is_affordable(saved - added, resent, view, facts)):
            best = Quote(index, gain)
    if best is None or facts.expired:
        return best
    chosen = {index: saving for index, saving in savings.items() if index >= best.start}
    avoids_long_prompt = view.tokens - sum(chosen.values()) <= facts.long_prompt_tokens < view.tokens
    return best if not cached or avoids_long_prompt or _is_due(chosen, view, facts) else None


def _long_write_cost(start: int, saved: int, view: View, facts: Facts) -> float:
    """What it costs on top of a break to write again, for the long lifetime, what had that lifetime already."""
    provider, long = facts.provider, min(facts.long, view.intact)
    if start >= long or not provider.long_lifetime:
        return 0
    lost = sum(slot.tokens for slot in view.slots[view.reach(start, provider) : long])
    return max(lost - saved, 0) * (provider.long_write_price - provider.write_price)


def _long_prompt_gain(saved: int, steps: float, view: View, facts: Facts) -> float:
    """Past a size, some providers charge more for all of a prompt. A cut puts off the step that gets there."""
    threshold, provider = facts.long_prompt_tokens, facts.provider
    if not threshold:
        return 0
    growth = max((view.received - view.opening_received) / max(view.step, 1), 1)

    def steps_below(tokens: int) -> float:
        return min(1 + (threshold - tokens) / growth, steps) if tokens <= threshold else 0

    extra = (provider.long_prompt_factor - 1) * provider.bill(threshold, threshold - growth)
    return extra * (steps_below(view.tokens - saved) - steps_below(view.tokens))


def _is_affordable(saved: int, resent: int, view: View, facts: Facts) -> bool:
    """Whether the run would be only a little behind if it ended now, or as early as this agent's runs ever do.

    Where cuts can be recalled, they are made deeper, and the steps to come are left as the margin for those recalls.
    """
    provider, (direct, sent) = facts.provider, facts.balance
    steps = 0 if facts.can_fetch else min(sure_steps_left(view.stats, view.step), SURE_STEPS)
    loss = provider.surcharge(resent) - provider.rent(saved, 1 + steps)
    return loss <= direct - sent + LOSS_SHARE * (direct + provider.rent(view.received, steps))


def _is_due(savings: Mapping[int, int], view: View, facts: Facts) -> bool:
    """Each break reads the newest steps again, so one large batch beats several small ones that would each pay."""
    slots, last, policy = view.slots, max(savings), facts.policy.results
    if last >= view.intact:
        return True
    fresh_until = view.step - (policy.min_age if policy.keep_last == "auto" else 1)
    waited = sum(saving * (1 + max(fresh_until - slots[index].step, 0)) for index, saving in savings.items())
    overhead = facts.provider.surcharge(sum(slot.tokens for slot in slots[last + 1 : view.intact]))
    haste = min(max(view.chosen_breaks - view.step / STEPS_PER_BREAK, 0), 20)
    share = WAIT_SHARE if facts.can_fetch else UNFETCHABLE_WAIT_SHARE
    return facts.provider.rent(waited) >= (share * overhead + BREAK_TOKENS) * math.pow(HASTE_FACTOR, haste)
