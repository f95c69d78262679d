"""Fits an agent's run to its limit, giving up the least valuable text first.

Each resort proposes nothing unless the prompt is still too large. It stays past the hard limit only when the parts
that we never cut are.
"""

from collections.abc import Callable

from trimtab.conversation.ranking import terms
from trimtab.conversation.steps import Kind
from trimtab.conversation.tokens import count_tokens
from trimtab.rewrite import rules
from trimtab.rewrite.context_tools.definitions import has_reader
from trimtab.rewrite.draft.collapse import collapse_steps, recap_tokens, restate
from trimtab.rewrite.draft.requests import (
    NO_ROOM,
    TOO_LARGE,
    USEFUL_CUT_TOKENS,
    cut_requests,
    drop_attached,
    drop_retrieved,
)
from trimtab.rewrite.draft.results import bare, cleared_at_any_cost, guessed_saving, is_clearable, result_in
from trimtab.rewrite.draft.tool_list import WORTH_PRUNING_TOKENS, ToolList
from trimtab.rewrite.edits import Clear, Cut, Edit
from trimtab.rewrite.facts import Facts, Proposal, Proposer, Stage, required
from trimtab.rewrite.limits import HIGH_WATERMARK, LOW_WATERMARK
from trimtab.rewrite.view import Form, Slot, View
from trimtab.rewrite.write.marks import CUT_MARK_TOKENS, without_refs
from trimtab.rewrite.write.recap import fair_share
from trimtab.rewrite.write.result import cut_result

# Allowances, not measured: the most of the room that the tools, and a request that has to be cut, may take.
TOOLS_SHARE = 0.7
REQUEST_SHARE = 0.8
# In a full window, mere guesses leave this much of the tools' room, so that the next to join force no other cut.
SPARE_SHARE = 0.2
# Under this, our tools would take the room of the result that the model has just asked for.
TINY_WINDOW_TOKENS = 700

Resort = Callable[[View, Facts, int], Proposal | None]  # given the size to come down to


def _past_watermark(resort: Resort, high: float = LOW_WATERMARK) -> Proposer:
    """From above `high`, down to the low watermark."""

    def propose(view: View, facts: Facts) -> Proposal | None:
        fixed, limit = view.fixed_tokens, facts.limit(view) or 0
        low, trigger = (min(limit, fixed + int(share * (limit - fixed))) for share in (LOW_WATERMARK, high))
        return resort(view, facts, low) if view.tokens + facts.wanted > trigger else None

    return propose


def _past_limit(resort: Resort) -> Proposer:
    return lambda view, facts: resort(view, facts, limit) if view.tokens > (limit := facts.limit(view) or 0) else None


def _before_refusal(resort: Resort) -> Proposer:
    return lambda view, facts: resort(view, facts, hard) if (hard := facts.limits.hard) and view.tokens > hard else None


def _drop_retrieved(view: View, facts: Facts) -> Proposal | None:
    earlier = (i for i, slot in enumerate(view.slots) if slot.kind is Kind.REQUEST and slot.step < view.request_step)
    return drop_retrieved(earlier, view, facts)


def _clear_oldest(view: View, facts: Facts, target: int) -> Proposal | None:
    """Oldest first, but last those that match the current request, and never those that were fetched again."""
    request = next((slot for slot in reversed(view.slots) if slot.kind in (Kind.TASK, Kind.REQUEST)), None)
    wanted = set(terms(request.text[:2000])) if request else set()

    def matches_request(slot: Slot) -> bool:
        about = f"{slot.call.arguments[:500] if slot.call else ''} {slot.text[:1000]}"
        return len(wanted.intersection(terms(about))) * 3 >= max(len(wanted), 1)

    results = [
        (matches_request(slot), index)
        for index, slot in enumerate(view.slots)
        if slot.step < view.step and not slot.refetched and is_clearable(slot, facts)
    ]
    batch, excess = [], view.tokens - target
    for _, index in sorted(results):
        if excess <= 0:
            break
        batch.append(index)
        excess -= guessed_saving(view.slots[index], facts, forced=True)
    return required("clear", NO_ROOM, "overflow", cleared_at_any_cost(sorted(batch), view, facts))


def _clear_older_fetches(view: View, facts: Facts, limit: int) -> Proposal | None:
    """Clears all but the newest of several fetches of one thing."""
    fetches = [(i, slot) for i, slot in enumerate(view.slots) if slot.refetched and slot.form is not Form.CLEARED]
    newest = {slot.call[:2]: index for index, slot in fetches if slot.call}.values()
    older = [
        i for i, slot in fetches if i not in newest and slot.step < view.step and not rules.is_protected(slot, facts)
    ]
    return required("clear", NO_ROOM, "overflow", cleared_at_any_cost(older, view, facts))


def _clear_all_read(view: View, facts: Facts, limit: int) -> Proposal | None:
    """Clears every result that the model has read, so that none crowds out the answer to a recall."""
    read = enumerate(view.slots[: len(view.slots) - view.unread])
    results = [
        (i, slot) for i, slot in read if slot.kind is Kind.RESULT and slot.ref and not rules.is_protected(slot, facts)
    ]
    edits = [edit for index, slot in results if (edit := bare(index, slot, facts)).tokens < slot.own_tokens]
    return required("clear", NO_ROOM, "overflow", edits)


def _collapse_oldest(view: View, facts: Facts, target: int) -> Proposal | None:
    """A result that was fetched again stays for as long as the prompt fits with it."""
    last = _last_to_collapse(view, target)
    refetched = [slot.step for slot in view.slots if slot.refetched and slot.form is Form.WHOLE and slot.step <= last]
    if refetched and _last_to_collapse(view, (target + (facts.limit(view) or 0)) // 2) < refetched[-1]:
        last = refetched[-1] - 1
    return required("window", NO_ROOM, "overflow", collapse_steps(last, view, facts))


def _last_to_collapse(view: View, target: int) -> int:
    """The fewest old steps whose going brings the prompt down to `target`. Never the newest."""
    excess = view.tokens - target
    for slot in view.slots:
        if slot.step and slot.kind in (Kind.TURN, Kind.RESULT) and (excess := excess - slot.tokens) <= 0:
            return min(slot.step, view.step - 1)
    return view.step - 1


def _collapse_earlier(keep_answer: bool) -> Resort:
    return lambda view, facts, _: required(
        "window", NO_ROOM, "overflow", collapse_steps(view.step - 1, view, facts, keep_answer)
    )


def _collapse_large_turn(view: View, facts: Facts, hard: int) -> Proposal | None:
    """For a turn of the model's that crowds out its results or the user's words. It takes no mark, so it goes whole."""
    turns = sum(slot.tokens for slot in view.slots if slot.kind is Kind.TURN)
    room = hard - view.fixed_tokens - CUT_MARK_TOKENS * (1 + sum(slot.kind is Kind.RESULT for slot in view.slots))
    return _collapse_newest(view, facts, hard) if turns > (room if room >= 0 else room + view.request_tokens) else None


def _collapse_newest(view: View, facts: Facts, hard: int) -> Proposal | None:
    """Where even a small step has no room, a refusal helps more."""
    work = (slot for slot in view.slots[view.arrived.start :] if slot.kind in (Kind.TURN, Kind.RESULT))
    size = sum(min(slot.tokens, CUT_MARK_TOKENS) if slot.kind is Kind.RESULT else slot.tokens for slot in work)
    edits = collapse_steps(view.step, view, facts, keep_answer=False) if size > USEFUL_CUT_TOKENS else []
    return required("window", NO_ROOM, "overflow", edits)


def _shrink_recap(view: View, facts: Facts, hard: int) -> Proposal | None:
    room = max(recap_tokens(view) - (view.tokens - hard) - 2 * CUT_MARK_TOKENS, 0)
    return required("window", NO_ROOM, "overflow", restate(room, view, facts))


def _cut_results(least: int) -> Resort:
    """Cuts the middles of the longest results, to no less than `least` tokens each."""

    def resort(view: View, facts: Facts, limit: int) -> Proposal | None:
        results = {i: slot for i, slot in enumerate(view.slots) if slot.kind is Kind.RESULT and rules.may_reword(slot)}
        sizes = {index: count_tokens(slot.body) for index, slot in results.items() if slot.form is not Form.CLEARED}
        cap = max(fair_share(list(sizes.values()), sum(sizes.values()) - (view.tokens - limit) - len(sizes)), least)
        longest = ((index, results[index]) for index, size in sizes.items() if size > cap)
        cuts = ((slot, Cut(index, *slot.worded(cut_result(result_in(slot, facts), cap)))) for index, slot in longest)
        return required("cut", TOO_LARGE, "overflow", (edit for slot, edit in cuts if edit.tokens < slot.own_tokens))

    return resort


def _cut_requests(view: View, facts: Facts, hard: int) -> Proposal | None:
    """Cuts the user's messages after the first, far enough to leave room for the reply and for work on them."""
    said = [index for index, slot in enumerate(view.slots) if slot.kind in (Kind.REQUEST, Kind.TASK)]
    later = said[1:] if said and view.slots[said[0]].kind is Kind.TASK else said
    rest = view.tokens - sum(view.slots[index].own_tokens for index in later)
    limit = facts.limits.of_window(rest) or hard
    target = min(limit, rest + int(REQUEST_SHARE * (limit - rest)))
    return cut_requests(later, view.tokens - target, CUT_MARK_TOKENS, view, facts)


def _prune_to_share(view: View, facts: Facts) -> Proposal | None:
    briefing = view.briefing_tokens
    allowance = int(TOOLS_SHARE * ((facts.limits.beside(briefing, 0) or 0) - briefing))
    return _prune(allowance, view, facts, keep_core=True) if 0 < allowance < view.tool_tokens else None


def _prune(allowance: int, view: View, facts: Facts, keep_core: bool = False) -> Proposal | None:
    """Cuts the list to `allowance` tokens. The core tools go last, or with `keep_core` never."""
    if not view.offers:
        return None
    tools = ToolList(view, facts)
    index, offered = tools.index, tools.offered()
    said = (slot.text if slot.kind in (Kind.TASK, Kind.REQUEST) else slot.follow_up for slot in reversed(view.slots))
    # A large set is cut to what the run is likely to call. A small set is all the agent's own, and keeps what fits.
    fill = index.allowed_tokens <= WORTH_PRUNING_TOKENS or not tools.searchable
    wanted = [*index.core, *(place for name in reversed(view.pruning.found) for place in index.places_of([name]))]
    wanted += tools.forecast().by_need(next(filter(None, said), ""), fill)
    kept = tools.indispensable().union(index.core if keep_core else ()) & offered
    room = allowance - view.tool_tokens + index.tokens_of(offered - kept)
    for place in tools.long_uncalled() if room < 0 and _only_tools_can_go(view) else ():
        if room < SPARE_SHARE * allowance and place in kept and not (keep_core and place in index.core):
            kept.remove(place)
            room += index.tools[place].tokens
    sure = {*index.core, *index.places_of(name for name, _ in view.stats.tools)}
    for place in wanted:
        spare = 0 if place in sure else SPARE_SHARE * allowance
        fits = index.tools[place].tokens + spare <= room and len(kept) < tools.cap
        if place in offered and place not in kept and (fits or not kept):
            kept.add(place)
            room -= index.tools[place].tokens
    if kept < offered:
        tools.note(active=True, forced=True)
        tools.keep(kept)
        tools.joins_after = None  # the list changes anyway
        tools.offer_search()
    return required("prune", NO_ROOM, "overflow", tools.edits())


def _only_tools_can_go(view: View) -> bool:
    """Whether earlier steps are collapsed and the tools outweigh the rest, so that only a refusal is left."""
    has_work = any(slot.kind is Kind.RESULT and slot.step < view.step for slot in view.slots)
    return bool(view.collapsed) and not has_work and view.tool_tokens > view.tokens - view.fixed_tokens


def _withdraw_own_tools(view: View, facts: Facts, hard: int) -> Proposal | None:
    """In a window this small, a request without them is better than a refusal."""
    if not view.own_tools:
        return None
    tools = ToolList(view, facts)
    if tools.offered() or not facts.conversation.must_call:
        tools.offers = [offer for offer in tools.offers if offer.source is not None]
    return required("own_tools", "no room for them", "overflow", tools.edits())


def _hide_refs(view: View, facts: Facts) -> Proposal | None:
    """Takes the references out of the marks, after the tools that follow them were withdrawn."""
    if not facts.can_fetch or has_reader(view):
        return None
    edits = list[Edit]()
    for index, slot in enumerate(view.slots):
        if slot.form is not Form.WHOLE and (body := without_refs(slot.body, [slot.ref])) != slot.body:
            edits.append((Clear if slot.form is Form.CLEARED else Cut)(index, *slot.worded(body)))
    shown = next((slot.recap for slot in view.slots if slot.recap), "")
    edits += restate(count_tokens(shown.partition("\n")[2]), view, facts) if "ref=" in shown.partition("\n")[0] else []
    return required("own_tools", "", "overflow", edits)


TO_MAKE_ROOM: tuple[Stage, ...] = (
    ("cut", _drop_retrieved),
    ("clear", _past_watermark(_clear_oldest)),
    ("prune", _prune_to_share),
    ("clear", _past_limit(_clear_older_fetches)),
    ("window", _past_watermark(_collapse_oldest, HIGH_WATERMARK)),
)
# A cut seldom counts exactly as planned, our tools join with the first, and a copy that pointed at cut text grows.
# So results are cut up to three times.
TO_FIT: tuple[Stage, ...] = (
    *TO_MAKE_ROOM,
    # These leave the newest step, and all that the user said last.
    ("window", _past_limit(_collapse_earlier(keep_answer=True))),
    ("clear", _past_limit(_clear_all_read)),
    *[("cut", _past_limit(_cut_results(USEFUL_CUT_TOKENS)))] * 3,
    ("notes", _past_limit(lambda view, facts, _: drop_attached(range(len(view.slots)), view))),
    ("window", _past_limit(_collapse_earlier(keep_answer=False))),
    # These leave only what is never cut.
    ("prune", _before_refusal(lambda view, facts, hard: _prune(view.tool_tokens - view.tokens + hard, view, facts))),
    (
        "own_tools",
        _before_refusal(lambda v, f, hard: _withdraw_own_tools(v, f, hard) if hard < TINY_WINDOW_TOKENS else None),
    ),
    ("window", _before_refusal(_collapse_large_turn)),
    ("cut", _before_refusal(lambda v, f, hard: _cut_requests(v, f, hard) if v.fixed_tokens > hard else None)),
    *[("cut", _before_refusal(_cut_results(CUT_MARK_TOKENS)))] * 3,
    ("window", _before_refusal(_shrink_recap)),
    *[("cut", _before_refusal(_cut_requests))] * 2,
    ("window", _before_refusal(_collapse_newest)),
    ("window", _before_refusal(_shrink_recap)),
    ("own_tools", _before_refusal(_withdraw_own_tools)),
    ("own_tools", _hide_refs),
)
