"""Folds the finished steps of a long run into blocks, at the moments when a break is cheap.

A person's messages, the model's answers and the steps that hold rules keep their places between the blocks. A block is
written at most twice: once with room for work that may go on, and once more, shorter, when a pause makes that free.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from trimtab.conversation.model import Message, Role
from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.anchor import anchor_of, is_long_run
from trimtab.rewrite.context_tools.definitions import cut_adds_tools
from trimtab.rewrite.draft.results import is_clearable, result_in
from trimtab.rewrite.edits import Anchor, Block, Change, Clear
from trimtab.rewrite.excerpt.lines import shown_by, shown_by_last, words_in
from trimtab.rewrite.facts import Estimate, Facts, Need, Proposal
from trimtab.rewrite.view import Slot, View
from trimtab.rewrite.write.allowance import Allowance, Shown, block_allowance
from trimtab.rewrite.write.block import Member, block_text
from trimtab.rewrite.write.marks import ref_of
from trimtab.rewrite.write.result import cleared_result

# The tokens that are worth a block: after the cache has expired, at a new request, and in mid-task, where the work is
# likeliest to be needed again. The numbers here were measured on 26 recorded runs of Claude Code and Codex.
EXPIRED_TOKENS, REQUEST_TOKENS, MID_TASK_TOKENS = 2000, 12_000, 40_000
# In mid-task fewer will do, once this many times `min_age` steps have gathered.
MID_TASK_AGE, GATHERED_TOKENS = 12, 4000
# Under bound thinking a block holds a finished task, but the next request often builds on its last steps. On the Claude
# Code runs, the last 8 held a fifth of the tokens and caused two fifths of the re-reads.
RECENT_STEPS = 8
GUESSED_SAVING = 0.7
# The share of what a block leaves out that the agent reads again.
REREAD_SHARE = 0.05
# A bound: how much of the earlier prompt is searched for lines that need no repeating.
LOOK_BACK_CHARS = 400_000


class _Backoff(NamedTuple):
    until_tokens: int = 0  # the prompt's size at which to write again, after blocks did not pay
    anchor_step: int = 0
    was_long_prompt: bool = False  # they were meant to get below the rate for long prompts


def fold_steps(view: View, facts: Facts) -> Proposal | None:
    if not is_long_run(view, facts) or facts.hold or not rules.may_break(view, facts):
        return None
    slots, is_new_request, backoff = view.slots, bool(view.request), view.memo(_Backoff)
    cached, start = facts.cached(view), anchor_of(view, facts)
    # Steps that lie in a long-lived entry outlast a pause, so folding them is a break like any other.
    expired = facts.expired and cached <= start
    is_good_moment, age = expired or is_new_request, max(facts.policy.results.min_age, 1)
    newest = view.step - (1 if is_good_moment else age)
    start, end = _first_unfinished(view, cached) if expired else start, view.end_of_step(newest)
    escape = _start_below_long_prompt(start, end, view, facts)
    is_waiting = view.tokens < backoff.until_tokens and view.anchor_step == backoff.anchor_step
    if is_waiting and not is_good_moment and (backoff.was_long_prompt or not escape):
        return None
    start = escape or start
    if not 0 < start < end:
        return None
    least = EXPIRED_TOKENS if expired or escape else REQUEST_TOKENS if is_new_request else MID_TASK_TOKENS
    if not is_good_moment and newest - slots[start - 1].step >= MID_TASK_AGE * age:
        least = min(least, GATHERED_TOKENS)
    if _guessed_saving(slots[start:end]) < least:
        return None
    edits = _folded(start, end, view, facts)
    saved = sum(_saving(edit, slots) for edit in edits)
    estimate = Estimate({end - 1: 0, start: saved}, False, REREAD_SHARE, cut_adds_tools(view, facts))
    if saved < least // 2 or not facts.quote(estimate, view):
        wait = MID_TASK_TOKENS if escape else least
        view.remember(_Backoff(view.tokens + wait // 2, view.anchor_step, bool(escape)))
        return None
    reasons = {
        "the cache had expired": expired,
        "a longer prompt costs more a token": escape,
        "a new request began": is_new_request,
    }
    why = next((reason for reason, holds in reasons.items() if holds), "the saving was large")
    change = Change((*edits, Anchor(newest)), "clear", f"finished steps were shortened, since {why}", "clear")
    return Proposal(change, Need.SAVING, estimate)


def _guessed_saving(slots: Sequence[Slot]) -> float:
    return sum(slot.tokens for slot in slots if not slot.finished) * GUESSED_SAVING


def _start_below_long_prompt(start: int, end: int, view: View, facts: Facts) -> int:
    """Where blocks must begin to bring a prompt back below the rate for long ones: here, or with the earlier blocks.

    0 if it is below that already, or cannot get there.
    """
    excess = view.tokens - facts.long_prompt_tokens
    if not facts.long_prompt_tokens or not 0 < excess <= GUESSED_SAVING * view.tokens:
        return 0
    starts = filter(None, (start, _first_unfinished(view, 0)))
    return next((each for each in starts if _guessed_saving(view.slots[each:end]) >= excess + EXPIRED_TOKENS), 0)


def _first_unfinished(view: View, cached: int) -> int:
    """Where the first step begins, past the first `cached` slots, that a block could still shorten."""
    unfinished = (slot for slot in view.slots[cached:] if slot.step and not slot.finished)
    work = (slot for slot in unfinished if slot.members or slot.kind is Kind.RESULT)
    return view.start_of_step(next((slot.step for slot in work), 0))


def _folded(start: int, end: int, view: View, facts: Facts) -> list[Block | Clear]:
    """The last first, so that each edit finds its slots where they were, and newer steps keep the shared lines."""
    slots, is_bound = view.slots[start:end], rules.is_bound(view, facts)
    folds = _foldable(slots, view.slots[start - 1], facts)
    spoken = [
        member.body
        for slot, goes in zip(slots, folds, strict=True)
        for member in (slot.members if goes and slot.members else (slot,))
        if member.kind is not Kind.RESULT
    ]
    said = "\n".join(spoken)
    earlier = shown_by_last([slot.entry.message.text for slot in view.slots[:start]], LOOK_BACK_CHARS)
    shown, edits = Shown(earlier | shown_by(said), frozenset(words_in(said))), list[Block | Clear]()
    over = max(view.anchor_step, view.step - 1 - RECENT_STEPS) if is_bound else view.anchor_step
    runs = groupby(range(start, end), lambda i: (folds[i - start], view.slots[i].step <= over))
    for (goes, finished), run in reversed([(kind, list(run)) for kind, run in runs]):
        allowance = block_allowance(facts.policy.results.digest_share, finished)
        if goes:
            edits.append(_as_block(run[0], run[-1] + 1, finished, allowance, shown, view, facts))
        else:
            edits += filter(None, (_in_place(index, view.slots[index], allowance, shown, facts) for index in run[::-1]))
    return edits


def _foldable(slots: Sequence[Slot], before: Slot, facts: Facts) -> list[bool]:
    """For each slot, whether it goes into a block. A turn and its results go or stay together."""
    verdicts: list[bool] = []
    for _, group in groupby(slots, lambda slot: slot.step):
        step = list(group)
        work = [slot for slot in step if slot.kind in (Kind.TURN, Kind.RESULT)]
        has_results = any(slot.members or (slot.kind is Kind.RESULT and slot.entry.source is not None) for slot in work)
        # Anthropic wants the model's turn right after a system message.
        goes = has_results and before.kind is not Kind.SYSTEM
        goes = goes and all(rules.may_fold(slot, facts) and not slot.finished for slot in work)
        verdicts += [goes and slot.kind in (Kind.TURN, Kind.RESULT) for slot in step]
        before = step[-1]
    return verdicts


def _as_block(
    start: int, stop: int, finished: bool, allowance: Allowance, shown: Shown, view: View, facts: Facts
) -> Block:
    """Hidden turns leave no trace: what they fetched can be fetched again."""
    slots = (member for slot in view.slots[start:stop] for member in slot.members or (slot,))
    members = [Member(slot.entry.source, slot.output, slot.call) for slot in slots if slot.entry.source is not None]
    if not members:
        return Block(start, stop, "", 0, "")
    messages = facts.conversation.messages
    text, ref = block_text(members, messages, allowance, shown), ref_of(messages, members[0].source, members[-1].source)
    return Block(start, stop, text, Message(Role.USER, text).tokens, ref, finished)


def _in_place(at: int, slot: Slot, allowance: Allowance, shown: Shown, facts: Facts) -> Clear | None:
    if not is_clearable(slot, facts):
        return None
    cleared = cleared_result(result_in(slot, facts), allowance, shown)
    shown.visible.update(cleared.shows)
    edit = Clear(at, *slot.worded(cleared.text))
    return edit if edit.tokens < slot.own_tokens or slot.points_at else None


def _saving(edit: Block | Clear, slots: Sequence[Slot]) -> int:
    replaced = slots[edit.start : edit.stop] if isinstance(edit, Block) else [slots[edit.at]]
    return sum(slot.own_tokens for slot in replaced) - edit.tokens
