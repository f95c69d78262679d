"""`/v1/responses`: requests and errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import ClassVar

from trimtab.conversation.model import Call, Conversation, Entry, Message, Role, digest_of
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError, Reply, Unreadable
from trimtab.dialects.codec import Json, as_objects, as_text
from trimtab.dialects.content import Mark, last_mark, message_of, readable
from trimtab.dialects.errors import openai_error
from trimtab.dialects.pieces import MAX_MESSAGES, Piece, cached_pieces, read_array
from trimtab.dialects.request import Fields, JsonDialect, WireRequest, read_system, read_tool_choice
from trimtab.dialects.responses_items import awaits_output, call_id_of, call_of, is_output, kind_of, substance_of
from trimtab.dialects.responses_reply import ResponsesReply
from trimtab.dialects.toollist import ToolShape, read_tools

# Here `strict` is on unless it is turned off, and our schemas have optional parameters.
_TOOL_SHAPE = ToolShape(nested=False, schema_key="parameters", type_name="function", own_fields=(("strict", False),))
_ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "apply_patch_call_output")
_PICTURE_KINDS = ("computer_call_output", "image_generation_call")
_LEAST_OUTPUT_TOKENS = 16


def _read_item(item: Json, encoded: bytes) -> tuple[Piece, ...]:
    return (Piece(_message_for(item), encoded, last_mark(item)),)


def _message_for(item: Json) -> Message:
    kind = kind_of(item)
    failed = item.get("status") == "failed"
    if kind == "message":
        if (role := _ROLES.get(as_text(item.get("role")))) is None:
            raise Unreadable("a message has an unknown role")
        return message_of(role, item.get("content"))
    if kind == "reasoning":
        parts = as_objects(item.get("content")) or as_objects(item.get("summary"))
        return Message(Role.ASSISTANT, reasoning="\n".join(as_text(part.get("text")) for part in parts))
    if awaits_output(item):
        return Message(Role.ASSISTANT, calls=(call_of(item),))
    if _holds_text(item):
        return message_of(Role.RESULT, item.get("output"), call_id=call_id_of(item), failed=failed)
    by_model = kind.endswith("_call") or kind == "item_reference"
    # What is neither the model's nor a result, such as a compaction or a list of tools, must never be dropped.
    role = Role.RESULT if is_output(item) else Role.ASSISTANT if by_model else Role.SYSTEM
    substance = substance_of(item)
    return Message(
        role,
        call_id=call_id_of(item) if role is Role.RESULT else "",
        failed=failed and role is Role.RESULT,
        reasoning=readable(substance),
        media=int(kind in _PICTURE_KINDS),
        opaque=digest_of(kind, codec.canonical(substance or item)),
    )


def _holds_text(item: Json) -> bool:
    return kind_of(item) in _TEXT_OUTPUTS and isinstance(item.get("output"), str | list | None)


def _as_turns(items: list[Piece]) -> list[Piece]:
    pieces = []
    for by_model, run in groupby(items, lambda item: item.message.role is Role.ASSISTANT):
        neighbours = list(run)
        pieces += [_one_turn(neighbours)] if by_model else neighbours
    return pieces


def _one_turn(items: list[Piece]) -> Piece:
    def merge() -> tuple[Piece]:
        messages = [item.message for item in items]
        opaque = [message.opaque for message in messages if message.opaque]
        turn = Message(
            Role.ASSISTANT,
            text="\n".join(message.text for message in messages if message.text),
            calls=tuple(call for message in messages for call in message.calls),
            reasoning="\n".join(message.reasoning for message in messages if message.reasoning),
            media=sum(message.media for message in messages),
            opaque=opaque[0] if len(opaque) == 1 else digest_of(*opaque) if opaque else b"",
        )
        return (Piece(turn, b",".join(encoded), next((item.mark for item in reversed(items) if item.mark), None)),)

    encoded = tuple([item.encoded for item in items])
    return items[0] if len(items) == 1 else cached_pieces(encoded, sum(map(len, encoded)), merge)[0]


@dataclass(slots=True, kw_only=True)
class ResponsesRequest(WireRequest):
    messages_key: ClassVar[str] = "input"
    text_type: ClassVar[str] = "input_text"

    def write_result(self, text: str, call: Call) -> Json:
        return {"type": "function_call_output", "call_id": call.id, "output": text}

    def content_key(self, wire: Json) -> str | None:
        if kind_of(wire) == "message":
            return None if wire.get("role") == "assistant" else "content"
        return "output" if _holds_text(wire) else None

    def with_mark(self, wire: Json, mark: Mark) -> Json | None:
        if kind_of(wire) == "apply_patch_call_output":  # its output can only be a string
            return None
        return WireRequest.with_mark(self, wire, mark)

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        # The upstream refuses an input that holds one item id twice.
        seen = {_identity(item) for turn in hidden_turns for item in as_objects(codec.loads(turn))} - {None}
        items = codec.elements(b"[%b]" % encoded, MAX_MESSAGES)
        return b",".join(item for item in items if _identity(codec.loads(item)) not in seen)

    def assemble(self, entries: Sequence[Entry], written: list[bytes]) -> bytes:
        untouched = [piece.encoded for piece in self.pieces[-1:]] == list(filter(None, written))
        if untouched and _is_string(original := self.fields.encoded[self.messages_key]):
            return bytes(original)
        # A hidden turn is an array of items.
        return codec.join_elements([item[1:-1] if item.startswith(b"[") else item for item in written if item])

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        if overrides.reply_allowance:
            fields.lower("max_output_tokens", max(overrides.reply_allowance, _LEAST_OUTPUT_TOKENS))

    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        return ResponsesReply(
            stream=self.stream, own_tools=own_tools, reported_prompt=reported_prompt, stored=self.stored
        )


def _identity(item: Json) -> tuple[str, str, str] | None:
    if kind_of(item) == "item_reference" or awaits_output(item) or not as_text(item.get("id")):
        return None
    return kind_of(item), item["id"], "".join(as_text(part.get("text")) for part in as_objects(item.get("content")))


def _is_string(encoded: codec.Encoded) -> bool:
    return bytes(memoryview(encoded)[:1]) == b'"'


class ResponsesDialect(JsonDialect):
    name = "responses"
    path = "/v1/responses"

    def read(self, body: bytes, fields: Fields) -> ChatRequest:
        items = _pieces_in(fields)
        pieces = [*read_system(fields, "instructions"), *items]
        tools = read_tools(_TOOL_SHAPE, fields.encoded.get("tools"))
        choice = read_tool_choice(fields.get("tool_choice"))
        stored = fields.flag("store", True)
        return ResponsesRequest(
            body=body,
            conversation=Conversation([piece.message for piece in pieces], tools.toolset, *choice),
            model=fields.text("model"),
            stream=fields.flag("stream", False),
            user=fields.text("user"),
            reply_allowance=fields.limit("max_output_tokens"),
            bypass=_bypass(fields, bool(items)),
            stored=stored,
            may_continue=stored and not any(piece.message.role is Role.RESULT for piece in pieces),
            fields=fields,
            pieces=pieces,
            tools=tools,
        )

    def error_body(self, error: ProxyError) -> bytes:
        return codec.dumps(openai_error(error, "input"))


def _pieces_in(fields: Fields) -> list[Piece]:
    given = fields.encoded.get("input", b"null")
    if _is_string(given):
        given = b'[{"role":"user","content":%b}]' % bytes(given)
    return [] if codec.is_null(given) else read_array(_read_item, given, _as_turns)


def _bypass(fields: Fields, has_input: bool) -> str:
    if fields.get("previous_response_id") or fields.get("conversation"):
        return "server_history"
    return "background" if fields.flag("background", False) else "" if has_input else "no_prompt"
