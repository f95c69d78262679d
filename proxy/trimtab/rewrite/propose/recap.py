"""The recap apart from fitting: `history.keep_last`, what others add to it, and a chat that became a run."""

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.context_tools.definitions import cut_adds_tools
from trimtab.rewrite.draft.collapse import (
    RECAP_GUESS_TOKENS,
    collapse_exchanges,
    collapse_steps,
    exchange_starts,
    recap_room,
    restate,
    steps_to_collapse,
)
from trimtab.rewrite.draft.recap_contents import recap_of
from trimtab.rewrite.edits import Change, Cut, Edit, RestoreTask
from trimtab.rewrite.facts import Estimate, Facts, Need, Proposal, required
from trimtab.rewrite.view import Form, View
from trimtab.rewrite.write.marks import middle_cut

# A paste that a chat went on from must not get the run refused, so as a task it is whole only up to this share.
TASK_SHARE = 0.5
BECAME_A_RUN = "the chat became an agent's run"


def collapse_by_policy(view: View, facts: Facts) -> Proposal | None:
    keep = facts.policy.history.keep_last
    if isinstance(keep, str) or not rules.may_break(view, facts):
        return None
    last = view.step - max(keep, 1)
    if not (going := steps_to_collapse(last, view, facts.limit(view), keep_answer=True)):
        return None
    saved = sum(view.slots[index].tokens for index in going) - RECAP_GUESS_TOKENS
    host = max(view.end_of_step(0) - 1, 0)
    estimate = Estimate({going[-1]: 0, host: saved}, divisible=False, adds_tools=cut_adds_tools(view, facts))
    if not facts.breaks_always and not facts.quote(estimate, view):
        return None
    starts = [index for index in exchange_starts(view) if view.slots[index].step <= last] if view.is_chat else []
    if view.is_chat and not starts:
        return None
    edits = collapse_exchanges(starts[-1], view, facts) if starts else collapse_steps(last, view, facts)
    change = Change(tuple(edits), "window", "older than the steps that the policy keeps", "window")
    return Proposal(change, Need.SAVING, estimate) if edits else None


def enrich(view: View, facts: Facts) -> Proposal | None:
    """Adds what only the store or a model can give: the task's state and a summary."""
    if not view.collapsed or facts.enrichment in (None, view.enriched):
        return None
    assert facts.enrichment
    edits: list[Edit] = [facts.enrichment, *restate(recap_room(recap_of(view, facts), view, facts), view, facts)]
    return required("window", "the recap was written anew", "notes" if facts.deleted_notes else "window", edits)


def restore_task(view: View, facts: Facts) -> Proposal | None:
    """Gives a chat that became a run its opening back, as the task. That is one break, if the opening had gone."""
    lost = _has_just_become_a_run(view) and any(s.kind is Kind.TASK for s in view.collapsed[0].slots)
    return required("window", BECAME_A_RUN, "window", [RestoreTask()] if lost else [])


def resize_task(view: View, facts: Facts) -> Proposal | None:
    """A chat may cut its opening as a paste. A run's task is whole, unless that would leave no room for the work."""
    if view.is_chat or not view.step or view.run_since != view.step:
        return None
    hard, edits = facts.limits.hard, []
    for index, slot in enumerate(view.slots[: view.end_of_step(0)]):
        fits = hard is None or slot.original.tokens <= TASK_SHARE * hard
        if slot.kind is Kind.TASK and fits and slot.form is Form.CUT:
            edits.append(Cut(index, slot.original.text, slot.original.tokens, for_good=True))
        elif slot.kind is Kind.TASK and not fits and view.collapsed:
            edits.append(Cut(index, *slot.worded(middle_cut(slot.output, (facts.limit(view) or 0) // 4, ""))))
    return required("window", BECAME_A_RUN, "window", edits)


def resume_as_run(view: View, facts: Facts) -> Proposal | None:
    """The question that showed the chat's recap goes too, or two user messages would stand in a row."""
    if not _has_just_become_a_run(view):
        return None
    host = next(slot for slot in view.slots if slot.recap)
    return required("window", BECAME_A_RUN, "window", collapse_steps(host.step, view, facts, keep_answer=False))


def _has_just_become_a_run(view: View) -> bool:
    return bool(view.collapsed) and not view.is_chat and view.run_since == view.step
