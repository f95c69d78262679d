"""Old results give way to a mark and an excerpt, in their places, in batches that repay the cache they break."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.anchor import has_pressure, is_long_run
from trimtab.rewrite.context_tools.definitions import cut_adds_tools
from trimtab.rewrite.draft.results import cleared_at_any_cost, drafts, guessed_saving, is_clearable, is_command_output
from trimtab.rewrite.edits import Anchor, Change, Clear, MissCut
from trimtab.rewrite.facts import Estimate, Facts, Need, Proposal, wish
from trimtab.rewrite.view import Form, Slot, View

# A file or record of this size stays this many times `min_age`. On 31 recorded coding runs, recalls of such results
# within six steps were the cause of every run that cost over 1.1 of direct.
LARGE_TOKENS, LARGE_AGE = 1500, 3
# How many steps longer a result stays once the model has fetched it again.
REFETCHED_STEPS = 8
# Older results are not weighed again, which keeps a long history linear.
REACH_SLOTS = 240
# Each step reads these for every slot in reach, and an enum's attributes are slow to look up.
_RESULT, _CLEARED = Kind.RESULT, Form.CLEARED


class _Worth(NamedTuple):
    """What clearing each result would save: first by a guess, and then as its excerpt proved."""

    by_name: Mapping[str, int] = MappingProxyType({})


def clear_results(view: View, facts: Facts) -> Proposal | None:
    if facts.policy.results.keep_last == "off" or is_long_run(view, facts) or not rules.may_break(view, facts):
        return None
    if facts.breaks_always:
        edits = cleared_at_any_cost(_stale(view, facts), view, facts)
        return _proposal(edits, Estimate({}), "older than the results that the policy keeps", view, facts)
    if not has_pressure(view) or not facts.provider.read_price:
        return None
    slots, stale = (
        view.slots,
        [index for index in _stale(view, facts) if not _is_in_use(view.slots[index], view, facts)],
    )
    known, borrowed, adds_tools = view.memo(_Worth).by_name, _borrowed(stale, view), cut_adds_tools(view, facts)
    worth = {
        slot.name: known[slot.name] if slot.name in known else guessed_saving(slot, facts, forced=False)
        for slot in map(slots.__getitem__, stale)
    }
    view.remember(_Worth(worth))

    def estimate_of(indices: Iterable[int]) -> Estimate:
        savings = ((index, worth[slots[index].name] - borrowed.get(slots[index].name, 0)) for index in indices)
        return Estimate({index: saving for index, saving in savings if saving > 0}, adds_tools=adds_tools)

    guess = estimate_of(stale)
    if not (quote := facts.quote(guess, view)):
        missed = adds_tools and not view.has_cut and facts.quote(guess._replace(adds_tools=False), view)
        return wish("clear", "", "", [MissCut()] if missed else [])
    batch = [index for index in stale if index >= quote.start and (index in guess.savings or slots[index].points_at)]
    written = drafts(batch, view, facts, forced=False)
    worth.update((slots[index].name, draft.worth) for index, draft in written.items())
    if not (quote := facts.quote(estimate := estimate_of(written), view)):
        return None
    savings = {index: saving for index, saving in estimate.savings.items() if index >= quote.start}
    leaving = {slots[index].name for index in savings}
    edits = [each.edit for i, each in written.items() if i in savings or leaving.intersection(slots[i].points_at)]
    return _proposal(
        edits, estimate._replace(savings=savings), "keeping it would cost more than the break", view, facts
    )


def _proposal(edits: Sequence[Clear], estimate: Estimate, reason: str, view: View, facts: Facts) -> Proposal | None:
    """The anchor moves past what is cleared, but not past a result that is only waiting its turn."""
    if not edits:
        return None
    slots, last = view.slots, min(edits[-1].at + 1, len(view.slots) - 1)
    waiting = (slot for slot in slots[edits[0].at : last] if not facts.breaks_always and _is_in_use(slot, view, facts))
    anchor = Anchor(max(next(waiting, slots[last]).step - 1, 0))
    return Proposal(Change((*edits, anchor), "clear", reason, "clear"), Need.SAVING, estimate)


def _is_in_use(slot: Slot, view: View, facts: Facts) -> bool:
    """Whether it is a large file or record that arrived lately. Work on it has barely begun, and a recall is dear."""
    policy = facts.policy.results
    is_large = slot.tokens >= LARGE_TOKENS and slot.kind is _RESULT and slot.form is Form.WHOLE
    is_recent = is_large and policy.keep_last == "auto" and view.step - slot.step < LARGE_AGE * policy.min_age
    return is_recent and facts.can_fetch and not is_command_output(slot)


def _stale(view: View, facts: Facts) -> list[int]:
    policy, slots = facts.policy.results, view.slots
    kept = policy.keep_last if isinstance(policy.keep_last, int) else 0
    newest = view.step - (1 if isinstance(policy.keep_last, int) else max(policy.min_age, 1))
    recent = range(max(len(slots) - 2 * REACH_SLOTS - 4 * kept, 0), len(slots))
    results = (index for index in reversed(recent) if slots[index].kind is _RESULT)
    last = next((index for index in islice(results, kept, None) if slots[index].step <= newest), -1)
    first = max(last - REACH_SLOTS, 0)
    return [
        index
        for index, slot in enumerate(slots[first : last + 1], first)
        if slot.kind is _RESULT and slot.form is not _CLEARED and is_clearable(slot, facts)
        if not slot.refetched or slot.step <= newest - REFETCHED_STEPS
    ]


def _borrowed(stale: Sequence[int], view: View) -> dict[str, int]:
    """By target, about how many tokens a copy that stays would get back."""
    leaving, first = set(stale), min(stale, default=len(view.slots))
    copies = [slot for i, slot in enumerate(view.slots[first:], first) if slot.points_at and i not in leaving]
    return {name: (len(slot.output) - len(slot.body)) // 4 for slot in copies for name in slot.points_at}
