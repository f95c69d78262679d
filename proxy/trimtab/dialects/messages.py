"""Anthropic's Messages, `/v1/messages`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, ClassVar

from trimtab.conversation.model import Call, Conversation, Offer, Prompt, Role
from trimtab.conversation.tokens import count_tokens
from trimtab.dialects import codec
from trimtab.dialects.base import (
    ChatRequest,
    Headers,
    Overrides,
    SideCall,
    Unreadable,
)
from trimtab.dialects.breakpoints import ANTHROPIC_KEY, Breakpoint, breakpoints_in
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import KnownFields, flagged
from trimtab.dialects.format import Format
from trimtab.dialects.grouped import Grouping
from trimtab.dialects.hidden import turn_without_repeats, turn_without_thinking
from trimtab.dialects.pieces import Piece
from trimtab.dialects.reply import ReplyReader
from trimtab.dialects.toollist import ToolList, read_tools
from trimtab.dialects.turn import Turn
from trimtab.dialects.typed import (
    BLOB_KEYS,
    PARTS,
    TypedRequest,
    TypedTools,
    foreign_in_text,
    parts_of,
    read_system,
    read_tool_choice,
)
from trimtab.dialects.usage import UsageShape, messages_usage
from trimtab.dialects.written import Written

_TOOL_SHAPE = TypedTools(nested=False, schema_key="input_schema")
_ROLES = {"system": Role.SYSTEM, "user": Role.USER, "assistant": Role.ASSISTANT}
_CALL_FIELDS = KnownFields(("type", "id", "name", "input", "toolset_name"), {"caller": ({"type": "direct"},)})
_RESULT_FIELDS = KnownFields(
    ("type", "tool_use_id", "content", "is_error", "toolset_name"), {"status": ("completed", "failed")}
)
_LEAST_THINKING_BUDGET = 1024
_TELLING_KEYS = ("system", "stop_sequences")
_TELLING_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")
_DELTAS = (b"event: content_block_delta", b'{"type":"content_block_delta"')
_BETA_HEADER = b"anthropic-beta"
_TOOL_CHANGES_BETA = b"mid-conversation-tool-changes-2026-07-01"
_USAGE = UsageShape(
    messages_usage,
    "usage",
    "input_tokens",
    "output_tokens",
    apart=("cache_read_input_tokens", "cache_creation_input_tokens"),
)


def _read_message(wire: Json, encoded: bytes) -> tuple[Piece, ...]:
    role = _ROLES.get(as_text(wire.get("role")))
    if role is None:
        raise Unreadable("a message has an unknown role")
    blocks = parts_of(wire.get("content"))
    if role is Role.USER and any(map(_is_result, blocks)):
        return _GROUPING.split(wire, encoded, _read_result, _read_message)
    calls = [
        Call(as_text(block.get("name")), codec.canonical_arguments(block.get("input")), as_text(block.get("id")))
        for block in blocks
        if block.get("type") == "tool_use"
    ]
    said = [block for block in blocks if block.get("type") != "tool_use"]
    piece = Piece(PARTS.message_of(role, said, calls=calls), encoded, breakpoints_in(wire))
    return (flagged(piece, of_calls=map(_CALL_FIELDS.foreign_in, filter(_is_call, blocks))),)


def _read_result(block: Json, encoded: bytes) -> Piece:
    content, failed = block.get("content"), block.get("is_error") is True or block.get("status") == "failed"
    message = PARTS.message_of(Role.RESULT, parts_of(content), call_id=as_text(block.get("tool_use_id")), failed=failed)
    foreign = (*_RESULT_FIELDS.foreign_in(block), *foreign_in_text(content))
    return flagged(Piece(message, encoded, breakpoints_in(block)), of_result=foreign)


def _load_named_tools(pieces: list[Piece], tools: ToolList) -> set[str]:
    """Charges each deferred tool to the message that loads it. Gives the other tools that a message names, which
    must stay declared.
    """
    named: set[str] = set()
    for place, piece in enumerate(pieces):
        if names := piece.message.tool_names:
            loaded = [tools.deferred_by_name[name] for name in set(names) - named if name in tools.deferred_by_name]
            if loaded:
                tokens = count_tokens(piece.message.reasoning) + sum(tool.tokens for tool in loaded)
                pieces[place] = piece._replace(message=replace(piece.message, definition_tokens=tokens))
            named.update(names)
    return named and named.intersection(tool.name for tool in tools.toolset.tools)


def _is_result(block: Json) -> bool:
    return block.get("type") == "tool_result"


def _is_call(block: Json) -> bool:
    return block.get("type") == "tool_use"


_GROUPING = Grouping("content", _is_result, b'{"role":"user"}')


@dataclass(slots=True, kw_only=True)
class MessagesRequest(TypedRequest):
    calls_key: ClassVar[str] = "content"
    no_calls: ClassVar[Any] = {"type": "none"}
    breakpoint_keys: ClassVar[tuple[str, ...]] = (ANTHROPIC_KEY,)

    @property
    def can_renew(self) -> bool:
        """Anthropic refuses `max_tokens: 0` beside any of these."""
        has_budget = as_object(self.fields.get("thinking")).get("type") == "enabled"
        has_format = as_object(self.fields.get("output_config")).get("format")
        return not (has_budget or has_format or self.conversation.must_call or self.fields.get("compaction"))

    def headers(self, prompt: Prompt, headers: Headers) -> Headers:
        betas = [value for name, value in headers if name.lower() == _BETA_HEADER and value.strip()]
        if all(offer.after is None for offer in prompt.offers) or any(_TOOL_CHANGES_BETA in each for each in betas):
            return headers
        others = [(name, value) for name, value in headers if name.lower() != _BETA_HEADER]
        return [*others, (_BETA_HEADER, b",".join([*betas, _TOOL_CHANGES_BETA]))]

    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        content = [{"type": "text", "text": text}, *media] if media else text
        return {"type": "tool_result", "tool_use_id": call.id, "content": content}

    def is_call(self, part: Json) -> bool:
        return _is_call(part)

    def with_breakpoint(self, wire: Json, point: Breakpoint) -> Json | None:
        if _is_result(wire):
            return wire if breakpoints_in(wire) else wire | {point.key: point.value}
        # Text that is cleared at the next user message is no part of any later prompt.
        content = None if _is_passing(wire) else PARTS.marked(wire.get("content"), point)
        return wire | {"content": content} if content else None

    def break_after_opening(self, fields: Fields, point: Breakpoint) -> bool:
        system = fields.get("system")
        if (changed := PARTS.marked(system, point)) and changed != system:
            fields.set("system", changed)
            return True
        return False

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        shown = [block for turn in hidden_turns for block in self.parts_in(turn) if not _is_call(block)]
        return turn_without_repeats(PARTS, encoded, parts_of(codec.loads(encoded).get("content")), shown)

    def without_thinking(self, encoded: bytes) -> bytes:
        return turn_without_thinking(PARTS, encoded, self.parts_in(encoded))

    def arrange(self, fields: Fields, written: list[Written], offers: Sequence[Offer]) -> list[Written]:
        # A tool can join only after a user's turn, and the upstream refuses a list whose tools are all deferred.
        asked = [each.index or 0 for each in written if each.role in (Role.USER, Role.RESULT)]
        last = written[-1].index or 0 if written and written[-1].role is not Role.ASSISTANT else max(asked, default=-1)
        later = [offer for offer in offers if offer.after is not None and asked and offer.after <= last]
        opening = [offer for offer in offers if not any(offer is other for other in later)] if later else offers
        if not opening:
            opening, later = later, []
        self.write_tools(fields, opening, later)
        if later:
            fields.encoded[self.tools_key] = self.tools.render(opening, later)
        return with_system_in_place(self.pieces, written, later)

    def assemble(self, written: Sequence[Written]) -> bytes:
        return codec.join_elements(_GROUPING.messages(self.pieces, written))

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        if overrides.reply_allowance:
            limit, thinking = beside_thinking(overrides.reply_allowance, as_object(fields.get("thinking")))
            fields.lower("max_tokens", limit)
            if thinking:
                fields.set("thinking", thinking)
        if overrides.renews:
            fields.set("max_tokens", 0)
            fields.remove("stream")

    def new_reader(self, turn: Turn, rendered: bool) -> ReplyReader:
        return MessagesReader(turn, self.transport)


def _is_passing(message: Json) -> bool:
    return message.get("clear_at") == "next_user_message"


def beside_thinking(limit: int, thinking: Json) -> tuple[int, Json | None]:
    """A reply's limit, and new settings for thinking if its budget must shrink to stay below that limit."""
    if (as_count(thinking.get("budget_tokens")) or 0) < limit:
        return limit, None
    limit = max(limit, _LEAST_THINKING_BUDGET + 1)
    return limit, thinking | {"budget_tokens": min(limit - 1, thinking["budget_tokens"])}


def _places_system_as_anthropic_does(pieces: Sequence[Piece]) -> bool:
    """Other servers take a system message anywhere, and then it stays where the client put it."""
    roles = [Role.ASSISTANT, *(piece.message.role for piece in pieces if piece.encoded), Role.ASSISTANT]
    return not any(
        pair in ((Role.ASSISTANT, Role.SYSTEM), (Role.SYSTEM, Role.USER), (Role.SYSTEM, Role.RESULT))
        for pair in pairwise(roles)
    )


def with_system_in_place(pieces: Sequence[Piece], written: list[Written], later: Sequence[Offer]) -> list[Written]:
    """Adds the system messages that show the `later` tools, and keeps the client's in a legal place.

    Anthropic takes a system message only between a user's turn and the model's turn or the end.
    """
    if not later and not any(each.role is Role.SYSTEM and each.encoded for each in written):
        return written
    move = _places_system_as_anthropic_does(pieces)
    arranged: list[Written] = []
    waiting: list[Written] = []
    unshown, seen, is_legal = list(later), -1, False
    for each in [*written, None]:
        if each is None or (each.role is Role.ASSISTANT and each.encoded):
            if is_legal:
                due = [offer for offer in unshown if each is None or (offer.after or 0) <= seen]
                unshown = [offer for offer in unshown if each is not None and (offer.after or 0) > seen]
                arranged += _as_one(waiting, [offer.tool.name for offer in due])
                waiting = []
            is_legal = False
        elif each.role is not Role.SYSTEM and each.encoded:
            is_legal = True
        if each is not None:
            (waiting if move and each.role is Role.SYSTEM and each.encoded else arranged).append(each)
            # A mixed turn's results now follow the client's half of it, so its place is theirs.
            seen = max(seen, each.index or 0) if each.encoded or each.role is not Role.ASSISTANT else seen
    return arranged + waiting


def _as_one(systems: list[Written], added_tools: Sequence[str]) -> list[Written]:
    """System messages that meet in one place, joined unless one's text is passing and another's is not."""
    if len(systems) < 2 and not added_tools:
        return systems
    joined: list[tuple[Written, Json]] = []
    for each in systems:
        wire = codec.loads(each.encoded)
        wire["content"] = parts_of(wire.get("content") or None)
        if joined and _is_passing(joined[-1][1]) == _is_passing(wire):
            before, earlier = joined.pop()
            each.breakpoints = before.breakpoints + each.breakpoints
            wire = earlier | wire | {"content": earlier["content"] + wire["content"]}
        joined.append((each, wire))
    joined = joined or [(Written(Role.SYSTEM, b"", None), {"role": "system", "content": []})]
    joined[-1][1]["content"] += [
        {"type": "tool_addition", "tool": {"type": "tool_reference", "name": name}} for name in added_tools
    ]
    for each, wire in joined:
        each.encoded = codec.dumps(wire)
    return [each for each, _ in joined]


@dataclass(slots=True)
class _Block:
    start: Json
    number: int | None  # its index as the client sees it; None for one of our calls
    deltas: list[Json] = field(default_factory=list)

    def whole(self) -> Json:
        block = dict(self.start)
        for key in ("text", "thinking", "signature", "content"):
            if streamed := self._streamed(key):
                block[key] = as_text(block.get(key)) + streamed
        if citations := [delta["citation"] for delta in self.deltas if "citation" in delta]:
            block["citations"] = as_objects(block.get("citations")) + citations
        if arguments := self._streamed("partial_json"):
            block["input"] = codec.object_in(arguments.encode()) or {}
        return block

    def _streamed(self, key: str) -> str:
        return "".join(as_text(delta.get(key)) for delta in self.deltas)


class MessagesReader(ReplyReader):
    telling = re.compile(rb'"(?:message_(?:start|delta|stop)|(?:server_|mcp_)?tool_use|input_json_delta|error)"')

    event_key = "type"

    _started = False

    def start_round(self) -> None:
        self._streamed: dict[Any, _Block] = {}

    def is_plain(self, frame: bytes) -> bool:
        return not self.turn.hid and frame.startswith(_DELTAS)

    def on_event(self, event: Json, frame: bytes) -> bytes:
        match event.get("type"):
            case "message_start":
                changed = self.turn.read_usage(_USAGE, event["message"])
                started, self._started = self._started, True
                return b"" if started else self.write(event) if changed else frame
            case "content_block_start" | "content_block_delta" | "content_block_stop":
                return self._on_block_event(event, frame)
            case "message_delta":
                changed = self.turn.read_usage(_USAGE, event)
                shown = [block.start for block in self._streamed.values() if block.number is not None]
                changed |= self._fix_stop_reason(event["delta"], shown)
                frame = self.write(event) if changed else frame
            case "message_stop":
                self.turn.ended = True
            case kind:
                self.turn.failed |= kind == "error"
                return frame
        return self.turn.hold(frame) if self.turn.hid else frame

    def on_stream_end(self) -> bytes:
        if self._streamed:
            self._read_blocks([block.whole() for block in self._streamed.values()])
        return b""

    def on_body(self, body: Json) -> None:
        self.turn.ended = isinstance(body.get("content"), list)
        if self.turn.ended:
            self._read_blocks(as_objects(body["content"]))
            self.turn.read_usage(_USAGE, body)
            self._fix_stop_reason(body, self.turn.visible)
            if self.turn.is_spliced:
                body["content"] = list(self.turn.visible)

    def hidden_turn(self) -> bytes:
        return codec.dumps({"role": "assistant", "content": self.turn.layout()})

    def _is_ours(self, block: Json) -> bool:
        return block.get("type") == "tool_use" and self.turn.is_own(block.get("name"))

    def _on_block_event(self, event: Json, frame: bytes) -> bytes:
        index = event["index"]
        if event["type"] == "content_block_start":
            start = event["content_block"]
            self._streamed[index] = _Block(start, self.turn.number(self._is_ours(start)))
        block = self._streamed[index]
        if delta := as_object(event.get("delta")):
            block.deltas.append(delta)
        if block.number is None:
            return b""
        moved = (self.turn.is_spliced) and block.number != index
        return self.write(event | {"index": block.number}) if moved else frame

    def _read_blocks(self, blocks: list[Json]) -> None:
        for block in blocks:
            if _is_call(block):
                self.turn.add_call(block, block.get("name"), block.get("input"), block, "id")
            elif block.get("text") != "":  # the upstream streams empty text blocks, yet refuses them in a history
                self.turn.add_part(block, as_text(block.get("text")))
                self.turn.summed |= block.get("type") in ("server_tool_use", "mcp_tool_use")

    def _fix_stop_reason(self, holder: Json, shown: list[Json]) -> bool:
        if self.turn.hid and not any(map(_is_call, shown)) and holder.get("stop_reason") == "tool_use":
            holder["stop_reason"] = "end_turn"
            return True
        return False


def _recognises(body: Json) -> bool:
    messages = as_objects(body.get("messages"))
    # Gateways let OpenAI-shaped requests carry some of Anthropic's blocks.
    if "messages" not in body or any(each.get("role") == "tool" or each.get("tool_calls") for each in messages):
        return False
    blocks = (block for message in messages for block in as_objects(message.get("content")))
    return (
        any(key in body for key in _TELLING_KEYS)
        or any("input_schema" in tool for tool in as_objects(body.get("tools")))
        or any(block.get("type") in _TELLING_BLOCKS for block in blocks)
    )


def _side_call(ask: SideCall) -> Json:
    messages = [{"role": "user", "content": ask.text}]
    return {"system": ask.instruction, "messages": messages, "max_tokens": ask.max_tokens}


def _read(body: bytes, fields: Fields) -> ChatRequest:
    messages = fields.pieces("messages", _read_message)
    pieces = [*fields.system("system", read_system), *messages]
    tools = read_tools(_TOOL_SHAPE, fields.encoded.get("tools"))
    choice = read_tool_choice(fields.get("tool_choice"))
    chosen = choice.names.union(_load_named_tools(pieces, tools))
    # The start of a thread too: its later requests rely on all that it sent, and we could not repeat our part.
    threaded = bool(fields.get("thread"))
    return MessagesRequest(
        body=body,
        conversation=Conversation([piece.message for piece in pieces], tools.toolset, chosen, choice.must_call),
        model=fields.model,
        stream=fields.flag("stream", False),
        user=as_text(as_object(fields.get("metadata")).get("user_id")),
        reply_allowance=fields.limit("max_tokens"),
        bypass="server_history" if threaded else "" if messages else "no_prompt",
        advice="send the whole history in `messages`, without `thread`" if threaded else "",
        adds_tools=True,
        compacting=bool(fields.get("compaction")),
        must_repeat=bool(fields.get("fallback_credit_token") or as_object(fields.get("resumption")).get("token")),
        fields=fields,
        pieces=pieces,
        tools=tools,
    )


FORMAT = Format(_read, MessagesReader, _recognises, _side_call, ("system", "messages", "tools"), BLOB_KEYS)
