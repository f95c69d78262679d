"""Attaches the notes that were picked for a user's message to that message."""

from trimtab.conversation.steps import Kind
from trimtab.rewrite.step import Step


class AttachNotes:
    name = "notes"

    def apply(self, step: Step) -> None:
        state, notes = step.state, step.choice.notes
        if not notes:
            return
        for index in reversed(range(len(state.slots))):
            slot = state.slots[index]
            if slot.step != state.step:
                return
            if slot.kind in (Kind.TASK, Kind.REQUEST) or slot.follow_up:
                noted = slot.attaching(notes, slot.recap)
                state.put(index, noted, "notes")
                state.record(
                    "notes", slot.ref, f"notes that match this message: {len(notes)}", slot.tokens - noted.tokens
                )
                return
