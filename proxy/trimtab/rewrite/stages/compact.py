"""Compacts each result as it arrives, which breaks no cache."""

from msgspec import structs

from trimtab.conversation.steps import Kind
from trimtab.rewrite.compact.repeats import fingerprints, point_at_repeats
from trimtab.rewrite.compact.results import compact_result
from trimtab.rewrite.state import FoldState, Form, Slot
from trimtab.rewrite.step import Step

# Bounds on the search for repeats, which keep a long history linear.
POINTER_REACH_SLOTS = 300
POINTER_TARGETS = 32


class Compact:
    name = "compact"

    def apply(self, step: Step) -> None:
        state, mode = step.state, step.settings.policy.results.compact
        if mode == "off":
            return
        for index in range(len(state.slots) - len(step.parts), len(state.slots)):
            slot = state.slots[index]
            if slot.kind is not Kind.RESULT or not slot.body or slot.original.interleaved or slot.original.foreign:
                continue
            compacted = compact_result(slot.body, slot.call, mode == "all")
            whole = structs.replace(slot, compacted=compacted, prints=fingerprints(compacted))
            shorter = with_pointers(state, index, whole)
            state.put(index, shorter, "compact")
            if shorter.entry.edited:
                reason = (
                    "repeats a result that is still visible" if shorter.points_at else "the same content in less space"
                )
                state.record("compact", slot.ref, reason, slot.tokens - shorter.tokens)


def with_pointers(state: FoldState, index: int, slot: Slot) -> Slot:
    """The whole result, with pointers in place of what earlier results still show."""
    prints, whole = slot.prints, Form.WHOLE
    shared = [
        (len(prints & other.prints), other.step, other.ref, other.body)
        for other in state.slots[max(index - POINTER_REACH_SLOTS, 0) : index]
        if other.prints and other.form is whole and not prints.isdisjoint(other.prints)
    ]
    if not shared or slot.never_clear:
        return slot.shown_as(slot.compacted, Form.WHOLE)
    # Of equal copies the oldest holds the text; the others are pointers themselves.
    shared.sort(key=lambda target: (-target[0], -len(target[3]), target[1]))
    body, refs = point_at_repeats(slot.compacted, [(ref, text) for _, _, ref, text in shared[:POINTER_TARGETS]])
    return slot.shown_as(body, Form.WHOLE, refs)
