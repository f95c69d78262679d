"""A few hundred bytes that tell, at a conversation's next request, what the client changed. They hold no text."""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from trimtab.conversation.model import Conversation, Message, Role

# How many places of each part can be told apart. A longer part is told by stretches.
LINE_PLACES, TOOL_PLACES, MESSAGE_PLACES = 320, 128, 96
MAX_NAME_CHARS = 64


class Sketch(Struct, array_like=True, frozen=True):
    """Of a list: one byte for each stretch of it. A byte misses one change in 256, which the checksum still shows."""

    length: int
    checksum: int
    stretches: bytes


class Outline(Struct, array_like=True, frozen=True):
    model: int
    tools: Sketch
    system: Sketch  # of its lines
    messages: Sketch  # of all that follow it


class Difference(NamedTuple):
    place: str  # in words; empty if the request only adds to the one before
    first_new: int  # the index of the first message that no earlier request held


def compare(previous: bytes, model: str, conversation: Conversation) -> tuple[Difference, bytes]:
    """How a request differs from the one that `previous` outlines, and its own outline."""
    messages, tools = conversation.messages, conversation.toolset.tools
    start = next((index for index, message in enumerate(messages) if message.role is not Role.SYSTEM), len(messages))
    lines = [zlib.crc32(line.encode()) for message in messages[:start] for line in message.text.split("\n")]
    of_tools = [int.from_bytes(tool.digest[:4]) for tool in tools]
    of_messages = [int.from_bytes(message.digest[:4]) for message in messages[start:]]
    now = Outline(
        zlib.crc32(model.encode()),
        _sketch(of_tools, TOOL_PLACES),
        _sketch(lines, LINE_PLACES),
        _sketch(of_messages, MESSAGE_PLACES),
    )
    encoded = msgspec.msgpack.encode(now)
    if not (before := _decoded(previous)):
        return Difference("", 0), encoded
    kept = of_messages[: before.messages.length]
    is_extended = _checksum(kept) == before.messages.checksum
    first_new = start + len(kept) if is_extended else _newest_step(messages)
    if now.model != before.model:
        place = "the model"
    elif now.tools != before.tools:
        found = _first_change(before.tools, of_tools, TOOL_PLACES)
        is_one = found and len(found) == 1 and found.start < len(tools)
        place = "the list of tools" + (f", at `{tools[found[0]].name[:MAX_NAME_CHARS]}`" if found and is_one else "")
    elif now.system != before.system:
        place = _numbered("line", _first_change(before.system, lines, LINE_PLACES), " of ") + "the system prompt"
    elif is_extended or len(kept) < before.messages.length:
        place = ""  # a shorter history is a retry, a rewind or another run that opens alike
    else:
        found = _first_change(before.messages, kept, MESSAGE_PLACES)
        is_last = bool(found) and found.stop >= len(kept)
        place = "the end of its previous request" if is_last else _numbered("message", found, " of ") + "the history"
    return Difference(place, first_new), encoded


def _decoded(outline: bytes) -> Outline | None:
    try:
        return msgspec.msgpack.decode(outline, type=Outline)
    except msgspec.DecodeError:
        return None


def _sketch(hashes: Sequence[int], places: int) -> Sketch:
    return Sketch(len(hashes), _checksum(hashes), _stretches(hashes, _stride(len(hashes), places)))


def _stride(length: int, places: int) -> int:
    return max(-(-length // places), 1)


def _checksum(hashes: Sequence[int]) -> int:
    return zlib.crc32(msgspec.msgpack.encode(hashes))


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


def _numbered(noun: str, indexes: range, joint: str) -> str:
    if not indexes:
        return ""
    return (
        f"{noun} {indexes.stop}" if len(indexes) == 1 else f"one of {noun}s {indexes.start + 1} to {indexes.stop}"
    ) + joint


def _newest_step(messages: Sequence[Message]) -> int:
    return next((index for index in reversed(range(len(messages))) if messages[index].role is Role.ASSISTANT), 0)
