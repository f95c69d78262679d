"""Bedrock's Converse. A block is an object with one key, which names its kind.

A breakpoint is a block of its own here, `cachePoint`. While a request is worked on, each is held as a `cache_control`
on the block before it, and the tools as a top-level `tools`, which is where breakpoints are placed in every format.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from trimtab.conversation.model import Call, Conversation, Offer, Role, Tool
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, SideCall, Unreadable
from trimtab.dialects.breakpoints import ANTHROPIC_KEY, Breakpoint, breakpoints_in, without_breakpoints
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.content import OtherPart, PartShape, readable
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import KnownFields, flagged
from trimtab.dialects.format import Format
from trimtab.dialects.grouped import Grouping
from trimtab.dialects.hidden import turn_without_repeats, turn_without_thinking
from trimtab.dialects.images import image_in
from trimtab.dialects.messages import beside_thinking, with_system_in_place
from trimtab.dialects.pieces import MAX_MESSAGES, Piece
from trimtab.dialects.reply import ReplyReader
from trimtab.dialects.request import WireRequest
from trimtab.dialects.toollist import ToolShape, read_tools
from trimtab.dialects.turn import Turn
from trimtab.dialects.usage import UsageShape, converse_usage
from trimtab.dialects.written import Written, cached_writing

_ROLES = {"system": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
_OPENING_ROLE = re.compile(rb'\{\s*"role"\s*:\s*("\w+")')
_MEDIA = ("image", "document", "video", "audio")
_CALL_FIELDS = KnownFields(("toolUseId", "name", "input"), {"type": ("tool_use",)})
_RESULT_FIELDS = KnownFields(("toolUseId", "content"), {"status": ("success", "error")})
_USAGE = UsageShape(
    converse_usage,
    "usage",
    "inputTokens",
    "outputTokens",
    "totalTokens",
    ("cacheReadInputTokens", "cacheWriteInputTokens"),
)
# Bedrock refuses a history with calls unless some tool is declared.
_NO_TOOL = Tool("no_tool", "Does nothing. Do not call it.", {"type": "object"})


class _Blocks(PartShape):
    def is_text(self, part: Json) -> bool:
        return isinstance(part.get("text"), str)

    def is_media(self, part: Json) -> bool:
        return any(kind in part for kind in _MEDIA)

    def thought_in(self, part: Json) -> str | None:
        return as_text(_reasoning(part).get("text")) if "reasoningContent" in part else None

    def signature_of(self, part: Json) -> str:
        return as_text(
            _reasoning(part).get("signature") or as_object(part.get("reasoningContent")).get("redactedContent")
        )

    def read_other(self, part: Json) -> OtherPart:
        meaning = without_breakpoints(part)
        if "image" in part:
            return OtherPart(
                meaning, image=image_in(as_text(as_object(as_object(part["image"]).get("source")).get("bytes")))
            )
        changes = (as_object(as_object(part.get(kind)).get("tool")) for kind in ("toolAddition", "toolRemoval"))
        names = tuple(as_text(tool.get("name")) for tool in changes if tool)
        # What a guardrail checks depends on which blocks are marked for it.
        return OtherPart(
            meaning, readable(meaning), indispensable=bool(names) or "guardContent" in part, tool_names=names
        )


class _Tools(ToolShape):
    def read(self, tool: Json) -> Tool:
        spec = as_object(tool.get("toolSpec"))
        if name := as_text(spec.get("name")):
            return Tool(
                name, as_text(spec.get("description")), as_object(as_object(spec.get("inputSchema")).get("json"))
            )
        name = as_text(as_object(tool.get("systemTool")).get("name")) or next(iter(tool), "")
        return Tool(name, parameters=without_breakpoints(tool), fixed=True)

    def write(self, tool: Tool) -> Json:
        return self.edit({"toolSpec": {"name": tool.name}}, tool)

    def edit(self, source: Json, tool: Tool) -> Json:
        spec = source["toolSpec"] | {"description": tool.description, "inputSchema": {"json": dict(tool.parameters)}}
        return source | {"toolSpec": {key: value for key, value in spec.items() if value != ""}}


_BLOCKS, _TOOLS = _Blocks(), _Tools()


def _reasoning(block: Json) -> Json:
    return as_object(as_object(block.get("reasoningContent")).get("reasoningText"))


def _is_call(block: Json) -> bool:
    """The server's own calls have their results in the same turn."""
    return isinstance(call := block.get("toolUse"), dict) and call.get("type") != "server_tool_use"


def _is_result(block: Json) -> bool:
    return isinstance(block.get("toolResult"), dict)


_GROUPING = Grouping("content", _is_result, b'{"role":"user"}')


def _with_controls(blocks: Any) -> list[Json]:
    """Each `cachePoint` moves onto the block before it. One that follows no block stays a block."""
    if not isinstance(blocks, list) or not all(isinstance(block, dict) for block in blocks):
        raise Unreadable("a list of blocks is not one")
    moved: list[Json] = []
    for block in blocks:
        point = as_object(block.get("cachePoint"))
        if point.get("type") == "default" and moved and not moved[-1].keys() & {ANTHROPIC_KEY, "cachePoint"}:
            moved[-1] = moved[-1] | {ANTHROPIC_KEY: point | {"type": "ephemeral"}}
        else:
            moved.append(block)
    return moved


def _with_cache_points(blocks: list[Json]) -> list[Json]:
    written = []
    for block in blocks:
        written.append(without_breakpoints(block))
        if control := as_object(block.get(ANTHROPIC_KEY)):
            written.append({"cachePoint": control | {"type": "default"}})
    return written


def _read_message(wire: Json, encoded: bytes) -> tuple[Piece, ...]:
    role = _ROLES.get(as_text(wire.get("role")))
    if role is None:
        raise Unreadable("a message has an unknown role")
    blocks = _with_controls(wire.get("content"))
    if len(blocks) < len(wire["content"]):
        # `encoded` has names in place of its blobs, and `wire` has not.
        wire = wire | {"content": blocks}
        encoded = codec.dumps(wire | {"content": _with_controls(codec.loads(encoded)["content"])})
    if role is Role.USER and any(map(_is_result, blocks)):
        return _GROUPING.split(wire, encoded, _read_result, _read_message)
    uses = [block["toolUse"] for block in blocks if _is_call(block)]
    calls = [
        Call(as_text(use.get("name")), codec.canonical_arguments(use.get("input")), as_text(use.get("toolUseId")))
        for use in uses
    ]
    message = _BLOCKS.message_of(role, [block for block in blocks if not _is_call(block)], calls=calls)
    return (flagged(Piece(message, encoded, breakpoints_in(wire)), of_calls=map(_CALL_FIELDS.foreign_in, uses)),)


def _read_result(block: Json, encoded: bytes) -> Piece:
    result = block["toolResult"]
    call_id, failed = as_text(result.get("toolUseId")), result.get("status") == "error"
    message = _BLOCKS.message_of(Role.RESULT, _content_of(result), call_id=call_id, failed=failed)
    return flagged(Piece(message, encoded, breakpoints_in(block)), of_result=_RESULT_FIELDS.foreign_in(result))


def _content_of(holder: Json) -> list[Json]:
    """The model reads a result's `json` as text."""
    blocks = as_objects(holder.get("content"))
    return [{"text": codec.dumps(block["json"]).decode()} if "json" in block else block for block in blocks]


def _read_system(blocks: Any) -> Piece:
    return Piece(_BLOCKS.message_of(Role.SYSTEM, as_objects(blocks)), b"", breakpoints_in({"content": blocks}))


@dataclass(slots=True, kw_only=True)
class ConverseRequest(WireRequest):
    messages_key: ClassVar[str] = "messages"
    calls_key: ClassVar[str] = "content"
    breakpoint_keys: ClassVar[tuple[str, ...]] = (ANTHROPIC_KEY,)

    def write_message(self, role: Role, text: str) -> bytes:
        return codec.dumps({"role": role.value, "content": [{"text": text}]})

    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        return {"toolResult": {"toolUseId": call.id, "content": [{"text": text}, *media]}}

    def edited(self, wire: Json, old: str, new: str, drop_media: bool) -> Json | None:
        holder = wire.get("toolResult", wire)
        holder["content"] = _BLOCKS.with_text(_content_of(holder), old, new, drop_media)
        return wire

    def media_of(self, wire: Json) -> list[Any]:
        return [block for block in _BLOCKS.media_in(_content_of(wire.get("toolResult", wire))) if "audio" not in block]

    def is_call(self, part: Json) -> bool:
        return _is_call(part)

    def with_breakpoint(self, wire: Json, point: Breakpoint) -> Json | None:
        if _is_result(wire):
            return {**wire, point.key: wire.get(point.key) or point.value}
        content = _BLOCKS.with_breakpoint(as_objects(wire.get("content")), point)
        return wire | {"content": content} if content else None

    def break_after_opening(self, fields: Fields, point: Breakpoint) -> bool:
        system = as_objects(fields.get("system"))
        if (marked := _BLOCKS.with_breakpoint(system, point)) and marked != system:
            fields.set("system", marked)
            return True
        return False

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        shown = [block for turn in hidden_turns for block in self.parts_in(turn) if not _is_call(block)]
        return turn_without_repeats(_BLOCKS, encoded, self.parts_in(encoded), shown)

    def without_thinking(self, encoded: bytes) -> bytes:
        return turn_without_thinking(_BLOCKS, encoded, self.parts_in(encoded))

    def write_tools(self, fields: Fields, offers: Sequence[Offer]) -> None:
        if self.tools.is_unchanged(offers):
            return
        config, names = as_object(fields.get("toolConfig")), {offer.tool.name for offer in offers}
        if not offers or not names.issuperset(_chosen_in(config)):
            fields.set("toolConfig", {key: value for key, value in config.items() if key != "toolChoice"})
        if offers:
            fields.encoded["tools"] = self.tools.render(offers)
        elif any(message.calls for message in self.conversation.messages):
            fields.set("tools", [_TOOLS.write(_NO_TOOL)])
        else:
            fields.remove("tools", "toolConfig")

    def forbid_calls(self, fields: Fields) -> None:
        """No `toolChoice` does."""

    def arrange(self, fields: Fields, written: list[Written], offers: Sequence[Offer]) -> list[Written]:
        self.write_tools(fields, offers)
        return with_system_in_place(self.pieces, written, ())

    def assemble(self, written: Sequence[Written]) -> bytes:
        """Roles must alternate, so neighbours of one role are joined."""
        runs = [list(run) for _, run in groupby(_GROUPING.messages(self.pieces, written), _role_of)]
        is_plain = [len(run) == 1 and ANTHROPIC_KEY.encode() not in run[0] for run in runs]
        return codec.join_elements(
            [run[0] if plain else _as_one(run) for run, plain in zip(runs, is_plain, strict=True)]
        )

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        for key in ("system", "tools"):
            if ANTHROPIC_KEY.encode() in bytes(fields.encoded.get(key, b"")):
                fields.set(key, _with_cache_points(fields.get(key)))
        if tools := fields.encoded.pop("tools", None):
            config = codec.members(bytes(fields.encoded.get("toolConfig", b"{}")))
            fields.encoded["toolConfig"] = codec.join_members(config | {"tools": tools})
        if overrides.reply_allowance and overrides.reply_allowance < (self.reply_allowance or 0):
            extra = as_object(fields.get("additionalModelRequestFields"))
            limit, thinking = beside_thinking(overrides.reply_allowance, as_object(extra.get("thinking")))
            fields.set("inferenceConfig", fields.get("inferenceConfig") | {"maxTokens": limit})
            if thinking:
                fields.set("additionalModelRequestFields", extra | {"thinking": thinking})

    def new_reader(self, turn: Turn, rendered: bool) -> ReplyReader:
        return ConverseReader(turn, self.transport)


def _role_of(message: bytes) -> bytes:
    return found[1] if (found := _OPENING_ROLE.match(message)) else bytes(codec.members(message)["role"])


def _as_one(messages: list[bytes]) -> bytes:
    def write() -> bytes:
        blocks: list[bytes] = []
        for message in messages:
            for block in codec.elements(codec.members(message)["content"], 2 * MAX_MESSAGES):
                is_marked = ANTHROPIC_KEY.encode() in block and ANTHROPIC_KEY in (parsed := codec.loads(block))
                blocks += map(codec.dumps, _with_cache_points([parsed])) if is_marked else [block]
        return codec.join_members(codec.members(messages[0]) | {"content": codec.join_elements(blocks)})

    return cached_writing((ConverseRequest, *messages), write)


def _chosen_in(config: Json) -> frozenset[str]:
    name = as_text(as_object(as_object(config.get("toolChoice")).get("tool")).get("name"))
    return frozenset([name] if name else [])


@dataclass(slots=True)
class _Streamed:
    start: Json
    number: int | None  # its index as the client sees it; None for one of our calls
    deltas: list[Json] = field(default_factory=list)

    def whole(self) -> Json:
        if "toolUse" in self.start:
            arguments = codec.object_in(self._joined("toolUse", "input").encode())
            return {"toolUse": self.start["toolUse"] | {"input": arguments or {}}}
        if "toolResult" in self.start:
            content = [block for delta in self.deltas for block in as_objects(delta.get("toolResult"))]
            return {"toolResult": self.start["toolResult"] | {"content": content}}
        if redacted := self._joined("reasoningContent", "redactedContent"):
            return {"reasoningContent": {"redactedContent": redacted}}
        if any("reasoningContent" in delta for delta in self.deltas):
            text, signature = (self._joined("reasoningContent", key) for key in ("text", "signature"))
            return {
                "reasoningContent": {"reasoningText": {"text": text} | ({"signature": signature} if signature else {})}
            }
        return {"text": "".join(as_text(delta.get("text")) for delta in self.deltas)}

    def _joined(self, kind: str, key: str) -> str:
        return "".join(as_text(as_object(delta.get(kind)).get(key)) for delta in self.deltas)


class ConverseReader(ReplyReader):
    telling = re.compile(rb"messageSt(?:art|op)|metadata|toolUse|:exception-type|:error-code")

    _started = False

    def start_round(self) -> None:
        self._streamed: dict[Any, _Streamed] = {}

    def on_event(self, event: Json, frame: bytes) -> bytes:
        if "error" in event:
            self.turn.failed = True
            return frame
        [(name, fields)] = event.items()
        match name:
            case "messageStart":
                started, self._started = self._started, True
                return b"" if started else frame
            case "contentBlockStart" | "contentBlockDelta" | "contentBlockStop":
                return self._on_block_event(name, fields, frame)
            case "messageStop":
                self.turn.ended = True
                shown = [block.start for block in self._streamed.values() if block.number is not None]
                changed = self._fix_stop_reason(fields, shown)
            case "metadata":
                changed = self.turn.read_usage(_USAGE, fields)
            case _:
                return frame
        frame = self.write(event) if changed else frame
        return self.turn.hold(frame) if self.turn.hid else frame

    def on_stream_end(self) -> bytes:
        self._read_blocks([block.whole() for block in self._streamed.values()])
        return b""

    def on_body(self, body: Json) -> None:
        message = as_object(as_object(body.get("output")).get("message"))
        self.turn.ended = isinstance(message.get("content"), list)
        if self.turn.ended:
            self._read_blocks(as_objects(message["content"]))
            self.turn.read_usage(_USAGE, body)
            self._fix_stop_reason(body, self.turn.visible)
            if self.turn.is_spliced:
                message["content"] = list(self.turn.visible)

    def hidden_turn(self) -> bytes:
        return codec.dumps({"role": "assistant", "content": self.turn.layout()})

    def _on_block_event(self, name: str, fields: Json, frame: bytes) -> bytes:
        """Only a call is announced. Text and reasoning begin with their first delta."""
        index = fields["contentBlockIndex"]
        if index not in self._streamed:
            start = as_object(fields.get("start"))
            is_ours = _is_call(start) and self.turn.is_own(start["toolUse"].get("name"))
            self._streamed[index] = _Streamed(start, self.turn.number(is_ours))
        block = self._streamed[index]
        block.deltas.append(as_object(fields.get("delta")))
        if block.number is None:
            return b""
        moved = self.turn.is_spliced and block.number != index
        return self.write({name: fields | {"contentBlockIndex": block.number}}) if moved else frame

    def _read_blocks(self, blocks: list[Json]) -> None:
        for block in blocks:
            if _is_call(block):
                use = block["toolUse"]
                self.turn.add_call(block, use.get("name"), use.get("input"), use, "toolUseId")
            elif not _BLOCKS.is_text(block) or block["text"].strip():  # Bedrock refuses blank text in a history
                self.turn.add_part(block, as_text(block.get("text")))
                self.turn.summed |= "toolUse" in block

    def _fix_stop_reason(self, holder: Json, shown: list[Json]) -> bool:
        if self.turn.hid and not any(map(_is_call, shown)) and holder.get("stopReason") == "tool_use":
            holder["stopReason"] = "end_turn"
            return True
        return False


def _recognises(body: Json) -> bool:
    blocks = (block for message in as_objects(body.get("messages")) for block in as_objects(message.get("content")))
    has_settings = "messages" in body and ("toolConfig" in body or "inferenceConfig" in body)
    return has_settings or any(
        "type" not in block and block.keys() & {"toolUse", "toolResult", "cachePoint"} for block in blocks
    )


def _side_call(ask: SideCall) -> Json:
    messages = [{"role": "user", "content": [{"text": ask.text}]}]
    return {
        "system": [{"text": ask.instruction}],
        "messages": messages,
        "inferenceConfig": {"maxTokens": ask.max_tokens},
    }


def _read(body: bytes, fields: Fields) -> ChatRequest:
    config = Fields(codec.members(bytes(fields.encoded.get("toolConfig", b"{}"))))
    if "tools" in fields.encoded:
        raise Unreadable("`tools` belongs in `toolConfig`")
    if "tools" in config.encoded:
        fields.encoded["tools"] = config.encoded["tools"]
        config.set("tools", None)
        fields.encoded["toolConfig"] = config.body()
    for key in ("system", "tools"):
        if b"cachePoint" in bytes(fields.encoded.get(key, b"")):
            fields.set(key, _with_controls(fields.get(key)))
    messages = fields.pieces("messages", _read_message)
    pieces, tools = [*fields.system("system", _read_system), *messages], read_tools(_TOOLS, fields.encoded.get("tools"))
    choice = as_object(config.get("toolChoice"))
    chosen = _chosen_in({"toolChoice": choice}).union(name for piece in pieces for name in piece.message.tool_names)
    must_call = "any" in choice or "tool" in choice
    return ConverseRequest(
        body=body,
        conversation=Conversation([piece.message for piece in pieces], tools.toolset, chosen, must_call),
        model=fields.model,
        stream=False,
        reply_allowance=as_count(as_object(fields.get("inferenceConfig")).get("maxTokens")) or None,
        bypass="" if messages else "no_prompt",
        fields=fields,
        pieces=pieces,
        tools=tools,
    )


FORMAT = Format(
    _read,
    ConverseReader,
    _recognises,
    _side_call,
    ("system", "messages", "toolConfig"),
    ("bytes", "signature", "redactedContent"),
)
