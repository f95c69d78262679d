"""Gives a file's text back when the agent answers a second read with "unchanged", and we have cut the first."""

import json
import re

from msgspec import structs

from trimtab.conversation.model import Call
from trimtab.conversation.steps import Kind, parts_of, step_ends
from trimtab.rewrite.compact.sources import says_unchanged
from trimtab.rewrite.state import Form
from trimtab.rewrite.step import Step

HEADING = "[That earlier result was cut from this conversation, so here it is again]"


class RestoreUnchanged:
    name = "unchanged"

    def apply(self, step: Step) -> None:
        state = step.state
        for index in range(len(state.slots) - len(step.parts), len(state.slots)):
            stub = state.slots[index]
            if stub.kind is not Kind.RESULT or not stub.call or not says_unchanged(stub.call, stub.body):
                continue
            if (source := _last_read(step, stub.call, stub.entry.source or 0)) is None:
                continue
            text = f"{stub.body}\n{HEADING}\n{step.conversation.messages[source].text}"
            restored = structs.replace(stub, compacted=text, refetched=True)
            earlier = next((s for s in state.slots if s.entry.source == source and s.form is Form.WHOLE), None)
            if earlier:
                # The stub is a pointer to it, and gets the text like any other pointer when its target goes.
                state.put(index, restored.shown_as(stub.body, Form.WHOLE, (earlier.ref,)), "")
            else:
                state.put(index, restored.shown_as(text, Form.WHOLE), "")
                state.record(
                    "own_tools",
                    stub.ref,
                    "the agent refers to a result that was cut",
                    stub.tokens - state.slots[index].tokens,
                )


def _last_read(step: Step, call: Call, before: int) -> int | None:
    """The latest full result of a read of the same file, with the same arguments if there is one."""
    conversation = step.conversation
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
