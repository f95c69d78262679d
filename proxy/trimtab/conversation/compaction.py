"""Recognises an agent's own compaction request, whose answer will replace its history."""

import json
from collections.abc import Iterable, Sequence

from trimtab.conversation.model import Message, Role
from trimtab.recognise.agents import COMPACTION_HEADERS, COMPACTION_OPENINGS

# The instruction may follow a warning or a reminder, but not a pasted document.
_REACH_CHARS = 4000


def asks_for_compaction(messages: Sequence[Message]) -> bool:
    """Looks at the opening of the system prompt, and at the instructions that end the history."""
    if messages and messages[0].role is Role.SYSTEM and messages[0].text.startswith(COMPACTION_OPENINGS):
        return True
    for message in reversed(messages):
        if message.role not in (Role.USER, Role.SYSTEM):
            break
        if any(line.startswith(COMPACTION_OPENINGS) for line in message.text[:_REACH_CHARS].split("\n")):
            return True
        if message.role is Role.USER:
            break
    return False


def announces_compaction(headers: Iterable[tuple[bytes, bytes]]) -> bool:
    for name, value in headers:
        if sign := COMPACTION_HEADERS.get(name.lower()):
            try:
                metadata = json.loads(value)
            except (ValueError, RecursionError):
                continue
            if isinstance(metadata, dict) and metadata.get(sign[0]) == sign[1]:
                return True
    return False
