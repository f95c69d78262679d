"""New messages join the prompt. Whatever happens to them now breaks no cache."""

import zlib
from collections.abc import Sequence

from msgspec import structs

from trimtab.conversation.model import Call, Conversation, Entry, Message
from trimtab.conversation.steps import Kind, Part
from trimtab.policy.globs import matches
from trimtab.rewrite.choices import Attachment
from trimtab.rewrite.compact.repeats import fingerprints, point_at_repeats
from trimtab.rewrite.compact.results import compact_result
from trimtab.rewrite.compact.sources import reads_a_file
from trimtab.rewrite.marks import ref_of
from trimtab.rewrite.settings import Settings
from trimtab.rewrite.state import FoldState, Form, Slot

POINTER_REACH_SLOTS = 300
POINTER_TARGETS = 32


def fetch_key(call: Call, result: Message) -> int:
    """The same for two fetches of one thing. A call that gives something new was rerun, unless it reads a file."""
    # An action written in text comes with the model's thoughts, which differ each time.
    action = call.arguments if call.name else call.arguments.rstrip("`\n ").rpartition("```")[2]
    key = zlib.crc32(f"{call.name}\0{action}".encode("utf-8", "surrogatepass"))
    return key if reads_a_file(call) else zlib.crc32(result.digest, key)


def arrive(state: FoldState, conversation: Conversation, parts: Sequence[Part], settings: Settings) -> None:
    for part in parts:
        message = conversation.messages[part.index]
        refetched = bool(state.cleared_calls and part.call and fetch_key(part.call, message) in state.cleared_calls)
        body = message.text.removesuffix(part.follow_up)
        state.append(
            Slot(
                Entry(message, part.index),
                message.tokens,
                message,
                part.kind,
                state.step,
                body,
                ref=ref_of(conversation.messages, part.index),
                call=part.call,
                compacted=body,
                follow_up=part.follow_up,
                refetched=refetched,
                never_clear=part.call is not None and matches(part.call.name, settings.policy.results.never_clear),
            )
        )
        state.received += message.tokens
        state.report.repeats += refetched
        if message.calls:
            state.called |= {call.name for call in message.calls}


def compact_arrivals(state: FoldState, count: int, settings: Settings) -> None:
    mode = settings.policy.results.compact
    if mode == "off":
        return
    for index in range(len(state.slots) - count, len(state.slots)):
        slot = state.slots[index]
        if slot.kind is not Kind.RESULT or not slot.body:
            continue
        compacted = compact_result(slot.body, slot.call, mode == "all")
        whole = structs.replace(slot, compacted=compacted, prints=fingerprints(compacted))
        shorter = with_pointers(state, index, whole)
        state.put(index, shorter, "compact")
        if shorter.entry.edited:
            reason = "repeats a result that is still visible" if shorter.points_at else "the same content in less space"
            state.record("compact", slot.ref, reason, slot.tokens - shorter.tokens)


def with_pointers(state: FoldState, index: int, slot: Slot) -> Slot:
    """The whole result, with pointers in place of what earlier results still show."""
    shared = [
        (len(slot.prints & other.prints), other.step, other.ref, other.body)
        for other in state.slots[max(index - POINTER_REACH_SLOTS, 0) : index]
        if other.prints and not other.prints.isdisjoint(slot.prints) and other.form is Form.WHOLE
    ]
    if not shared or slot.never_clear:
        return slot.shown_as(slot.compacted, Form.WHOLE)
    # Of equal copies the oldest holds the text; the others are pointers themselves.
    shared.sort(key=lambda target: (-target[0], -len(target[3]), target[1]))
    body, refs = point_at_repeats(slot.compacted, [(ref, text) for _, _, ref, text in shared[:POINTER_TARGETS]])
    return slot.shown_as(body, Form.WHOLE, refs)


def attach_notes(state: FoldState, notes: tuple[Attachment, ...]) -> None:
    for index in reversed(range(len(state.slots))):
        slot = state.slots[index]
        if slot.step != state.step:
            return
        if slot.kind in (Kind.TASK, Kind.REQUEST) or slot.follow_up:
            noted = slot.attaching(notes, slot.recap)
            state.put(index, noted, "notes")
            state.record("notes", slot.ref, f"notes that match this message: {len(notes)}", slot.tokens - noted.tokens)
            return
