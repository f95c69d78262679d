"""`/v1/messages`: requests and errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import starmap
from typing import Any, ClassVar

from msgspec import Struct

from trimtab.conversation.model import Call, Conversation, Entry, Role
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError, Reply, Unreadable
from trimtab.dialects.codec import Json, as_count, as_object, as_text
from trimtab.dialects.content import Mark, is_thinking, last_mark, marked, message_of, parts_of
from trimtab.dialects.errors import anthropic_error
from trimtab.dialects.messages_reply import MessagesReply
from trimtab.dialects.request import (
    MAX_MESSAGES,
    Fields,
    JsonDialect,
    Piece,
    WireRequest,
    cached_writing,
    read_message,
    read_system,
    read_tool_choice,
    too_many_messages,
)
from trimtab.dialects.toollist import ToolShape, read_tools

_TOOL_SHAPE = ToolShape(nested=False, schema_key="input_schema")
_ROLES = {"system": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
_LEAST_THINKING_BUDGET = 1024


def _read_message(wire: Json, encoded: bytes) -> tuple[Piece, ...]:
    role = _ROLES.get(as_text(wire.get("role")))
    if role is None:
        raise Unreadable("a message has an unknown role")
    blocks = parts_of(wire.get("content"))
    if role is Role.USER and any(map(_is_result, blocks)):
        return _read_results(blocks, encoded)
    calls = [
        Call(as_text(block.get("name")), codec.canonical_arguments(block.get("input")), as_text(block.get("id")))
        for block in blocks
        if block.get("type") == "tool_use"
    ]
    said = [block for block in blocks if block.get("type") != "tool_use"]
    return (Piece(message_of(role, said, calls=calls), encoded, last_mark(wire)),)


def _read_results(blocks: list[Json], encoded: bytes) -> tuple[Piece, ...]:
    """A piece for each `tool_result` block, then one for a user message that holds the other blocks."""
    if len(blocks) > MAX_MESSAGES:
        raise too_many_messages()
    members = codec.members(encoded)
    pieces, others = [], []
    for block, block_bytes in zip(blocks, codec.elements(members["content"], len(blocks)), strict=True):
        if _is_result(block):
            failed = block.get("is_error") is True or block.get("status") == "failed"
            call_id = as_text(block.get("tool_use_id"))
            message = message_of(Role.RESULT, block.get("content"), call_id=call_id, failed=failed)
            pieces.append(Piece(message, block_bytes, last_mark(block)))
        else:
            others.append(block_bytes)
    if others:
        rest = codec.join_members(members | {"content": codec.join_elements(others)})
        pieces += _read_message(codec.loads(rest), rest)
    return tuple(pieces)


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


class _Origin(Struct, frozen=True, gc=False):
    """The wire's message that some neighbouring pieces came from."""

    encoded: bytes
    pieces: tuple[Piece, ...]


@dataclass(slots=True, kw_only=True)
class MessagesRequest(WireRequest):
    origins: Sequence[_Origin]  # one for each piece

    no_calls: ClassVar[Any] = {"type": "none"}

    def write_result(self, text: str, call: Call) -> Json:
        return {"type": "tool_result", "tool_use_id": call.id, "content": text}

    def with_mark(self, wire: Json, mark: Mark) -> Json | None:
        if _is_result(wire):
            return wire | {mark.key: mark.value}
        content = marked(wire.get("content"), mark, self.text_type)
        return wire | {"content": content} if content else None

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        # The upstream checks that a turn's thinking blocks are the ones that it wrote for that turn.
        seen = {_signature(block) for turn in hidden_turns for block in parts_of(codec.loads(turn).get("content"))}
        wire = codec.loads(encoded)
        blocks = parts_of(wire.get("content"))
        kept = [block for block in blocks if not _signature(block) or _signature(block) not in seen]
        return codec.dumps(wire | {"content": kept}) if 0 < len(kept) < len(blocks) else encoded

    def assemble(self, entries: Sequence[Entry], written: list[bytes]) -> bytes:
        groups: list[tuple[_Origin | None, list[bytes], list[bytes]]] = []
        result = Role.RESULT
        for (message, source, _, _), encoded in zip(entries, written, strict=True):
            origin = None if source is None else self.origins[source]
            is_result = message.role is result
            if not groups or groups[-1][0] is not origin or groups[-1][2] or not (origin or is_result):
                groups.append((origin, [], []))
            _, results, rest = groups[-1]
            (results if is_result else rest).append(encoded)
        return codec.join_elements(filter(None, starmap(_joined, groups)))

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        limit = overrides.reply_allowance
        thinking = as_object(fields.get("thinking"))
        # The upstream demands a thinking budget below `max_tokens`, and has a least one.
        if limit and (as_count(thinking.get("budget_tokens")) or 0) >= limit:
            limit = max(limit, _LEAST_THINKING_BUDGET + 1)
            fields.set("thinking", thinking | {"budget_tokens": min(limit - 1, thinking["budget_tokens"])})
        fields.lower("max_tokens", limit)

    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        return MessagesReply(stream=self.stream, own_tools=own_tools, reported_prompt=reported_prompt)


def _signature(block: Json) -> str:
    return as_text(block.get("signature") or block.get("data")) if is_thinking(block) else ""


def _joined(origin: _Origin | None, results: list[bytes], rest: list[bytes]) -> bytes:
    if not results:
        return rest[0]
    if origin and results + rest == [piece.encoded for piece in origin.pieces]:
        return origin.encoded
    return _holding(results, rest[0] if rest else origin.encoded if origin else b'{"role":"user"}', bool(rest))


def _holding(results: list[bytes], shell: bytes, keep_blocks: bool) -> bytes:
    def write() -> bytes:
        members = codec.members(shell)
        others = codec.elements(members["content"], MAX_MESSAGES + 1) if keep_blocks else []
        return codec.join_members(members | {"content": codec.join_elements(results + others)})

    return cached_writing((_holding, keep_blocks, shell, *results), write)


class MessagesDialect(JsonDialect):
    name = "messages"
    path = "/v1/messages"

    def read(self, body: bytes, fields: Fields) -> ChatRequest:
        pieces = list(read_system(fields, "system"))
        origins = [_Origin(b"", tuple(pieces))] * len(pieces)
        messages = fields.messages("messages")
        for encoded in messages:
            found = read_message(_read_message, encoded)
            origins += [_Origin(encoded, found)] * len(found)
            pieces += found
            if len(pieces) > MAX_MESSAGES:
                raise too_many_messages()
        tools = read_tools(_TOOL_SHAPE, fields.encoded.get("tools"))
        choice = read_tool_choice(fields.get("tool_choice"))
        return MessagesRequest(
            body=body,
            conversation=Conversation([piece.message for piece in pieces], tools.toolset, *choice),
            model=fields.text("model"),
            stream=fields.flag("stream", False),
            user=as_text(as_object(fields.get("metadata")).get("user_id")),
            reply_allowance=fields.limit("max_tokens"),
            bypass="" if messages else "no_prompt",
            fields=fields,
            pieces=pieces,
            tools=tools,
            origins=origins,
        )

    def error_body(self, error: ProxyError) -> bytes:
        return codec.dumps(anthropic_error(error))
