"""What is legal, whatever it would save. Proposers ask these rules, and `decide` checks every proposal against them."""

from collections.abc import Sequence

from trimtab.conversation.model import Role
from trimtab.conversation.steps import Kind
from trimtab.policy.globs import matches
from trimtab.rewrite import edits
from trimtab.rewrite.edits import Edit
from trimtab.rewrite.facts import Facts, Need, Proposal
from trimtab.rewrite.view import Slot, View


def is_legal(proposal: Proposal, view: View, facts: Facts) -> bool:
    if not all(_is_valid(edit, view, facts) for edit in proposal.change.edits):
        return False
    return proposal.need is Need.REQUIRED or may_break(view, facts) or first_broken(proposal, view) is None


def is_bound(view: View, facts: Facts) -> bool:
    """Whether a change to what was sent would invalidate thinking."""
    return view.signed and facts.provider.binds_thinking


def may_break(view: View, facts: Facts) -> bool:
    """Whether what was sent may change by choice. A turn that awaits its results needs its bound thinking."""
    if facts.must_extend:
        return False
    if not is_bound(view, facts):
        return True
    turn = next((slot for slot in reversed(view.slots) if slot.kind is Kind.TURN), None)
    return facts.policy.history.thinking != "keep" and not (turn and turn.original.calls)


def adds_tools_freely(view: View, facts: Facts) -> bool:
    """Whether tools can join now with no break. Only a model that has signed its thinking is known to be Claude."""
    provider = facts.provider
    return bool(view.intact) and provider.adds_tools and (view.signed or not provider.binds_thinking)


def may_reword(slot: Slot) -> bool:
    """System text and the model's own words keep every byte, and so does whatever is not ours to edit."""
    return slot.original.role in (Role.USER, Role.RESULT) and not slot.locked and not slot.members


def is_protected(slot: Slot, facts: Facts) -> bool:
    """Whether a result outlasts all other output: it is never cleared, and cut only to avoid a refusal."""
    globs = facts.policy.results.never_clear
    return slot.is_instruction or slot.locked or bool(globs and slot.call and matches(slot.call.name, globs))


def must_stay(slot: Slot) -> bool:
    """Whether a message keeps its place in any case, and with it its step's call and results."""
    return slot.locked or slot.original.indispensable


def may_fold(slot: Slot, facts: Facts) -> bool:
    """Whether a block's text can stand for it."""
    message = slot.original
    is_observation = slot.kind is Kind.RESULT and message.role is not Role.RESULT
    has_media = message.opaque and not slot.entry.drop_media
    return not (must_stay(slot) or has_media or is_observation or slot.lasting or is_protected(slot, facts))


def first_broken(proposal: Proposal, view: View) -> int | None:
    """The first slot that was sent and would change; None if the prompt would still extend the last."""
    places = [place for edit in proposal.change.edits if (place := _place_of(edit, view)) is not None]
    return min(places) if places and min(places) < view.intact else None


def _place_of(edit: Edit, view: View) -> int | None:
    match edit:
        case edits.Compact() | edits.Clear() | edits.Cut() | edits.DropImages() | edits.Attach() | edits.Annotate():
            return edit.at
        case edits.Block() | edits.DropThinking():
            return edit.start
        case edits.Recap():
            return min([edit.host, *(start for start, _ in edit.spans)])
        case edits.RestoreTask():
            return 0
        case edits.SetTools():
            known, listed = [offer.after for offer in view.offers], edit.listed or ()
            only_joins = [each.after for each in listed[: len(known)]] == known and len(listed) > len(known)
            return None if only_joins and all(each.after is not None for each in listed[len(known) :]) else 0
    return None


def _is_valid(edit: Edit, view: View, facts: Facts) -> bool:
    slots = view.slots
    match edit:
        case edits.Compact() | edits.DropImages():
            return slots[edit.at].kind is Kind.RESULT and may_reword(slots[edit.at])
        case edits.Clear():
            return slots[edit.at].kind is Kind.RESULT and not is_protected(slots[edit.at], facts)
        case edits.Cut() | edits.Attach() | edits.Annotate():
            return may_reword(slots[edit.at])
        case edits.Block():
            leaving = slots[edit.start : edit.stop]
            is_work = all(slot.kind in (Kind.TURN, Kind.RESULT) and may_fold(slot, facts) for slot in leaving)
            return is_work and _keeps_pairs(slots, edit.start, edit.stop)
        case edits.Recap():
            leaving = [slot for start, stop in edit.spans for slot in slots[start:stop]]
            fixed = (Kind.SYSTEM,) if view.is_chat else (Kind.SYSTEM, Kind.TASK)
            stays = any(must_stay(slot) or (slot.kind in fixed and slot.entry.source is not None) for slot in leaving)
            return not stays and all(_keeps_pairs(slots, start, stop) for start, stop in edit.spans)
    return True


def _keeps_pairs(slots: Sequence[Slot], *edges: int) -> bool:
    """A cut just before a result would part it from its call."""
    return all(edge == len(slots) or slots[edge].original.role is not Role.RESULT for edge in edges)
