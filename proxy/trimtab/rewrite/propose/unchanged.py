"""Gives a file's text back when the agent answers a second read with "unchanged", and we have cut the first."""

import json
import re

from trimtab.conversation.model import Call, Conversation
from trimtab.conversation.steps import Kind, parts_of, step_ends
from trimtab.rewrite import rules
from trimtab.rewrite.compact.sources import says_unchanged
from trimtab.rewrite.edits import Compact
from trimtab.rewrite.facts import Facts, Proposal, required
from trimtab.rewrite.view import Form, View

HEADING = "[That earlier result was cut from this conversation, so here it is again]"


def restore_unchanged(view: View, facts: Facts) -> Proposal | None:
    edits, conversation = [], facts.conversation
    for index in view.arrived:
        stub = view.slots[index]
        if stub.kind is not Kind.RESULT or not stub.call or not says_unchanged(stub.call, stub.body):
            continue
        if (
            not rules.may_reword(stub)
            or (source := _last_read(conversation, stub.call, stub.entry.source or 0)) is None
        ):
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


def _last_read(conversation: Conversation, call: Call, before: int) -> int | None:
    """The latest full result of a read of the same file, with the same arguments if there is one."""
    ends = step_ends(conversation.messages[:before])
    files, other_range = _files_in(call), None
    for start, end in reversed(list(zip([0, *ends], ends, strict=False))):
        for part in reversed(parts_of(conversation, start, end)):
            result = conversation.messages[part.index]
            if (
                part.call
                and part.call.name == call.name
                and not result.failed
                and not says_unchanged(call, result.text)
            ):
                if part.call.arguments == call.arguments:
                    return part.index
                if other_range is None and files and _files_in(part.call) == files:
                    other_range = part.index
    return other_range


def _files_in(call: Call) -> list[str]:
    try:
        arguments = json.loads(call.arguments)
    except (ValueError, RecursionError):
        return []
    named = arguments.items() if isinstance(arguments, dict) else ()
    return [value for key, value in named if isinstance(value, str) and re.search("path|file", key, re.IGNORECASE)]
