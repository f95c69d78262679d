"""A few hundred bytes that tell, at the next request, where the client changed its tools or its system prompt.

They hold no text: one byte of a hash for each tool and each line. A byte misses one change in 256, and the place is
then less exact.
"""

import zlib
from collections.abc import Sequence
from itertools import takewhile

from trimtab.conversation.model import Conversation, Role
from trimtab.rewrite.visits import Sketch

# How many places can be told apart. A longer list is told by stretches.
LINE_PLACES, TOOL_PLACES = 320, 128
MAX_NAME_CHARS = 64


def sketch_tools(conversation: Conversation) -> Sketch:
    return _sketch(_tool_hashes(conversation), TOOL_PLACES)


def sketch_system(conversation: Conversation) -> Sketch:
    return _sketch(_line_hashes(conversation), LINE_PLACES)


def place_in_tools(before: Sketch, conversation: Conversation) -> str:
    tools, found = conversation.toolset.tools, _first_change(before, _tool_hashes(conversation), TOOL_PLACES)
    is_named = len(found) == 1 and found.start < len(tools)
    return "the list of tools" + (f", at `{tools[found.start].name[:MAX_NAME_CHARS]}`" if is_named else "")


def place_in_system(before: Sketch, conversation: Conversation) -> str:
    found = _first_change(before, _line_hashes(conversation), LINE_PLACES)
    lines = f"line {found.stop}" if len(found) == 1 else f"one of lines {found.start + 1} to {found.stop}"
    return f"{lines} of the system prompt" if found else "the system prompt"


def _tool_hashes(conversation: Conversation) -> list[int]:
    return [tool.digest[0] for tool in conversation.toolset.tools]


def _line_hashes(conversation: Conversation) -> list[int]:
    system = takewhile(lambda message: message.role is Role.SYSTEM, conversation.messages)
    return [zlib.crc32(line) for message in system for line in message.text.encode().split(b"\n")]


def _sketch(hashes: Sequence[int], places: int) -> Sketch:
    return Sketch(len(hashes), _stretches(hashes, _stride(len(hashes), places)))


def _stride(length: int, places: int) -> int:
    return max(-(-length // places), 1)


def _stretches(hashes: Sequence[int], stride: int) -> bytes:
    return bytes(sum(hashes[at : at + stride]) & 0xFF for at in range(0, len(hashes), stride))


def _first_change(before: Sketch, hashes: Sequence[int], places: int) -> range:
    """The indexes among which the first change lies. Empty if the bytes miss it."""
    stride = _stride(before.length, places)
    pairs = zip(before.stretches, _stretches(hashes[: before.length], stride), strict=False)
    if (at := next((at for at, (old, new) in enumerate(pairs) if old != new), None)) is not None:
        return range(at * stride, min((at + 1) * stride, before.length))
    end = min(before.length, len(hashes))
    return range(end, end + (before.length != len(hashes)))
