"""What a break costs and what it saves, in fresh tokens."""

import math
from collections.abc import Mapping
from itertools import accumulate

from trimtab.conversation.steps import Kind
from trimtab.rewrite.agent_stats import steps_left, sure_steps_left
from trimtab.rewrite.choices import Choice
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState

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
# The share of what a block leaves out that the agent reads again.
REREAD_SHARE = 0.05
# The history at which a run counts as long; and the same for a session, which has had several requests or opens
# with as many tools and instructions as only interactive agents have.
LONG_RUN_TOKENS, LONG_SESSION_TOKENS, LARGE_OPENING_TOKENS = 25_000, 6000, 10_000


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


def is_long_run(state: FoldState, settings: Settings) -> bool:
    """Whether blocks take over from clearing in place. They need a tool that can fetch their steps back."""
    policy, work = settings.policy, state.received - state.opening_received
    allowed = policy.history.blocks == "auto" and policy.results.keep_last == "auto" and not settings.breaks_always
    is_session = state.request_step > 0 or state.opening_received >= LARGE_OPENING_TOKENS
    is_long = work >= (LONG_SESSION_TOKENS if is_session else LONG_RUN_TOKENS)
    return allowed and is_long and state.can_fetch and bool(state.provider.read_price)


def break_pays(state: FoldState, start: int, saved: int, breaks_all: bool) -> bool:
    """Whether to remove `saved` tokens from slot `start` on. `breaks_all`: our tools would join the list too."""
    cached = (
        state.report.sent_tokens
        if breaks_all
        else sum(s.tokens for s in state.slots[state.reach(start) : state.intact])
    )
    resent = 0 if state.report.expired else max(cached - saved, 0)
    rereads = state.provider.surcharge(saved * REREAD_SHARE)
    return gain_of_break(state, saved, resent) > rereads and _is_affordable(state, saved, resent)


def best_break(state: FoldState, savings: Mapping[int, int], settings: Settings, breaks_all: bool) -> int | None:
    """The slot from which applying `savings`, by slot, pays best; None if no start pays, or if waiting pays better.

    `breaks_all`: our tools would join the list, so the whole prompt is read again wherever the edits start.
    """
    if state.report.expired:
        return min(savings)
    # By slot, the tokens from there to the end of what is cached.
    behind = [*accumulate((slot.tokens for slot in reversed(state.slots[: state.intact])), initial=0)][::-1]
    best, best_gain, saved, saved_cached = None, 0.0, 0, 0
    for index in sorted(savings, reverse=True):
        saved += savings[index]
        saved_cached += savings[index] if index < state.intact else 0
        lost = behind[0] + state.tool_tokens + OWN_TOOLS_TOKENS if breaks_all else behind[state.reach(index)]
        resent, net = max(lost - saved_cached, 0), saved - (OWN_TOOLS_TOKENS if breaks_all else 0)
        if (gain := gain_of_break(state, net, resent)) > best_gain and _is_affordable(state, net, resent):
            best, best_gain = index, gain
    if best is None or not _is_due(state, {i: saving for i, saving in savings.items() if i >= best}, settings):
        return None
    return best


def _is_affordable(state: FoldState, saved: int, resent: int) -> bool:
    """Whether the run would be only a little behind if it ended now, or as early as this agent's runs ever do.

    Where cuts can be recalled, they are made deeper, and the steps to come are left as the margin for those recalls.
    """
    provider, steps = (
        state.provider,
        0 if state.can_fetch else min(sure_steps_left(state.stats, state.step), SURE_STEPS),
    )
    loss = provider.surcharge(resent) - provider.rent(saved, 1 + steps)
    to_come = provider.rent(state.received, steps)
    return loss <= state.direct_bill - state.sent_bill + LOSS_SHARE * (state.direct_bill + to_come)


def _is_due(state: FoldState, savings: Mapping[int, int], settings: Settings) -> bool:
    """Each break reads the newest steps again, so one large batch beats several small ones that would each pay."""
    slots, last = state.slots, max(savings)
    if last >= state.intact:
        return True
    fresh_until = state.step - (settings.policy.results.min_age if settings.policy.results.keep_last == "auto" else 1)
    waited = sum(saving * (1 + max(fresh_until - slots[index].step, 0)) for index, saving in savings.items())
    overhead = state.provider.surcharge(sum(slot.tokens for slot in slots[last + 1 : state.intact]))
    haste = min(max(state.chosen_breaks - state.step / STEPS_PER_BREAK, 0), 20)
    share = WAIT_SHARE if state.can_fetch else UNFETCHABLE_WAIT_SHARE
    return state.provider.rent(waited) >= (share * overhead + BREAK_TOKENS) * math.pow(HASTE_FACTOR, haste)


def enter_bill(state: FoldState) -> None:
    """Adds the request that `state` stands for to the conversation's two bills."""
    provider, report = state.provider, state.report
    if not state.step and not report.received and state.stats.runs:
        # A known agent's opening is likely to be cached, and then leaves little to set a break against.
        # What our own breakpoint may save there is not counted on.
        theirs, ours = state.declared_tokens + state.system_tokens, state.tool_tokens + state.system_tokens
        state.direct_bill = provider.bill(state.received, theirs if provider.shares_opening else 0)
        state.sent_bill = provider.bill(state.tokens, ours if provider.shares_opening else 0)
        return
    if state.received > report.received:  # a hidden turn costs nothing direct
        state.direct_bill += provider.bill(state.received, 0 if report.expired else report.received)
    state.sent_bill += provider.bill(state.tokens, 0 if report.expired else state.cached_tokens)
