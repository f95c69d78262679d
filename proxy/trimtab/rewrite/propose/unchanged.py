"""Gives a file's text back when the agent answers a second read with "unchanged", and we have cut the first."""

from collections.abc import Hashable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from trimtab.conversation.model import Call, Conversation
from trimtab.conversation.steps import Kind, parts_of
from trimtab.recognise.calls import files_in
from trimtab.rewrite import rules
from trimtab.rewrite.compact.sources import reads_a_file, says_unchanged
from trimtab.rewrite.edits import Compact
from trimtab.rewrite.facts import Facts, Proposal, required
from trimtab.rewrite.view import Form, View

HEADING = "[That earlier result was cut from this conversation, so here it is again]"


class _Reads(NamedTuple):
    latest: Mapping[Hashable, int] = MappingProxyType({})  # the messages that hold full reads, by `_keys_of`
    turn: int = 0  # the message from which the search goes on


def restore_unchanged(view: View, facts: Facts) -> Proposal | None:
    edits, conversation = [], facts.conversation
    for index in view.arrived:
        stub = view.slots[index]
        if stub.kind is not Kind.RESULT or not stub.call or not says_unchanged(stub.call, stub.body):
            continue
        source = _last_read(stub.call, stub.entry.source or 0, view, conversation)
        if source is None or not rules.may_reword(stub):
            continue
        text = f"{stub.body}\n{HEADING}\n{conversation.messages[source].text}"
        earlier = next((slot for slot in view.slots if slot.entry.source == source and slot.form is Form.WHOLE), None)
        if earlier:
            # The stub is a pointer to it, and gets the text like any other pointer when its target goes.
            edits.append(
                Compact(index, stub.text, stub.own_tokens, text, (earlier.name,), refetched=True, quotes=(source,))
            )
        else:
            edits.append(Compact(index, *stub.worded(text), refetched=True, quotes=(source,)))
    return required("own_tools", "the agent refers to a result that was cut", "", edits)


def _last_read(call: Call, before: int, view: View, conversation: Conversation) -> int | None:
    """The latest full result of a read of the same file, with the same arguments if there is one."""
    known = view.memo(_Reads)
    latest, turn = dict(known.latest), known.turn
    for part in parts_of(conversation, turn, before):
        result = conversation.messages[part.index]
        if part.kind is Kind.TURN:
            turn = part.index
        elif part.call and part.call.name and not result.failed and not says_unchanged(part.call, result.text):
            latest |= dict.fromkeys(_keys_of(part.call), part.index)
    view.remember(_Reads(latest, turn))
    return next((latest[key] for key in _keys_of(call) if key in latest), None)


def _keys_of(call: Call) -> list[Hashable]:
    """By its arguments, and then by its files."""
    if not reads_a_file(call):
        return []
    files = files_in(call.arguments)
    return [call[:2], (call.name, files)] if files else [call[:2]]
