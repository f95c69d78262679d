"""Decides one prompt: proposers suggest changes, the rules say which are legal, and the strategy prices them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, TypeVarTuple

from trimtab.rewrite import rules
from trimtab.rewrite.apply import apply_in_place
from trimtab.rewrite.edits import Arrive, Change, Hide
from trimtab.rewrite.facts import Facts, Need, Proposal, Stage
from trimtab.rewrite.propose import (
    answers,
    blocks,
    bring_back,
    clearing,
    compaction,
    fit_chat,
    fit_run,
    images,
    instructions,
    notes,
    recap,
    repairs,
    tools,
    unchanged,
)
from trimtab.rewrite.view import View

Given = TypeVarTuple("Given")
Result = TypeVar("Result")

ON_ARRIVAL: tuple[Stage, ...] = (
    ("window", recap.restore_task),
    ("window", recap.resize_task),
    ("window", recap.resume_as_run),
    ("instructions", instructions.keep_instructions),
    ("compact", compaction.compact_results),
    ("unchanged", unchanged.restore_unchanged),
    ("notes", notes.remove_deleted_notes),
    ("notes", notes.attach_notes),
    ("window", notes.disown_stale_refs),
    ("prune", tools.open_tools),
    ("prune", tools.withdraw_banned_tools),
    ("own_tools", tools.list_late_tools),
    ("prune", tools.add_tools),
)
TO_SAVE: tuple[Stage, ...] = (
    ("images", images.drop_old_images),
    ("clear", blocks.fold_steps, clearing.clear_results),
    ("window", recap.collapse_by_policy),
)
# What any cut makes necessary.
AFTER_A_CUT: tuple[Stage, ...] = (("compact", repairs.mend_pointers), ("own_tools", repairs.offer_recall))


@dataclass(slots=True)
class Decided:
    """A view, and the changes that led to it."""

    view: View
    changes: list[Change] = field(default_factory=list)
    failures: list[tuple[str, Exception]] = field(default_factory=list)
    overflowed: bool = False  # it was cut to fit the window
    by_choice: bool = False  # another worker would not come to the same changes from the history alone

    def make(self, change: Change, facts: Facts) -> None:
        apply_in_place(change, self.view, facts.conversation, with_text=facts.policy.record == "prompts")
        self.changes.append(change)


def decide(view: View, end: int, facts: Facts) -> Decided:
    """The prompt for the client's messages up to `end`, given the view of the step before."""
    decided = Decided(view.copy())
    take_step(decided, end, facts)
    return decided


def take_step(decided: Decided, end: int, facts: Facts) -> None:
    """The same in place, so that a history of many new steps is walked in linear time."""
    arrive(decided, end, facts)
    _run((*ON_ARRIVAL, *TO_SAVE), decided, facts)
    _finish(decided, facts)
    if wanted := _attempt("window", decided, bring_back.room_wanted, decided.view, facts):
        _fit(decided, replace(facts, wanted=wanted))
    _run([("window", bring_back.bring_back), ("thinking", repairs.drop_stale_thinking)], decided, facts)


def arrive(decided: Decided, end: int, facts: Facts) -> None:
    """Adds the messages as they are."""
    new = facts.conversation.messages[decided.view.end : end]
    decided.make(Change((Arrive(end, tuple(message.tokens for message in new)),)), facts)


def decide_again(view: View, changes: Sequence[Change], facts: Facts) -> Decided:
    """The prompt that these changes gave before, with no more than what the window and the upstream now demand."""
    decided = Decided(view.copy())
    for change in changes:
        decided.make(change, facts)
        decided.overflowed |= change.cause == "overflow" and facts.limits.soft is not None and repairs.is_cut(change)
    _run([("notes", notes.remove_deleted_notes), ("own_tools", tools.list_late_tools)], decided, facts)
    _finish(decided, facts)
    _run([("thinking", repairs.drop_stale_thinking)], decided, facts)
    return decided


def decide_after(turn: Hide, view: View, facts: Facts) -> Decided:
    """The prompt after a turn in which the model called our tools. Calls with no answer yet get theirs here."""
    decided = Decided(view.copy(), by_choice=True)
    decided.make(_attempt("own_tools", decided, answers.answered, turn, view, facts) or answers.failed(turn), facts)
    _run([("compact", compaction.point_at_earlier_answers), ("own_tools", tools.list_late_tools)], decided, facts)
    _fit(decided, facts)
    _run([("thinking", repairs.drop_stale_thinking)], decided, facts)
    return decided


def choose(proposals: Sequence[Proposal], view: View, facts: Facts) -> Proposal | None:
    """The first that is required, or a wish that we can afford; or else the saving that gains most."""
    best, best_gain = None, 0.0
    for proposal in proposals:
        if proposal.need is Need.REQUIRED or (proposal.need is Need.WISH and _can_afford(proposal, view, facts)):
            return proposal
        if proposal.need is Need.SAVING and proposal.estimate:
            if facts.breaks_always:
                return proposal
            if (quote := facts.quote(proposal.estimate._replace(divisible=False), view)) and quote.gain > best_gain:
                best, best_gain = proposal, quote.gain
    return best


def _can_afford(proposal: Proposal, view: View, facts: Facts) -> bool:
    start = rules.first_broken(proposal, view)
    if start is None or facts.expired or view.broke or facts.breaks_always or not facts.provider.read_price:
        return True
    cost = facts.provider.surcharge(sum(slot.tokens for slot in view.slots[start : view.intact]))
    return not facts.hold and cost <= facts.balance.direct - facts.balance.sent


def _finish(decided: Decided, facts: Facts) -> None:
    _fit(decided, facts)
    if _run([("window", recap.enrich)], decided, facts):
        _fit(decided, facts)


def _fit(decided: Decided, facts: Facts) -> None:
    """Fitting is choosing under a limit: its proposals are required, and come in the order of the harm that they do."""
    view = decided.view
    if (limit := facts.limit(view)) is None or view.tokens + facts.wanted <= limit:
        return
    before, window = view.tokens, facts.limits.of_window(0 if view.is_chat or facts.wanted else view.fixed_tokens)
    resorts = fit_chat if view.is_chat else fit_run
    _run(resorts.TO_MAKE_ROOM if facts.wanted else resorts.TO_FIT, decided, facts)
    decided.overflowed |= window is not None and before + facts.wanted > window and view.tokens != before


def _run(stages: Sequence[Stage], decided: Decided, facts: Facts) -> bool:
    """Says whether anything changed. A proposer that fails is skipped: it has changed nothing."""
    view, made = decided.view, len(decided.changes)
    for label, *proposers in stages:
        proposals = [found for propose in proposers if (found := _attempt(label, decided, propose, view, facts))]
        legal = [proposal for proposal in proposals if rules.is_legal(proposal, view, facts)]
        if legal and (chosen := _attempt(label, decided, choose, legal, view, facts)):
            decided.make(chosen.change, facts)
            decided.by_choice |= chosen.need is Need.SAVING or chosen.change.stage == "notes"
            if repairs.is_cut(chosen.change):
                _run(AFTER_A_CUT, decided, facts)
    return len(decided.changes) > made


def _attempt(label: str, decided: Decided, work: Callable[[*Given], Result], *given: *Given) -> Result | None:
    try:
        return work(*given)
    except Exception as error:
        decided.failures.append((label, error))
        return None
