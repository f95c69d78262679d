"""Compacts each result as it arrives, which breaks no cache."""

from collections.abc import Iterable

from msgspec import structs

from trimtab.conversation.steps import Kind
from trimtab.rewrite import rules
from trimtab.rewrite.compact.results import compact_result
from trimtab.rewrite.draft.pointers import REACH_SLOTS, with_pointers
from trimtab.rewrite.edits import Compact
from trimtab.rewrite.facts import Facts, Proposal, wish
from trimtab.rewrite.view import Slot, View

# A model that makes the same call again within this many steps of a pointer did not find the text by it.
RETRY_STEPS = 3


def compact_results(view: View, facts: Facts) -> Proposal | None:
    mode, outputs = facts.policy.results.compact, {}
    for index in view.arrived if mode != "off" else ():
        slot = view.slots[index]
        if slot.kind is Kind.RESULT and slot.output and rules.may_reword(slot) and not slot.original.interleaved:
            outputs[index] = compact_result(slot.output, slot.call, mode == "all")
    return _shown(outputs.items(), view, facts) if outputs else None


def point_at_earlier_answers(view: View, facts: Facts) -> Proposal | None:
    """Text that an earlier recall still shows is pointed at, not held twice."""
    unread = range(len(view.slots) - view.unread, len(view.slots))
    return _shown(((index, view.slots[index].output) for index in unread if view.slots[index].ref), view, facts)


def _shown(outputs: Iterable[tuple[int, str]], view: View, facts: Facts) -> Proposal | None:
    first = max(view.arrived.start - REACH_SLOTS, 0)
    slots, edits = view.slots[first:], list[Compact]()
    for index, output in outputs:
        slot = slots[index - first]
        slot = slot if output == slot.output else structs.replace(slot, output=output, fingerprints=None)
        earlier = slots[: index - first]
        edit = with_pointers(index, slot, [] if _follows_a_pointer(slot, earlier) else earlier, facts)
        if edit.text != slot.text:
            edits.append(edit)
            slots[index - first] = structs.replace(slot, text=edit.text, points_at=edit.points_at)
    points = any(edit.points_at for edit in edits)
    return wish(
        "compact", "repeats a result that is still visible" if points else "the same content in less space", "", edits
    )


def _follows_a_pointer(slot: Slot, earlier: list[Slot]) -> bool:
    for other in reversed(earlier) if slot.call else ():
        if other.step < slot.step - RETRY_STEPS:
            break
        if other.step < slot.step and other.call and slot.call and other.call[:2] == slot.call[:2]:
            return bool(other.points_at)
    return False
