"""Folds the finished steps of a long run into blocks that never change, at the moments when a break is cheap.

A person's messages, the model's answers and the steps that hold rules keep their places between the blocks.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from trimtab.conversation.model import Entry, Message, Role
from trimtab.conversation.steps import Kind
from trimtab.rewrite.arrive import fetch_key
from trimtab.rewrite.context_tools.definitions import cut_adds_tools, note_cut
from trimtab.rewrite.cost import break_pays, is_long_run
from trimtab.rewrite.excerpt.lines import shown_by, shown_by_last, words_in
from trimtab.rewrite.stages.clear import cleared_slot, is_clearable, mend_pointers
from trimtab.rewrite.state import Form, Slot
from trimtab.rewrite.step import Step
from trimtab.rewrite.write.allowance import Allowance, Shown, block_allowance
from trimtab.rewrite.write.block import Member, block_text
from trimtab.rewrite.write.marks import ref_of

# The tokens that a break must save: after the cache has expired, at a new request, and in mid-task, where the work is
# likeliest to be needed again. These and the sizes below were measured on 26 recorded runs of Claude Code and Codex.
EXPIRED_TOKENS, REQUEST_TOKENS, MID_TASK_TOKENS = 2000, 12_000, 40_000
# In mid-task a smaller saving will do, once this many times `min_age` steps have gathered.
MID_TASK_AGE, GATHERED_TOKENS = 12, 4000
GUESSED_SAVING = 0.7
# A bound: how much of the earlier prompt is searched for lines that need no repeating.
LOOK_BACK_CHARS = 400_000


class _Memo(NamedTuple):
    wait_for: int = 0  # the prompt's size at which to try again, after a draft did not pay


class FoldBlocks:
    name = "blocks"

    def apply(self, step: Step) -> None:
        state, policy = step.state, step.settings.policy
        if not is_long_run(state, step.settings):
            return
        opening = next((index for index, slot in enumerate(state.slots) if slot.step), len(state.slots))
        state.anchor = max(state.anchor, opening)
        expired, report = state.report.expired, state.report
        if not report.may_break or (state.tokens < state.memo(_Memo).wait_for and not (expired or step.request)):
            return
        age = max(policy.results.min_age, 1)
        newest = state.step - (1 if step.request or expired else age)
        start, end = opening if expired else state.anchor, _end_of_step(state.slots, newest)
        least = EXPIRED_TOKENS if expired else REQUEST_TOKENS if step.request else MID_TASK_TOKENS
        if least == MID_TASK_TOKENS and newest - state.slots[start - 1].step >= MID_TASK_AGE * age:
            least = GATHERED_TOKENS
        before = sum(slot.tokens for slot in state.slots[start:end])
        if before * GUESSED_SAVING < least:
            return
        folded = _folded(step, start, end)
        saved = before - sum(slot.tokens for slot in folded)
        breaks_all = cut_adds_tools(state, step.conversation, step.settings)
        if saved >= least // 2 and break_pays(state, start, saved, breaks_all):
            _apply(step, start, end, folded)
        else:
            state.update_memo(_Memo, wait_for=state.tokens + least // 2)


def _end_of_step(slots: Sequence[Slot], step: int) -> int:
    return next((index + 1 for index in reversed(range(len(slots))) if slots[index].step <= step), 0)


def _folded(step: Step, start: int, end: int) -> list[Slot]:
    """What takes the place of these slots. Earlier blocks among them are written again, shorter."""
    state, share = step.state, step.settings.policy.results.digest_share
    slots = [member for slot in state.slots[start:end] for member in slot.members or (slot,)]
    foldable = _foldable(slots, state.slots[start - 1] if start else None)
    staying = [slot for slot, folds in zip(slots, foldable, strict=True) if not folds and slot.kind is not Kind.RESULT]
    said = "\n".join([*(slot.body for slot in staying), *(slot.body for slot in slots if slot.kind is Kind.TURN)])
    earlier = shown_by_last([slot.entry.message.text for slot in state.slots[:start]], LOOK_BACK_CHARS)
    shown = Shown(earlier | shown_by(said), frozenset(words_in(said)))

    written: list[list[Slot]] = []
    pairs = zip(slots, foldable, strict=True)
    runs = groupby(pairs, lambda pair: (pair[1], pair[0].step < state.slots[state.anchor - 1].step + 1))
    for (folds, aged), run in reversed([(kind, [slot for slot, _ in run]) for kind, run in runs]):
        allowance = block_allowance(share, finished=aged or state.is_bound)
        written.append(_as_block(step, run, allowance, shown) if folds else _in_place(step, run, allowance, shown))
    return [slot for run in reversed(written) for slot in run]


def _foldable(slots: Sequence[Slot], before: Slot | None) -> list[bool]:
    """For each slot, whether it goes into a block. A turn and its results go or stay together."""
    verdicts: list[bool] = []
    for _, group in groupby(slots, lambda slot: slot.step):
        members = list(group)
        work = [slot for slot in members if slot.kind in (Kind.TURN, Kind.RESULT) and slot.entry.source is not None]
        # Anthropic wants the model's turn right after a system message.
        folds = len(work) > 1 and all(map(_is_plain, work)) and not (before and before.kind is Kind.SYSTEM)
        verdicts += [folds and slot.kind in (Kind.TURN, Kind.RESULT) for slot in members]
        before = members[-1]
    return verdicts


def _is_plain(slot: Slot) -> bool:
    """Whether text can stand for it, and it holds nothing that must keep its place."""
    message = slot.original
    special = message.indispensable or (message.opaque and not slot.entry.drop_media)
    is_observation = slot.kind is Kind.RESULT and message.role is not Role.RESULT
    return not (special or is_observation or slot.never_clear or slot.lasting)


def _as_block(step: Step, run: Sequence[Slot], allowance: Allowance, shown: Shown) -> list[Slot]:
    """Hidden turns leave no trace: what they fetched can be fetched again."""
    theirs = tuple(slot for slot in run if slot.entry.source is not None)
    if not theirs:
        return []
    messages = step.conversation.messages
    ref = ref_of(messages, theirs[0].entry.source or 0, theirs[-1].entry.source)
    members = [Member(slot.entry.source or 0, slot.compacted, slot.call) for slot in theirs]
    block = Message(Role.USER, block_text(members, messages, allowance, shown))
    return [Slot(Entry(block), block.tokens, block, Kind.TURN, run[-1].step, block.text, ref, members=theirs)]


def _in_place(step: Step, run: Sequence[Slot], allowance: Allowance, shown: Shown) -> list[Slot]:
    def shortened(slot: Slot) -> Slot:
        if slot.form is Form.CLEARED or not is_clearable(slot, step.settings):
            return slot
        stub = cleared_slot(step.state, slot, allowance, shown)
        return stub if stub.tokens < slot.tokens or slot.points_at else slot

    return [shortened(slot) for slot in reversed(run)][::-1]


def _apply(step: Step, start: int, end: int, folded: list[Slot]) -> None:
    state, staying = step.state, {id(slot) for slot in folded}
    leaving = [slot for slot in state.slots[start:end] if id(slot) not in staying]
    before = state.tokens
    state.set_slots([*state.slots[:start], *folded, *state.slots[end:]], "clear")
    state.update_memo(_Memo, wait_for=0)
    state.cleared_calls.update(fetch_key(slot.call, slot.original) for slot in leaving if slot.call)
    why = "a new request began" if step.request else "the saving was large"
    why = "the cache had expired" if state.report.expired else why
    refs = " ".join(slot.ref for slot in folded if slot.members) or "results"
    state.record("clear", refs, f"finished steps were shortened, since {why}", before - state.tokens)
    mend_pointers(state, {slot.ref for slot in leaving}, start, "clear")
    note_cut(state, step.conversation, step.settings, "clear")
    # Last, since tools that join the list move the anchor back to the start.
    state.anchor, state.chosen_breaks = start + len(folded), state.chosen_breaks + 1
