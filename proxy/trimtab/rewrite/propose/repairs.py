"""What a cut makes necessary: pointers are mended, recall is offered, and thinking that no longer holds is dropped."""

from msgspec import structs

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.context_tools.definitions import READERS
from trimtab.rewrite.draft.pointers import REACH_SLOTS, with_pointers
from trimtab.rewrite.draft.results import bare
from trimtab.rewrite.draft.tool_list import ToolList
from trimtab.rewrite.edits import Change, Clear, Compact, DropThinking, Recap
from trimtab.rewrite.facts import Facts, Proposal, required
from trimtab.rewrite.view import Form, View


def is_cut(change: Change) -> bool:
    """Whether text leaves the prompt by it."""
    if change.stage == "window":
        return any(isinstance(edit, Recap) and edit.spans for edit in change.edits)
    return change.stage in ("clear", "cut") and bool(change.reason)


def mend_pointers(view: View, facts: Facts) -> Proposal | None:
    """No pointer outlives its target: the newest copy gets its text back, and older bare pointers are cleared."""
    slots = view.slots.copy()
    pointing = [index for index, slot in enumerate(slots) if slot.points_at and not slot.locked]
    whole = {slot.name for slot in slots if slot.form is Form.WHOLE and slot.kind is Kind.RESULT} if pointing else set()
    newest = {slots[index].output: index for index in pointing if not whole.issuperset(slots[index].points_at)}
    mended, changed = list[Compact | Clear](), set[str]()
    for index in pointing if newest else ():
        slot = slots[index]
        # A copy that got its text back may no longer read as a later pointer quotes it.
        if whole.issuperset(slot.points_at) and changed.isdisjoint(slot.points_at):
            continue
        if newest.get(slot.output, index) > index and slot.step < view.step and not rules.is_protected(slot, facts):
            mended.append(bare(index, slot, facts))
            slots[index] = structs.replace(slot, form=Form.CLEARED)
        else:
            mended.append(with_pointers(index, slot, slots[max(index - REACH_SLOTS, 0) : index], facts))
            slots[index] = structs.replace(slot, text=mended[-1].text)
        changed.update([slot.name] if mended[-1].text != slot.text else ())
    return required("compact", "the result that it pointed at left the window", "clear", mended)


def offer_recall(view: View, facts: Facts) -> Proposal | None:
    if not facts.can_fetch:
        return None
    tools = ToolList(view, facts)
    tools.join(READERS)
    return required("own_tools", "", "overflow", tools.edits())


def drop_stale_thinking(view: View, facts: Facts) -> Proposal | None:
    """For good: a thinking block is valid only after the very prompt that it was written for."""
    if not view.signed or not (facts.stale_thinking or (view.broke and rules.is_bound(view, facts))):
        return None
    start = 0 if facts.stale_thinking else view.intact
    stale = [DropThinking(start)] if any(slot.shows_thinking for slot in view.slots[start:]) else []
    return required("thinking", "the prompt that it was bound to has changed", "thinking", stale)
