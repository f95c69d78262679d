"""Old results give way to a mark and an excerpt, in batches that repay the cache they break."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import islice
from types import MappingProxyType
from typing import NamedTuple

from trimtab.conversation.model import Conversation
from trimtab.conversation.ranking import terms
from trimtab.conversation.steps import Kind
from trimtab.rewrite.arrive import fetch_key
from trimtab.rewrite.compact.sources import reads_a_file, runs_a_command
from trimtab.rewrite.context_tools.definitions import cut_adds_tools, note_cut
from trimtab.rewrite.cost import best_break, is_long_run
from trimtab.rewrite.excerpt.lines import shown_by, words_in
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.stages.compact import with_pointers
from trimtab.rewrite.state import FoldState, Form, Slot
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.allowance import FORCED, OUTPUT, Allowance, Shown, result_allowance
from trimtab.rewrite.write.result import Result, bare_result, cleared_result

# With less history than this there is no pressure, and clearing only makes a model run its commands again.
PRESSURE_TOKENS = 3500
MARK_TOKENS = 12
# A file or record of this size stays this many times `min_age`. On 31 recorded coding runs, recalls of such results
# within six steps were the cause of every run that cost over 1.1 of direct.
LARGE_TOKENS, LARGE_AGE = 1500, 3
# How many steps longer a result stays once the model has fetched it again.
REFETCHED_STEPS = 8
# These two keep a long history linear: older results are not weighed again, and older text is forgotten.
REACH_SLOTS = 240
MAX_REMEMBERED = 30_000

# Each step reads these for every slot in reach, and an enum's attributes are slow to look up.
_RESULT, _CLEARED = Kind.RESULT, Form.CLEARED
_STRING_END = re.compile(r'\\n|":"|","|"}')


class _Memo(NamedTuple):
    worth: Mapping[str, int] = MappingProxyType({})  # by ref, what clearing a result proved to save
    # The lines and terms of text that clearing never removes, and the words of the user and the model.
    names: frozenset[str] = frozenset()
    spoken: frozenset[str] = frozenset()
    read: tuple[int, int] = (0, 0)  # the layout that these come from, and how many of its slots


class _Draft(NamedTuple):
    stub: Slot
    shows: set[str]
    worth: int  # the tokens saved, less those written off


class ClearResults:
    name = "clear"

    def apply(self, step: Step) -> None:
        _clear_when_it_pays(step.state, step.conversation, step.settings)


def _clear_when_it_pays(state: FoldState, conversation: Conversation, settings: Settings) -> None:
    if settings.policy.results.keep_last == "off" or is_long_run(state, settings):
        return
    pressure = state.received - state.opening_received >= PRESSURE_TOKENS
    if not state.anchor and pressure and state.provider.takes_breakpoints:
        first = next((index for index, slot in enumerate(state.slots) if is_clearable(slot, settings)), None)
        state.anchor = 0 if first is None else state.start_of_step(first)
    if not state.report.may_break:
        return
    if settings.breaks_always:
        if stale := _stale(state, settings):
            clear(state, stale, conversation, settings, "clear", "older than the results that the policy keeps")
        return
    if not pressure:
        return
    slots, stale = state.slots, [i for i in _stale(state, settings) if not _is_in_use(state, state.slots[i], settings)]
    if not stale:
        return
    borrowed, breaks_all = _borrowed(state, stale), cut_adds_tools(state, conversation, settings)

    def paying(candidates: Iterable[int]) -> list[int]:
        savings = {}
        for index in candidates:
            slot = slots[index]
            worth = state.memo(_Memo).worth.get(slot.ref)
            if (
                saving := (_guessed_saving(slot, settings, False) if worth is None else worth)
                - borrowed.get(slot.ref, 0)
            ) > 0:
                savings[index] = saving
        start = best_break(state, savings, settings, breaks_all) if savings else None
        if (
            start is None
            and savings
            and breaks_all
            and not state.has_cut
            and best_break(state, savings, settings, False)
        ):
            # Only the want of our tools held it back. This counts as a cut, so the agent's later runs open with them.
            state.has_cut = state.report.first_cut = True
        return [] if start is None else [index for index in savings if index >= start]

    # Excerpts take time, so they are written once a guess at their sizes pays. Their real sizes then decide.
    if not (batch := paying(stale)):
        return
    copies = [index for index in stale if index > batch[0] and slots[index].points_at]
    drafts = _drafts(state, sorted({*batch, *copies}), settings, forced=False)
    known = state.memo(_Memo).worth
    worth = {ref: known[ref] for ref in (slots[index].ref for index in stale) if ref in known}
    state.update_memo(_Memo, worth=worth | {draft.stub.ref: draft.worth for draft in drafts.values()})
    if batch := paying(drafts):
        leaving = {slots[index].ref for index in batch}
        batch += [index for index in copies if leaving.intersection(slots[index].points_at)]
        state.chosen_breaks += 1
        chosen = {index: drafts[index] for index in sorted(set(batch))}
        _apply(state, chosen, conversation, settings, "clear", "keeping it would cost more than the break")
        if waiting := [i for i in range(min(chosen), state.anchor) if _is_in_use(state, slots[i], settings)]:
            state.anchor = state.start_of_step(waiting[0])


def _is_in_use(state: FoldState, slot: Slot, settings: Settings) -> bool:
    """Whether it is a large file or record that arrived lately. Work on it has barely begun, and a recall is dear."""
    policy = settings.policy.results
    is_recent = policy.keep_last == "auto" and state.step - slot.step < LARGE_AGE * policy.min_age
    is_large = slot.kind is _RESULT and slot.form is Form.WHOLE and slot.tokens >= LARGE_TOKENS
    return is_recent and is_large and state.can_fetch and not _is_output(slot)


def cleared_slot(state: FoldState, slot: Slot, allowance: Allowance, shown: Shown) -> Slot:
    """The result as a mark and an excerpt, whose lines are added to `shown`."""
    cleared = cleared_result(result_in(state, slot), allowance, shown)
    shown.visible.update(cleared.shows)
    return slot.shown_as(cleared.text, Form.CLEARED)


def result_in(state: FoldState, slot: Slot) -> Result:
    output = reduce(lambda text, part: text.replace(part, ""), slot.lasting, slot.compacted)
    return Result(slot.original, output, slot.call, state.shown_ref(slot.ref))


def clear_to_fit(state: FoldState, target: int, conversation: Conversation, settings: Settings) -> None:
    """Oldest first, but last those that were fetched again or that match the current request."""
    request = next((slot for slot in reversed(state.slots) if slot.kind in (Kind.TASK, Kind.REQUEST)), None)
    wanted = set(terms(request.body[:2000])) if request else set()

    def matches_request(slot: Slot) -> bool:
        about = f"{slot.call.arguments[:500] if slot.call else ''} {slot.body[:1000]}"
        return len(wanted.intersection(terms(about))) * 3 >= max(len(wanted), 1)

    results = [
        (slot.refetched, matches_request(slot), index)
        for index, slot in enumerate(state.slots)
        if slot.step < state.step and is_clearable(slot, settings)
    ]
    batch, excess = [], state.tokens - target
    for refetched, _, index in sorted(results):
        if excess <= 0 or refetched:
            break
        batch.append(index)
        excess -= _guessed_saving(state.slots[index], settings, True)
    if batch:
        clear(state, sorted(batch), conversation, settings, "overflow", "the prompt would not fit")


def clear(
    state: FoldState, batch: Sequence[int], conversation: Conversation, settings: Settings, cause: str, reason: str
) -> None:
    """Whatever it costs."""
    drafts = _drafts(state, batch, settings, forced=True)
    smaller = {index: draft for index, draft in drafts.items() if draft.stub.tokens < state.slots[index].tokens}
    _apply(state, smaller, conversation, settings, cause, reason)


def _drafts(state: FoldState, batch: Sequence[int], settings: Settings, forced: bool) -> dict[int, _Draft]:
    _read_lasting_text(state)
    memo = state.memo(_Memo)
    visible, drafts = set(memo.names), {}
    # Newest first: of two views of one thing, the later keeps the lines that they share.
    for index in reversed(batch):
        slot = state.slots[index]
        allowance = result_allowance(slot.call, settings.policy.results.digest_share, state.can_fetch, forced)
        text, shows, discount = cleared_result(result_in(state, slot), allowance, Shown(visible, memo.spoken))
        stub = slot.shown_as(text, Form.CLEARED)
        drafts[index] = _Draft(stub, shows, int((slot.tokens - stub.tokens) * (1 - discount)))
        if stub.tokens < slot.tokens or not forced:
            visible |= shows
    return dict(reversed(drafts.items()))


def _apply(
    state: FoldState,
    drafts: Mapping[int, _Draft],
    conversation: Conversation,
    settings: Settings,
    cause: str,
    reason: str,
) -> None:
    if not drafts:
        return
    for index, draft in drafts.items():
        slot = state.slots[index]
        state.put(index, draft.stub, cause)
        state.record("clear", slot.ref, reason, slot.tokens - draft.stub.tokens)
        if slot.call:
            state.cleared_calls.add(fetch_key(slot.call, slot.original))
    state.update_memo(_Memo, names=state.memo(_Memo).names.union(*(draft.shows for draft in drafts.values())))
    mend_pointers(state, {draft.stub.ref for draft in drafts.values()}, min(drafts), cause)
    note_cut(state, conversation, settings, cause)
    # Last, since tools that join move the anchor to the start.
    state.anchor = state.start_of_step(min(max(drafts) + 1, len(state.slots) - 1))


def mend_pointers(state: FoldState, gone: set[str], start: int, cause: str) -> None:
    """No pointer outlives its target: the newest copy gets its text back, and older bare pointers are cleared."""
    orphans = [index for index in range(start, len(state.slots)) if gone.intersection(state.slots[index].points_at)]
    newest = {state.slots[index].compacted: index for index in orphans}
    for index in orphans:
        slot = state.slots[index]
        if newest[slot.compacted] == index or slot.step == state.step:
            mended = with_pointers(state, index, slot)
        else:
            mended = slot.shown_as(bare_result(result_in(state, slot)), Form.CLEARED)
            gone.add(slot.ref)
        state.put(index, mended, cause)
        state.record("compact", slot.ref, "the result that it pointed at left the window", slot.tokens - mended.tokens)
    # A copy that got its text back may no longer read as a later pointer quotes it.
    if changed := {state.slots[index].ref for index in orphans}:
        for index in range(orphans[0] + 1, len(state.slots)):
            slot = state.slots[index]
            if changed.intersection(slot.points_at):
                mended = with_pointers(state, index, slot)
                if mended.body != slot.body:
                    changed.add(slot.ref)
                    state.put(index, mended, cause)
                    state.record("compact", slot.ref, "its target changed", slot.tokens - mended.tokens)


def _stale(state: FoldState, settings: Settings) -> list[int]:
    policy, slots = settings.policy.results, state.slots
    kept = policy.keep_last if isinstance(policy.keep_last, int) else 0
    newest = state.step - (1 if isinstance(policy.keep_last, int) else max(policy.min_age, 1))
    recent = range(max(len(slots) - 2 * REACH_SLOTS - 4 * kept, 0), len(slots))
    results = (index for index in reversed(recent) if slots[index].kind is Kind.RESULT)
    last = next((index for index in islice(results, kept, None) if slots[index].step <= newest), -1)
    first = max(last - REACH_SLOTS, 0)
    return [
        index
        for index, slot in enumerate(slots[first : last + 1], first)
        if slot.kind is _RESULT and slot.form is not _CLEARED and is_clearable(slot, settings)
        if not slot.refetched or slot.step <= newest - REFETCHED_STEPS
    ]


def is_clearable(slot: Slot, settings: Settings) -> bool:
    return (
        slot.kind is _RESULT
        and slot.form is not _CLEARED
        and not slot.never_clear
        and bool(slot.ref)
        and (_text_tokens(slot) > settings.policy.results.min_tokens or bool(slot.points_at))
    )


def _text_tokens(slot: Slot) -> int:
    """Images, notes and the user's words stay, so they are no saving."""
    if slot.original.media or slot.follow_up:
        return len(slot.body) // 4
    return slot.tokens


def _is_output(slot: Slot) -> bool:
    return slot.call is not None and runs_a_command(slot.call) and not reads_a_file(slot.call)


def _guessed_saving(slot: Slot, settings: Settings, forced: bool) -> int:
    """The guess for a file or a record is low, which stands for the chance that it is fetched again."""
    kept = min(settings.policy.results.digest_share, OUTPUT.share if _is_output(slot) and not forced else FORCED.share)
    return int(_text_tokens(slot) * (1 - kept)) - MARK_TOKENS


def _borrowed(state: FoldState, stale: Sequence[int]) -> dict[str, int]:
    """By target, about how many tokens a copy that stays would get back."""
    leaving = set(stale)
    copies = [slot for i, slot in enumerate(state.slots[stale[0] :], stale[0]) if slot.points_at and i not in leaving]
    return {ref: (len(slot.compacted) - len(slot.body)) // 4 for slot in copies for ref in slot.points_at}


def _read_lasting_text(state: FoldState) -> None:
    """Brings `names` and `spoken` up to date with the text that clearing never removes."""
    _, names, spoken, (layout, start) = state.memo(_Memo)
    if layout != state.layout:
        names, start = frozenset(), 0
    if len(names) + len(spoken) > MAX_REMEMBERED:
        names = spoken = frozenset()
    unread = state.slots[start:]
    if said := "\n".join(_said(slot) for slot in unread if slot.kind is not Kind.RESULT):
        excerpts = [slot.body for slot in unread if slot.form is Form.CLEARED]
        names, spoken = names | shown_by("\n".join([said, *excerpts])), spoken.union(words_in(said))
    state.update_memo(_Memo, names=names, spoken=spoken, read=(state.layout, len(state.slots)))


def _said(slot: Slot) -> str:
    """Arguments are JSON text: their strings are put on lines of their own."""
    arguments = (_STRING_END.sub("\n", call.arguments).replace('\\"', '"') for call in slot.original.calls)
    return "\n".join([slot.body, *arguments])
