"""OpenAI's Chat Completions, `/v1/chat/completions`, which most servers and gateways speak too."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, ClassVar

from trimtab.conversation.model import Call, Conversation, Role
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, SideCall, Unreadable
from trimtab.dialects.breakpoints import KEYS, breakpoints_in
from trimtab.dialects.codec import Json, as_object, as_objects, as_text
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import KnownFields, flagged, merged
from trimtab.dialects.format import Format
from trimtab.dialects.hidden import STAND_IN_SIGNATURE, after, without_shown
from trimtab.dialects.pieces import Piece
from trimtab.dialects.reply import ReplyReader, sendable_arguments
from trimtab.dialects.toollist import read_tools
from trimtab.dialects.turn import Turn
from trimtab.dialects.typed import (
    BLOB_KEYS,
    PARTS,
    TypedRequest,
    TypedTools,
    foreign_in_text,
    is_text,
    parts_of,
    read_tool_choice,
    signature_of,
)
from trimtab.dialects.usage import UsageShape, chat_usage

TOOL_SHAPE = TypedTools(nested=True, schema_key="parameters", type_name="function")
_LEGACY_SHAPE = TypedTools(nested=False, schema_key="parameters")
_LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
# Where LiteLLM and OpenRouter carry Anthropic's signed thinking.
_THINKING_LISTS = ("thinking_blocks", "reasoning_details")
_ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
    "tool": Role.RESULT,
    "function": Role.RESULT,
}
_CALL_FIELDS = KnownFields(("id", "type", "function", "custom"))
_FUNCTION_FIELDS = KnownFields(("name", "arguments", "input", "description"))
_RESULT_FIELDS = KnownFields(("role", "type", "content", "tool_call_id", "name", "tool_name", "is_error", "images"))
_USAGE = UsageShape(chat_usage, "usage", "prompt_tokens", "completion_tokens", "total_tokens")
_RECALLED_MEDIA = "[The media of the result above]"
_PROSE_KEYS = ("content", "reasoning_content", "reasoning")
_STREAMED_KEYS = frozenset([*_PROSE_KEYS, "thinking", "refusal", "text", "summary", "arguments", "input"])
_CALL_REASONS = ("tool_calls", "function_call")
_STAND_IN = {"extra_content": {"google": {"thought_signature": STAND_IN_SIGNATURE}}}
# A null counts for nothing: many servers write every field in every event.
_EVENTFUL = re.compile(rb'"(?:tool_calls|function_call|finish_reason|usage|error)"\s*+:\s*+(?!null)|\[DONE\]')


def read_chat_message(wire: Json, encoded: bytes) -> tuple[Piece, ...]:
    """Reads Ollama's messages too, which differ only by `images` and by arguments that are objects."""
    role = _role_named(as_text(wire.get("role")).lower())
    content = wire.get("content")
    if isinstance(images := wire.get("images"), list) and isinstance(content, str | None):
        content = [{"type": "text", "text": content or ""}, *({"type": "image", "data": image} for image in images)]
    calls = _calls_in(wire) if role is Role.ASSISTANT else []
    message = PARTS.message_of(
        role,
        parts_of(content),
        calls=list(map(_read_call, calls)),
        call_id=as_text(wire.get("tool_call_id")),
        failed=wire.get("is_error") is True,
        thought=next(filter(None, (as_text(wire.get(key)) for key in _REASONING_KEYS)), ""),
        thinking=[block for key in _THINKING_LISTS for block in as_objects(wire.get(key))],
    )
    foreign = (*_RESULT_FIELDS.foreign_in(wire), *foreign_in_text(content)) if role is Role.RESULT else ()
    piece = Piece(message, encoded, breakpoints_in(wire))
    return (flagged(piece, of_calls=map(_foreign_in_call, calls), of_result=foreign),)


def _foreign_in_call(call: Json) -> tuple[str, ...]:
    function = as_object(call.get("custom") or call.get("function"))
    return merged(_CALL_FIELDS.foreign_in(call), _FUNCTION_FIELDS.foreign_in(function))


def _role_named(name: str) -> Role:
    if name in _ROLES:
        return _ROLES[name]
    # Ollama repeats the role in every chunk, and the `openai` SDK's stream helper joins them as it does text.
    if name and not name.replace("assistant", ""):
        return Role.ASSISTANT
    raise Unreadable("a message has an unknown role")


def _calls_in(wire: Json) -> list[Json]:
    calls = wire.get("tool_calls") or ([{"function": wire["function_call"]}] if wire.get("function_call") else [])
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise Unreadable("`tool_calls` is not a list of objects")
    return calls


def _read_call(call: Json) -> Call:
    if custom := as_object(call.get("custom")):
        return Call(as_text(custom.get("name")), codec.canonical(custom.get("input")), as_text(call.get("id")))
    function = as_object(call.get("function"))
    arguments = codec.canonical_arguments(function.get("arguments"))
    return Call(as_text(function.get("name")), arguments, as_text(call.get("id")))


def chat_turn_without_repeats(encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
    """The client's turn, less what it was shown of the hidden turns before it. Serves Ollama's turns too."""
    given = codec.loads(encoded)
    wire = dict(given)
    for turn in map(codec.loads, hidden_turns):
        for key in ("content", *_REASONING_KEYS, *_THINKING_LISTS):
            value, shown = wire.get(key), turn.get(key)
            if isinstance(value, str):
                wire[key] = after(value, as_text(shown))
            elif isinstance(value, list) and shown:
                parts = [{"type": "text", "text": shown}] if isinstance(shown, str) else as_objects(shown)
                wire[key] = without_shown(PARTS, as_objects(value), parts) or None
    if not _says_or_calls(wire) and "content" in given:  # the last round said nothing, and a turn may not be empty
        wire["content"] = given["content"]
    return encoded if wire == given else codec.dumps(wire)


def side_call_messages(ask: SideCall) -> list[Json]:
    return [{"role": "system", "content": ask.instruction}, {"role": "user", "content": ask.text}]


def _is_signed(call: Json) -> bool:
    return bool(as_object(as_object(call.get("extra_content")).get("google")).get("thought_signature"))


def _signed(call: Json) -> Json:
    """For the first call of one half of a mixed turn: a cut, or a lost store, leaves that half on its own."""
    return call if call.get("extra_content") else call | _STAND_IN


def _without_stand_in(call: Json) -> Json:
    is_stand_in = call.items() >= _STAND_IN.items()
    return {key: value for key, value in call.items() if key not in _STAND_IN} if is_stand_in else call


def _says_or_calls(turn: Json) -> bool:
    return any(turn.get(key) for key in ("content", *_CALL_REASONS))


@dataclass(slots=True, kw_only=True)
class OpenAIRequest(TypedRequest):
    stream_options: Json

    breakpoint_keys: ClassVar[tuple[str, ...]] = KEYS

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        return chat_turn_without_repeats(encoded, hidden_turns)

    def with_parts(self, hidden_turn: bytes, encoded: bytes | None, parts: list[Json]) -> bytes:
        return TypedRequest.with_parts(self, hidden_turn, encoded, [*parts[:1], *map(_without_stand_in, parts[1:])])

    def without_thinking(self, encoded: bytes) -> bytes:
        wire = codec.loads(encoded)
        signed = [key for key in ("content", *_THINKING_LISTS) if any(map(signature_of, as_objects(wire.get(key))))]
        if not signed:
            return encoded
        if "content" in signed:
            wire["content"] = [part for part in as_objects(wire["content"]) if not signature_of(part)] or None
        # Gateways repeat the same thinking in these.
        for key in (*_THINKING_LISTS, *_REASONING_KEYS):
            wire.pop(key, None)
            as_object(wire.get("provider_specific_fields")).pop(key, None)
        return codec.dumps(wire) if _says_or_calls(wire) else b""

    def write_sequel(self, media: list[Any]) -> bytes:
        return codec.dumps({"role": "user", "content": [{"type": "text", "text": _RECALLED_MEDIA}, *media]})

    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        if self.tools.shape is _LEGACY_SHAPE:
            return {"role": "function", "name": call.name, "content": text}
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        for key in _LIMIT_KEYS:
            fields.lower(key, overrides.reply_allowance)
        if overrides.ask_usage and self._lacks_usage():
            fields.set("stream_options", self.stream_options | {"include_usage": True})

    def new_reader(self, turn: Turn, rendered: bool) -> ReplyReader:
        reader = OpenAIReader(turn, self.transport)
        reader.hide_usage = rendered and self._lacks_usage()
        return reader

    def _lacks_usage(self) -> bool:
        return self.stream and self.stream_options.get("include_usage") is not True


def merge_deltas(deltas: list[Json]) -> Json:
    """The object that a stream's deltas add up to, unknown fields included."""
    values: dict[str, list[Any]] = {}
    for delta in deltas:
        for key, value in delta.items():
            if value is not None:
                values.setdefault(key, []).append(value)
    return {key: _merge_values(key, found) for key, found in values.items()}


def _merge_values(key: str, values: list[Any]) -> Any:
    if key in _STREAMED_KEYS and all(isinstance(value, str) for value in values):
        return "".join(values)
    if all(isinstance(value, dict) for value in values):
        return merge_deltas(values)
    if key == "thinking_blocks":
        return _whole_blocks([block for value in values for block in as_objects(value)])
    if all(isinstance(value, list) for value in values):
        joined: list[Any] = []
        for identity, group in groupby((element for value in values for element in value), _fragment_of):
            fragments = list(group)
            joined += [merge_deltas(fragments)] if identity else fragments
        return joined
    return next(filter(None, reversed(values)), values[-1])


def _whole_blocks(fragments: list[Json]) -> list[Json]:
    """LiteLLM streams a thinking block in fragments with no index. The signature ends it."""
    blocks: list[list[Json]] = []
    for fragment in fragments:
        if not blocks or signature_of(blocks[-1][-1]) or fragment.get("type") != blocks[-1][-1].get("type"):
            blocks.append([])
        blocks[-1].append(fragment)
    return [merge_deltas(block) for block in blocks]


def _fragment_of(element: Any) -> tuple[Any, ...]:
    """Neighbours in a list such as `reasoning_details` are pieces of one element when these agree."""
    indexed = isinstance(element, dict) and "index" in element
    return (element["index"], element.get("type"), element.get("id")) if indexed else ()


@dataclass(slots=True)
class _StreamedCall:
    id: str = ""
    name: str = ""
    own: bool | None = None  # None until the name tells
    number: int = 0  # its index as the client sees it
    deltas: list[Json] = field(default_factory=list)


class OpenAIReader(ReplyReader):
    telling = re.compile(rb'"(?:tool_calls|function_call|prompt_tokens|error)"|"finish_reason"\s*:\s*"|\[DONE\]')

    _id: Any = None
    _earlier_prose: tuple[Json, ...] = ()

    def start_round(self) -> None:
        self._deltas: list[Json] = []
        self._calls: list[_StreamedCall] = []
        self._open_calls: dict[tuple[Any, Any], _StreamedCall] = {}
        self._legacy = False
        self._signs_calls = False
        self._finished: set[Any] = set()

    def is_plain(self, frame: bytes) -> bool:
        return not _EVENTFUL.search(frame)

    def on_event(self, event: Json, frame: bytes) -> bytes:
        if event.get("error"):
            self.turn.failed = True
            return frame
        choices = as_objects(event.get("choices"))
        changed = False
        for choice in choices:
            changed |= self._read_choice(choice)
        if not self.turn.earlier_rounds or not self._id:
            self._id = self._id or event.get("id")
        elif "id" in event:
            event["id"], changed = self._id, True
        if usage := as_object(event.get("usage")):
            changed |= self.turn.read_usage(_USAGE, event)
            if self.hide_usage:
                event["usage"], changed = None, True
        finishing = any(choice.get("finish_reason") for choice in choices)
        if changed and not finishing and not event.get("usage") and not any(map(_says_something, choices)):
            return b""
        if not self.turn.hid or not (finishing or (usage and not choices)):
            return self.write(event) if changed else frame
        # Text that rides on the finishing chunk is the client's even if another round follows.
        said = [choice | {"finish_reason": None} for choice in choices if _says_something(choice)]
        self.turn.hold(self.write(event | {"choices": [choice | {"delta": {}} for choice in choices]}))
        return self.write(event | {"choices": said, "usage": None}) if said else b""

    def on_other(self, payload: bytes, frame: bytes) -> bytes | None:
        if payload.strip() != b"[DONE]":
            return None
        self.turn.ended = True
        return self.turn.hold(frame) if self.turn.hid else frame

    def on_stream_end(self) -> bytes:
        # Some servers send no [DONE].
        self.turn.ended |= len(self._finished) >= self.turn.choices and not self.turn.broke_off
        for streamed in self._calls:
            call = merge_deltas(streamed.deltas)
            call.pop("index", None)
            call["function"] = as_object(call.get("function")) | {"name": streamed.name}
            self._note(call)
        return b""

    def on_body(self, body: Json) -> None:
        choices = as_objects(body.get("choices"))
        self.turn.ended = bool(choices) and not body.get("error")
        if as_object(body.get("usage")):
            self.turn.read_usage(_USAGE, body)
        for choice in choices:
            message = choice["message"]
            calls = [call for call in self._calls_in(message) if not self._note(call)]
            if self.turn.hid:
                if calls and self._signs_calls:
                    calls[0] = _signed(calls[0])
                self._put_calls(message, calls)
                if not calls and choice.get("finish_reason") in _CALL_REASONS:
                    choice["finish_reason"] = "stop"
        if choices:
            message = choices[0]["message"]
            self._deltas = [dict(message)]
            self.turn.texts.append(as_text(message.get("content")))
            self.turn.texts += [part["text"] for part in as_objects(message.get("content")) if is_text(part)]
            self._earlier_prose += ({key: message[key] for key in _PROSE_KEYS if as_text(message.get(key))},)
            if not isinstance(message.get("content"), list):
                message |= merge_deltas(list(self._earlier_prose))
            if self.turn.only_own_calls:
                message["content"] = message.get("content") or ""

    def hidden_turn(self) -> bytes:
        said = merge_deltas(self._deltas)
        turn: Json = {"role": "assistant"}
        if not self.turn.client_calls:
            turn |= {"content": None} | {key: value for key, value in said.items() if value}
        if "reasoning_content" in said:  # DeepSeek wants it back on a turn with calls, even if it is empty
            turn.setdefault("reasoning_content", "")
        own = self.turn.own_parts
        for call in own:
            call |= {"type": "function", "function": as_object(call.get("custom") or call.get("function"))}
            call["function"]["arguments"] = sendable_arguments(call["function"].get("arguments"))
        if self._signs_calls:
            own[0] |= _signed(own[0])
        self._put_calls(turn, own if self._legacy else self.turn.layout())
        return codec.dumps(turn)

    def _note(self, call: Json) -> bool:
        function = as_object(call.get("custom") or call.get("function"))
        self._signs_calls |= _is_signed(call)
        return self.turn.add_call(
            call, function.get("name"), function.get("arguments", function.get("input")), call, "id"
        )

    def _calls_in(self, message: Json) -> list[Json]:
        if function := as_object(message.get("function_call")):
            self._legacy = True
            return [{"function": function}]
        return as_objects(message.get("tool_calls"))

    def _put_calls(self, message: Json, calls: list[Json]) -> None:
        key = "function_call" if self._legacy else "tool_calls"
        if not calls:
            message.pop(key, None)
        else:
            message[key] = merge_deltas(calls).get("function") if self._legacy else calls

    def _read_choice(self, choice: Json) -> bool:
        delta = as_object(choice.get("delta"))
        calls = self._calls_in(delta)
        shown = [visible for call in calls for visible in self._read_call(choice.get("index"), call)]
        if choice.get("finish_reason"):
            self._finished.add(choice.get("index"))
            shown += [visible for call in self._calls if call.own is None for visible in self._decide(call)]
        if not self.turn.own_tools:
            return False
        self._deltas.append({key: value for key, value in delta.items() if key not in _CALL_REASONS})
        self.turn.texts.append(as_text(delta.get("content")))
        changed = shown != calls
        if changed:
            self._put_calls(delta, shown)
            choice["delta"] = delta
        if self.turn.earlier_rounds and delta.pop("role", None):
            changed = True
        if self.turn.hid and not self.turn.shown and choice.get("finish_reason") in _CALL_REASONS:
            choice["finish_reason"], changed = "stop", True
        return changed

    def _read_call(self, choice: Any, delta: Json) -> list[Json]:
        """The deltas that the client may have now."""
        function = as_object(delta.get("function") or delta.get("custom"))
        name, call_id = as_text(function.get("name")), as_text(delta.get("id"))
        call = self._open_calls.get((choice, delta.get("index")))
        # Some servers give every call the same index, or none: then a new name with a new id starts the next.
        if call is None or (name and call.own is not None and (call_id or call.id) != call.id) or _repeats(call, delta):
            call = self._open_calls[choice, delta.get("index")] = _StreamedCall()
            self._calls.append(call)
        call.id = call.id or call_id
        call.deltas.append(delta)
        self._signs_calls |= _is_signed(delta)
        if call.own is not None:
            return [] if call.own else [self._renumbered(call, delta)]
        call.name += name
        may_become_ours = any(own != call.name and own.startswith(call.name) for own in self.turn.own_tools)
        if not call.name or (may_become_ours and not function.get("arguments")):
            return []
        return self._decide(call)

    def _decide(self, call: _StreamedCall) -> list[Json]:
        call.own = self.turn.is_own(call.name)
        if (number := self.turn.number(call.own)) is None:
            return []
        call.number = number if self.turn.hid else call.deltas[0].get("index", 0)
        shown = [self._renumbered(call, delta) for delta in call.deltas]
        if self.turn.hid and self._signs_calls and not number:
            shown[0] = _signed(shown[0])
        return shown

    def _renumbered(self, call: _StreamedCall, delta: Json) -> Json:
        return delta | {"index": call.number} if "index" in delta else delta


def _repeats(call: _StreamedCall, delta: Json) -> bool:
    """Whether a delta is a whole new call that has neither an index nor an id to tell it from the last."""
    function = as_object(delta.get("function"))
    return call.own is not None and "index" not in delta and not call.id and bool(function.get("name"))


def _says_something(choice: Json) -> bool:
    return any(as_object(choice.get("delta")).values())


def _recognises(body: Json) -> bool:
    return True


def _side_call(ask: SideCall) -> Json:
    # Newer OpenAI models refuse the old name, and many other servers ignore the new one.
    limit_key = "max_completion_tokens" if "max_completion_tokens" in ask.refusal else "max_tokens"
    return {"messages": side_call_messages(ask), limit_key: ask.max_tokens}


def _read(body: bytes, fields: Fields) -> ChatRequest:
    pieces = fields.pieces("messages", read_chat_message)
    tools = read_tools(TOOL_SHAPE, fields.encoded.get("tools"))
    functions = read_tools(_LEGACY_SHAPE, fields.encoded.get("functions"))
    if tools.encoded and functions.encoded:
        raise Unreadable("the request has both `tools` and `functions`")
    tools_key, choice_key = ("functions", "function_call") if functions.encoded else ("tools", "tool_choice")
    tools = functions if functions.encoded else tools
    choice = read_tool_choice(fields.get(choice_key))
    messages = [piece.message for piece in pieces]
    return OpenAIRequest(
        body=body,
        conversation=Conversation(messages, tools.toolset, choice.names, choice.must_call, fields.limit("n") or 1),
        model=fields.model,
        stream=fields.flag("stream", False),
        user=fields.text("user") or fields.text("safety_identifier"),
        reply_allowance=next(filter(None, map(fields.limit, _LIMIT_KEYS)), None),
        bypass="no_prompt" if not pieces or fields.get("_debug_render_only") else "",
        fields=fields,
        pieces=pieces,
        tools=tools,
        tools_key=tools_key,
        choice_key=choice_key,
        stream_options=as_object(fields.get("stream_options")),
    )


FORMAT = Format(_read, OpenAIReader, _recognises, _side_call, ("messages", "tools", "functions"), BLOB_KEYS)
