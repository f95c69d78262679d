"""What is attached to a user's message as it arrives: the notes that were picked for it, and a word on stale refs."""

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.edits import Annotate, Attach
from trimtab.rewrite.facts import Facts, Proposal, required, wish
from trimtab.rewrite.view import View
from trimtab.rewrite.write.marks import NOTES_HEADING, STALE_REFS, cites_stale_ref


def attach_notes(view: View, facts: Facts) -> Proposal | None:
    edits = [Attach(index, facts.notes, NOTES_HEADING) for index in (_asking(view) if facts.notes else ())]
    return wish("notes", f"notes that match this message: {len(facts.notes)}", "notes", edits)


def remove_deleted_notes(view: View, facts: Facts) -> Proposal | None:
    """A note that someone has deleted leaves every prompt, whatever the break costs."""
    edits = []
    for index, slot in enumerate(view.slots) if facts.deleted_notes else ():
        if (left := tuple(note for note in slot.notes if note.id not in facts.deleted_notes)) != slot.notes:
            edits.append(Attach(index, left, slot.notes_heading))
    return required("notes", "a note was deleted", "notes", edits)


def disown_stale_refs(view: View, facts: Facts) -> Proposal | None:
    """An agent's summary of a shortened prompt may quote its references, which mean nothing in the new history."""
    said = (view.slots[index] for index in view.arrived if view.slots[index].kind is not Kind.RESULT)
    messages = facts.conversation.messages
    if not facts.can_fetch or not any(cites_stale_ref(slot.entry.source or 0, messages) for slot in said):
        return None
    edits = [Annotate(index, STALE_REFS) for index in _asking(view)]
    return wish("own_tools", "it cites references from before the agent's own summary", "", edits)


def _asking(view: View) -> list[int]:
    """The newest step's last message that holds words of the user's, if it has one."""
    slots = {index: view.slots[index] for index in view.arrived if rules.may_reword(view.slots[index])}
    return [index for index, slot in slots.items() if slot.kind is not Kind.RESULT or slot.follow_up][-1:]
