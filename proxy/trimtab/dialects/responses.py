"""OpenAI's Responses, `/v1/responses`. Kinds of item are told by their form, since the API keeps adding them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from trimtab.conversation.model import Call, Conversation, Message, Offer, Role, digest_of
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError, SideCall, Unreadable
from trimtab.dialects.blobs import restored
from trimtab.dialects.breakpoints import OPENAI_KEY, Breakpoint, breakpoints_in, without_breakpoints
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.content import readable
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import KnownFields, flagged
from trimtab.dialects.format import Format
from trimtab.dialects.hidden import without_shown
from trimtab.dialects.pieces import Piece, as_turns
from trimtab.dialects.reply import ReplyReader, sendable_arguments
from trimtab.dialects.toollist import ToolList, read_tools
from trimtab.dialects.turn import Turn
from trimtab.dialects.typed import (
    BLOB_KEYS,
    PARTS,
    TypedParts,
    TypedRequest,
    TypedTools,
    foreign_in_text,
    name_in,
    parts_of,
    read_system,
    read_tool_choice,
)
from trimtab.dialects.usage import UsageShape, responses_usage
from trimtab.dialects.written import Written

_BOOKKEEPING_KEYS = ("type", "id", "call_id", "status")
# Here `strict` is on unless it is turned off, and our schemas have optional parameters.
_TOOL_SHAPE = TypedTools(nested=False, schema_key="parameters", type_name="function", own_fields=(("strict", False),))
_ROLES = {"system": Role.SYSTEM, "developer": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
_TEXT_OUTPUTS = ("function_call_output", "custom_tool_call_output", "apply_patch_call_output")
_PICTURE_KINDS = ("computer_call_output", "image_generation_call")
_DIRECT: dict[str, tuple[Any, ...]] = {"caller": ({"type": "direct"},)}
_CALL_FIELDS = KnownFields(
    (
        *(*_BOOKKEEPING_KEYS, "name", "namespace", "arguments", "input", "action", "actions", "operation"),
        *("environment", "execution", "pending_safety_checks", "server_label"),
    ),
    _DIRECT | {"async": (False,)},
)
_OUTPUT_FIELDS = KnownFields(
    (
        *("type", "id", "call_id", "name", "namespace", "output", "max_output_length", "tools", "execution"),
        *("acknowledged_safety_checks", "approval_request_id", "approve", "reason"),
    ),
    _DIRECT | {"status": ("completed", "incomplete", "failed")},
)
_USAGE = UsageShape(responses_usage, "usage", "input_tokens", "output_tokens", "total_tokens")
_PROGRAMS = "programmatic_tool_calling"
_LEAST_OUTPUT_TOKENS = 16
# A model may report a tool that is in no namespace as being in this one.
_DEFAULT_NAMESPACE = "functions"
_OPENINGS = ("response.created", "response.queued", "response.in_progress")
_ENDINGS = ("response.completed", "response.incomplete")
_DELTAS = (b"event: response.output_text.delta", b"event: response.function_call_arguments.delta")


def kind_of(item: Json) -> str:
    return as_text(item.get("type")) or ("message" if "role" in item else "item_reference")


def is_output(item: Json) -> bool:
    return kind_of(item).endswith("_output") or kind_of(item) == "mcp_approval_response"


def awaits_output(item: Json) -> bool:
    """Whether an item of its own answers this one. A built-in call such as a web search holds its own result."""
    return not is_output(item) and (
        "call_id" in item or kind_of(item) in ("function_call", "tool_search_call", "mcp_approval_request")
    )


def _ran_on_server(item: Json) -> bool:
    return kind_of(item).endswith("_call") and (not awaits_output(item) or item.get("execution") == "server")


def call_id_of(item: Json) -> str:
    return as_text(item.get("call_id") or item.get("approval_request_id") or item.get("id"))


def substance_of(item: Json) -> Json:
    """An item less the fields that clients drop or add when they send it back."""
    return {key: value for key, value in item.items() if key not in _BOOKKEEPING_KEYS and value is not None}


def call_of(item: Json) -> Call:
    name = as_text(item.get("name")) or kind_of(item).removesuffix("_call")
    arguments = item["arguments"] if "arguments" in item else substance_of(item)
    return Call(name, codec.canonical_arguments(arguments), call_id_of(item))


def _read_item(item: Json, encoded: bytes) -> tuple[Piece, ...]:
    piece = Piece(_message_for(item), encoded, breakpoints_in(item))
    if is_output(item):
        return (flagged(piece, of_result=(*_OUTPUT_FIELDS.foreign_in(item), *foreign_in_text(item.get("output")))),)
    return (flagged(piece, of_calls=[_CALL_FIELDS.foreign_in(item)]) if piece.message.calls else piece,)


def _tools_named(item: Json) -> tuple[str, ...]:
    tools = item.get("tools")
    if kind_of(item) == "configuration_update":
        tools = [tool for change in as_object(tools).values() for tool in as_objects(change)]
    elif kind_of(item) != "tool_search_output":
        return ()
    return tuple(map(name_in, as_objects(tools)))


def _message_for(item: Json) -> Message:
    kind = kind_of(item)
    failed = item.get("status") == "failed"
    if kind == "message":
        if (role := _ROLES.get(as_text(item.get("role")))) is None:
            raise Unreadable("a message has an unknown role")
        return PARTS.message_of(role, parts_of(item.get("content")))
    if kind == "reasoning":
        parts = as_objects(item.get("content")) or as_objects(item.get("summary"))
        return Message(Role.ASSISTANT, reasoning="\n".join(as_text(part.get("text")) for part in parts))
    if awaits_output(item):
        return Message(Role.ASSISTANT, calls=(call_of(item),))
    if _holds_text(item):
        return PARTS.message_of(Role.RESULT, parts_of(item.get("output")), call_id=call_id_of(item), failed=failed)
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
        fixed_media=kind in _PICTURE_KINDS,
        opaque=digest_of(kind, codec.canonical(substance or item)),
        indispensable=role is Role.SYSTEM,
        tool_names=_tools_named(item),
        definition_tokens=_TOOL_SHAPE.tokens_of(item["tools"])
        if "tools" in item and kind == "additional_tools"
        else None,
    )


def _holds_text(item: Json) -> bool:
    return kind_of(item) in _TEXT_OUTPUTS and isinstance(item.get("output"), str | list | None)


@dataclass(slots=True, kw_only=True)
class ResponsesRequest(TypedRequest):
    tools_source: int | None = None  # the `additional_tools` item that holds `tools`, if the top level has none

    messages_key: ClassVar[str] = "input"
    shape: ClassVar[TypedParts] = TypedParts("input_text")
    breakpoint_keys: ClassVar[tuple[str, ...]] = (OPENAI_KEY,)

    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        output = [self.shape.text_part(text), *media] if media else text
        return {"type": "function_call_output", "call_id": call.id, "output": output}

    def media_of(self, wire: Json) -> list[Any]:
        if kind_of(wire) == "computer_call_output":
            return [without_breakpoints(as_object(wire.get("output"))) | {"type": "input_image"}]
        return TypedRequest.media_of(self, wire)

    def content_key(self, wire: Json) -> str | None:
        if kind_of(wire) == "message":
            return None if wire.get("role") == "assistant" else "content"
        return "output" if _holds_text(wire) else None

    def with_breakpoint(self, wire: Json, point: Breakpoint) -> Json | None:
        if kind_of(wire) == "apply_patch_call_output":  # its output can only be a string
            return None
        return TypedRequest.with_breakpoint(self, wire, point)

    def parts_in(self, turn: bytes) -> list[Any]:
        return list(codec.loads(b"[%b]" % _items_of(turn)))

    def is_call(self, part: Json) -> bool:
        return awaits_output(part)

    def with_parts(self, hidden_turn: bytes, encoded: bytes | None, parts: list[Json]) -> bytes:
        # With its item id, a call needs the reasoning item before it. Ours keep theirs if the client's do.
        if not any("id" in item and awaits_output(item) for item in self.parts_in(encoded or b"")):
            parts = [{k: v for k, v in item.items() if k != "id"} if awaits_output(item) else item for item in parts]
        return _items_of(codec.dumps(parts))

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        given = self.parts_in(encoded)
        items = list(given)
        for shown in (item for turn in hidden_turns for item in self.parts_in(turn) if not awaits_output(item)):
            same = next((at for at, item in enumerate(items) if _is_same_item(item, shown)), None)
            first = next((at for at, item in enumerate(items) if kind_of(item) == "message"), None)
            if same is not None:
                del items[same]
            elif kind_of(shown) == "message" and first is not None and "id" not in items[first]:
                items[first : first + 1] = _without_text(items[first], shown)
        return encoded if items == given else _items_of(codec.dumps(items))

    def arrange(self, fields: Fields, written: list[Written], offers: Sequence[Offer]) -> list[Written]:
        later = [offer for offer in offers if offer.after is not None]
        opening = [offer for offer in offers if offer.after is None]
        self.write_tools(fields, opening, later)
        if self.tools_source is not None and not self.tools.is_unchanged(opening):
            fields.remove(self.tools_key)
            for holder in (each for each in written if each.source == self.tools_source):
                members = codec.members(holder.encoded) | {"tools": self.tools.render(opening)}
                holder.encoded = codec.join_members(members) if opening else b""
        if not later:
            return written
        arranged: list[Written] = []
        seen = -1
        for each in [*written, None]:
            # Never between a call and its output, nor before `instructions`, which is written elsewhere.
            if later and (each is None or (each.encoded and each.role is not Role.RESULT)):
                if due := [offer for offer in later if each is None or (offer.after or 0) <= seen]:
                    item = {"type": "additional_tools", "role": "developer", "tools": list(map(self.tools.bare, due))}
                    arranged.append(Written(Role.SYSTEM, codec.dumps(item), None))
                later = [offer for offer in later if (offer.after or 0) > seen]
            if each is not None:
                arranged.append(each)
                seen = max(seen, each.index or 0) if each.encoded or each.role is not Role.ASSISTANT else seen
        return arranged

    def assemble(self, written: Sequence[Written]) -> bytes:
        items = [_items_of(each.encoded) for each in written if each.encoded]
        untouched = [piece.encoded for piece in self.pieces[-1:]] == items
        if untouched and _is_string(original := self.fields.encoded[self.messages_key]):
            return bytes(original)
        return codec.join_elements(items)

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        if overrides.reply_allowance:
            fields.lower("max_output_tokens", max(overrides.reply_allowance, _LEAST_OUTPUT_TOKENS))

    def new_reader(self, turn: Turn, rendered: bool) -> ReplyReader:
        reply = ResponsesReader(turn, self.transport)
        reply.stored = self.stored
        reply.in_default_namespace = frozenset(
            as_text(member.get("name"))
            for tool in self.tools.toolset.tools
            if tool.fixed and tool.name == _DEFAULT_NAMESPACE
            for member in as_objects(tool.parameters.get("tools"))
        )
        return reply


def _items_of(turn: bytes) -> bytes:
    """A turn's items, with commas between them. A hidden turn is stored as an array."""
    return turn[1:-1] if turn.startswith(b"[") else turn


def _is_same_item(item: Json, shown: Json) -> bool:
    """Whether the client's item is one that a hidden turn wrote. Clients drop ids, and some servers repeat them."""
    if kind_of(item) == "item_reference" or kind_of(item) != kind_of(shown):
        return kind_of(item) == "item_reference" and item.get("id") == shown.get("id")
    if item.get("encrypted_content") and shown.get("encrypted_content"):
        return bool(item["encrypted_content"] == shown["encrypted_content"])
    return item.get("id") in (None, shown.get("id")) and _message_for(item) == _message_for(shown)


def _without_text(message: Json, shown: Json) -> list[Json]:
    """For a client that joins the text of all rounds into one message."""
    content = message.get("content")
    parts = without_shown(PARTS, parts_of(content), as_objects(shown.get("content")))
    return [message | {"content": parts[0]["text"] if isinstance(content, str) else parts}] if parts else []


def _is_string(encoded: codec.Encoded) -> bool:
    return bytes(memoryview(encoded)[:1]) == b'"'


@dataclass(slots=True)
class _Item:
    hidden: bool
    waits: bool
    number: int | None = None  # its `output_index` as the client sees it


class _Event(NamedTuple):
    data: Json
    frame: bytes  # empty once `data` has changed
    item: _Item | None = None


class ResponsesReader(ReplyReader):
    """A reasoning item is valid in a history only with the item that follows it, so the client gets one only once that
    item proves visible. A stream's opening waits likewise where the upstream stores responses: it fixes the id that
    the client may continue from, and the SDK refuses a stream whose id changes.
    """

    telling = re.compile(rb'"(?:response\.(?:completed|incomplete|failed)|error)"')
    in_default_namespace: frozenset[str] = frozenset()  # the client's tools

    stored = False
    event_key = "type"

    _opened: Json | None = None
    _sequence = 0

    def start_round(self) -> None:
        self._waiting: list[_Event] = []
        self._items: dict[Any, _Item] = {}  # by id and by index: some servers give two items one index
        self._done: list[Json] = []

    def is_plain(self, frame: bytes) -> bool:
        return not self.turn.hid and not self._waiting and frame.startswith(_DELTAS)

    def on_event(self, event: Json, frame: bytes) -> bytes:
        kind = event.get("type")
        if kind in _ENDINGS:
            return self._on_ending(event, frame)
        self.turn.failed |= kind in ("response.failed", "error") or bool(event.get("error"))
        if not self.turn.own_tools:
            return frame
        if kind in _OPENINGS:
            if self.turn.earlier_rounds and self._opened:
                return b""
            self._waiting.append(_Event(event, b"" if self._hide_own_tools(event["response"]) else frame))
            return b"" if self.stored and event["response"].get("store") is not False else self._release()
        if kind == "response.failed":
            frame = self._restated(event["response"], frame)
        item = self._item_of(event) if "output_index" in event else None
        if item and item.hidden:
            return b""
        self._waiting.append(_Event(event, frame, item))
        waits = item.waits and item.number is None if item else len(self._waiting) > 1 and not self.turn.failed
        return b"" if waits else self._release()

    def on_other(self, payload: bytes, frame: bytes) -> bytes | None:
        return self.turn.hold(frame) if self.turn.ending and payload.strip() == b"[DONE]" else None

    def on_stream_end(self) -> bytes:
        return self._release()

    def on_body(self, body: Json) -> None:
        self.turn.ended = isinstance(body.get("output"), list) and not body.get("error")
        if self.turn.ended:
            self._restated(body, b"")

    def hidden_turn(self) -> bytes:
        for call in self.turn.own_parts:
            call["arguments"] = sendable_arguments(call.get("arguments"))
        return codec.dumps(self.turn.layout())

    def error_event(self, error: ProxyError) -> Json:
        # The protocol has these fields at the top, but the SDK raises only on an `error` member.
        body = self.transport.error(error)
        return as_object(body.get("error")) | body | {"type": "error", "sequence_number": self._sequence}

    def _is_ours(self, item: Json) -> bool:
        if item.get("type") != "function_call" or not self.turn.is_own(item.get("name")):
            return False
        namespace = item.get("namespace")
        return not namespace or (namespace == _DEFAULT_NAMESPACE and item["name"] not in self.in_default_namespace)

    def _item_of(self, event: Json) -> _Item | None:
        given, index = as_object(event.get("item")), event["output_index"]
        item_id = given.get("id") or event.get("item_id")
        item = self._items.get(item_id) or self._items.get(index)
        if given and (item is None or event["type"] == "response.output_item.added"):
            item = _Item(self._is_ours(given), given.get("type") == "reasoning")
            self._items |= {key: item for key in (item_id, index) if key is not None}
            self.turn.hid |= item.hidden
        if given and event["type"] == "response.output_item.done":
            self._done.append(given)
        return item

    def _release(self) -> bytes:
        waiting, self._waiting = self._waiting, []
        return b"".join(map(self._numbered, waiting))

    def _numbered(self, event: _Event) -> bytes:
        data, frame, item = event
        numbers: dict[str, int | None] = {"sequence_number": self._sequence}
        if item:
            if item.number is None:
                item.number = self.turn.number()
            numbers["output_index"] = item.number
        if data.get("type") in _OPENINGS:
            self._opened = as_object(data.get("response"))
        shifted = self._opened and (self.turn.is_spliced) and data.get("type") != "response.created"
        changes = {key: number for key, number in numbers.items() if shifted and data.get(key, number) != number}
        self._sequence = (as_count((data | changes).get("sequence_number")) or 0) + 1
        return frame if frame and not changes else self.write(data | changes)

    def _on_ending(self, event: Json, frame: bytes) -> bytes:
        frame = self._restated(event["response"], frame)
        self.turn.ended = True
        if not self.turn.own_calls or self.turn.client_calls:
            self._waiting.append(_Event(event, frame))
            return self._release()
        self._waiting = [*(waiting for waiting in self._waiting if waiting.item is None), _Event(event, frame)]
        opened, sequence = self._opened, self._sequence
        self.turn.hold(self._release())
        self._opened, self._sequence = opened, sequence
        return b""

    def _restated(self, response: Json, frame: bytes) -> bytes:
        """Reads a round's final object and makes it the client's. Gives `frame` back if that changed nothing."""
        self._read_output(as_objects(response.get("output")) or self._done)
        if changed := self.turn.is_spliced:
            response["output"] = list(self.turn.visible)
            response |= {"id": self._opened["id"]} if self._opened and "id" in self._opened else {}
        changed |= self._hide_own_tools(response)
        if as_object(response.get("usage")):
            changed |= self.turn.read_usage(_USAGE, response)
        return b"" if changed else frame

    def _hide_own_tools(self, response: Json) -> bool:
        """A response object echoes the request's tools."""
        tools = as_objects(response.get("tools"))
        theirs = [tool for tool in tools if not self.turn.is_own(tool.get("name"))]
        if len(theirs) < len(tools):
            response["tools"] = theirs
        return len(theirs) < len(tools)

    def _read_output(self, output: list[Json]) -> None:
        turn, answered = self.turn, {call_id_of(item) for item in output if is_output(item)}
        for item in output:
            turn.summed |= _ran_on_server(item)
            if self._is_ours(item):
                turn.add_call(item, item["name"], item.get("arguments"), item, "call_id")
            elif awaits_output(item) and call_id_of(item) not in answered and item.get("execution") != "server":
                turn.add_client_call(item, call_of(item))
            else:
                parts = as_objects(item.get("content")) if kind_of(item) == "message" else []
                turn.add_part(item, "".join(as_text(part.get("text")) for part in parts))
        while turn.only_own_calls and turn.visible and kind_of(turn.visible[-1]) == "reasoning":
            turn.visible.pop()


def _recognises(body: Json) -> bool:
    return "messages" not in body and any(key in body for key in ("input", "instructions", "previous_response_id"))


def _side_call(ask: SideCall) -> Json:
    return {
        "instructions": ask.instruction,
        "input": [{"role": "user", "content": ask.text}],
        "max_output_tokens": max(ask.max_tokens, _LEAST_OUTPUT_TOKENS),
        "store": False,
    }


def _read(body: bytes, fields: Fields) -> ChatRequest:
    items = _pieces_in(fields)
    pieces = [*fields.system("instructions", read_system), *items]
    tools = read_tools(_TOOL_SHAPE, fields.encoded.get("tools"))
    tools_source = None
    if not tools.encoded and not tools.deferred:
        tools_source, tools = _tools_in_item(pieces, fields)
    choice = read_tool_choice(fields.get("tool_choice"))
    updated = {name for piece in items if piece.message.indispensable for name in piece.message.tool_names}
    chosen = choice.names | (updated and updated.intersection(tool.name for tool in tools.toolset.tools))
    stored = fields.flag("store", True)
    bypass, advice = _bypass(fields, bool(items))
    return ResponsesRequest(
        body=body,
        conversation=Conversation([piece.message for piece in pieces], tools.toolset, chosen, choice.must_call),
        model=fields.model,
        stream=fields.flag("stream", False),
        user=fields.text("user") or fields.text("safety_identifier"),
        reply_allowance=fields.limit("max_output_tokens"),
        bypass=bypass,
        advice=advice,
        stored=stored,
        # Where a program may have made a call, a result that comes without its call does not say who reads it.
        continues=bypass == "server_history" and all(tool.name != _PROGRAMS for tool in tools.toolset.tools),
        adds_tools=True,
        may_continue=stored and not any(piece.message.role is Role.RESULT for piece in pieces),
        fields=fields,
        pieces=pieces,
        tools=tools,
        tools_source=tools_source,
        compacting=bool(items) and _is_compaction_trigger(items[-1]),
    )


def _pieces_in(fields: Fields) -> list[Piece]:
    given = fields.encoded.get("input", b"null")
    if _is_string(given):
        fields = fields.copy()
        fields.encoded["input"] = b'[{"role":"user","content":%b}]' % bytes(given)
    return [] if codec.is_null(given) else fields.pieces("input", _read_item, as_turns)


def _is_compaction_trigger(piece: Piece) -> bool:
    return piece.message.role is Role.SYSTEM and kind_of(codec.loads(piece.encoded)) == "compaction_trigger"


def _tools_in_item(pieces: list[Piece], fields: Fields) -> tuple[int | None, ToolList]:
    """Codex declares its tools in an `additional_tools` item alone. The first such item then stands for `tools`."""
    for place, piece in enumerate(pieces):
        if piece.message.definition_tokens is not None:
            pieces[place] = piece._replace(message=replace(piece.message, definition_tokens=0))
            return place, read_tools(_TOOL_SHAPE, codec.members(restored(piece.encoded, fields.blobs))["tools"])
    return None, ToolList(_TOOL_SHAPE)


def _bypass(fields: Fields, has_input: bool) -> tuple[str, str]:
    if fields.get("previous_response_id") or fields.get("conversation"):
        return "server_history", "send the whole history in `input`, without previous_response_id or conversation"
    if fields.flag("background", False):
        return "background", "leave out `background`"
    return "" if has_input else "no_prompt", ""


FORMAT = Format(_read, ResponsesReader, _recognises, _side_call, ("instructions", "input", "tools"), BLOB_KEYS)
