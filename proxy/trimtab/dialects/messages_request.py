"""`/v1/messages`: requests and errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from trimtab.conversation.model import Call, Conversation, Entry, Role
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError, Reply, Unreadable
from trimtab.dialects.codec import Json, as_count, as_object, as_text
from trimtab.dialects.content import Mark, is_thinking, last_mark, marked, message_of, parts_of
from trimtab.dialects.errors import anthropic_error
from trimtab.dialects.messages_reply import MessagesReply
from trimtab.dialects.pieces import MAX_MESSAGES, Holder, Piece, too_many_messages
from trimtab.dialects.request import Fields, JsonDialect, WireRequest, cached_writing, read_system, read_tool_choice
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
    # No JSON holds a bare NUL.
    before, after = codec.join_members(members | {"content": b"[\0]"}).split(b"\0") if len(pieces) == 1 else (b"", b"")
    holders = (Holder(encoded, place, len(pieces), before, after) for place in range(len(pieces)))
    return tuple(piece._replace(holder=holder) for piece, holder in zip(pieces, holders, strict=True))


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


class _Group(NamedTuple):
    """The written pieces of one message of the wire."""

    start: int | None  # where its pieces begin; None for a message of our own results
    results: list[bytes]
    rest: list[bytes]


@dataclass(slots=True, kw_only=True)
class MessagesRequest(WireRequest):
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
        messages: list[bytes | _Group] = []
        pieces, result = self.pieces, Role.RESULT
        for (message, source, _, _, _, _), encoded in zip(entries, written, strict=True):
            holder = None if source is None else pieces[source].holder
            if holder is None and message.role is not result:
                messages.append(encoded)
            elif source is not None and holder and holder.parts == 1:
                is_same = encoded == pieces[source].encoded
                messages.append(holder.encoded if is_same else holder.before + encoded + holder.after)
            else:
                start = source - holder.place if source is not None and holder else None
                group = messages[-1] if messages else None
                if not isinstance(group, _Group) or group.start != start:
                    messages.append(group := _Group(start, [], []))
                (group.results if message.role is result else group.rest).append(encoded)
        return codec.join_elements(
            [each if isinstance(each, bytes) else self._joined(each) for each in messages if each]
        )

    def _joined(self, group: _Group) -> bytes:
        start, results, rest = group
        if not results:
            return rest[0]
        if start is None or not (holder := self.pieces[start].holder):
            return _holding(results, b'{"role":"user"}', keep_blocks=False)
        if results + rest == [piece.encoded for piece in self.pieces[start : start + holder.parts]]:
            return holder.encoded
        return _holding(results, rest[0] if rest else holder.encoded, keep_blocks=bool(rest))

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
        messages = fields.pieces("messages", _read_message)
        pieces = [*read_system(fields, "system"), *messages]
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
        )

    def error_body(self, error: ProxyError) -> bytes:
        return codec.dumps(anthropic_error(error))
