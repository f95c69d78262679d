"""Where the next break by choice will begin. A breakpoint there keeps all before it in the cache."""

from trimtab.conversation.steps import Kind
from trimtab.rewrite.breakpoints import Layout
from trimtab.rewrite.edits import Send
from trimtab.rewrite.facts import Facts
from trimtab.rewrite.view import Form, View

# With less history than this there is no pressure, and cutting only makes a model run its commands again.
PRESSURE_TOKENS = 3500
# A bound on the search for the first result, which keeps a long chat linear.
REACH_SLOTS = 500
# The work after which blocks take over from clearing: in one task, and in a session of many or behind a large opening.
# There a re-read costs a step on a large prompt. On 15 recorded Claude Code runs, clearing between blocks as well saved
# no tokens to speak of, and its re-reads raised the bill by 0.03 to 0.04 of direct.
LONG_RUN_TOKENS, LONG_SESSION_TOKENS, LARGE_OPENING_TOKENS = 25_000, 6000, 10_000


def has_pressure(view: View) -> bool:
    return view.received - view.opening_received >= PRESSURE_TOKENS


def is_long_run(view: View, facts: Facts) -> bool:
    policy, work = facts.policy, view.received - view.opening_received
    allowed = policy.history.blocks == "auto" and policy.results.keep_last == "auto" and not facts.breaks_always
    is_session = view.request_step > 0 or view.opening_received >= LARGE_OPENING_TOKENS
    is_long = work >= (LONG_SESSION_TOKENS if is_session else LONG_RUN_TOKENS)
    return allowed and is_long and facts.can_fetch and bool(facts.provider.read_price)


def anchor_of(view: View, facts: Facts) -> int:
    """How many leading slots that break leaves alone; 0 while none is in sight."""
    if facts.policy.results.keep_last == "off" or not (view.anchor_step or has_pressure(view)):
        return 0
    slots, start = view.slots, view.end_of_step(view.anchor_step)
    results = (slots[index] for index in range(start, len(slots))[:REACH_SLOTS] if slots[index].kind is Kind.RESULT)
    first = next((slot for slot in results if slot.form is not Form.CLEARED and not slot.locked), None)
    return view.start_of_step(first.step) if first else start if view.anchor_step else 0


def send(view: View, facts: Facts, with_anchor: bool = True) -> Send:
    return Send(anchor_of(view, facts) if with_anchor and facts.provider.takes_breakpoints else 0)


def cache_layout(view: View, facts: Facts) -> Layout:
    reach, anchor = view.reach(view.intact, facts.provider), anchor_of(view, facts)
    # What has come through a pause with no cut in sight is likely to come through the next one too.
    is_cut = facts.policy.results.keep_last != "off" and (anchor > 0 or not facts.expired)
    long = facts.long if facts.long <= view.intact else min(facts.long, reach)
    return Layout(long if facts.expired else reach, anchor, long, bool(view.broke), is_cut)
