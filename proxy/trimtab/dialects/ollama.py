"""Ollama's own routes, `/api/chat` and `/api/generate`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from trimtab.conversation.model import Call, Conversation, Message, Prompt, Role
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, Reply, SideCall, Unreadable
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.fields import Fields
from trimtab.dialects.format import Format
from trimtab.dialects.openai import (
    TOOL_SHAPE,
    chat_turn_without_repeats,
    merge_deltas,
    read_chat_message,
    side_call_messages,
)
from trimtab.dialects.reply import ReplyReader, Splicer
from trimtab.dialects.toollist import read_tools
from trimtab.dialects.turn import Turn
from trimtab.dialects.typed import (
    BLOB_KEYS,
    PARTS,
    TypedRequest,
)
from trimtab.dialects.usage import UsageShape, ollama_usage

HOLD_SECONDS = 30
WINDOW_KEYS = ("options", "keep_alive")
_USAGE = UsageShape(ollama_usage, "", "prompt_eval_count", "eval_count")
_ZERO_DURATION = re.compile(r"[+-]?[0.]+[a-zµ]{0,2}")
_TELLING_KEYS = ("options", "keep_alive", "think", "format", "truncate", "shift")
_RUNNER_KEYS = ("options", "keep_alive", "think", "shift")
# `context` holds token ids. This text counts as one token for each repeat, so it can stand in for them.
_ONE_TOKEN = " the"
_PROSE_KEYS = ("content", "thinking")


def side_call_fields(runner_fields: Mapping[str, Any], num_ctx: int | None = None, **options: Any) -> Json:
    """Fields for a call of ours that leaves the model loaded just as the client's request needs it."""
    fields = dict(runner_fields)
    fields["options"] = as_object(fields.get("options")) | options | ({"num_ctx": num_ctx} if num_ctx else {})
    # The client's own request, which follows, still unloads the model.
    if _ZERO_DURATION.fullmatch(str(fields.get("keep_alive"))):
        fields["keep_alive"] = HOLD_SECONDS
    return fields


def _is_ollamas(message: Json) -> bool:
    functions = [as_object(call.get("function")) for call in as_objects(message.get("tool_calls"))]
    has_object_arguments = any(isinstance(function.get("arguments"), dict) for function in functions)
    return has_object_arguments or "images" in message or "tool_name" in message


def _common_fields(fields: Fields, has_prompt: bool) -> dict[str, Any]:
    runner_fields = {key: value for key in _RUNNER_KEYS if (value := fields.get(key)) is not None}
    options = runner_fields.get("options", {})
    if not isinstance(options, dict):
        raise Unreadable("`options` is not an object")
    return {
        "model": fields.model,
        "stream": fields.flag("stream", True),
        "user": fields.text("user"),
        "reply_allowance": as_count(options.get("num_predict")) or None,
        "num_ctx": as_count(options.get("num_ctx")) or None,
        # Side calls encode these again, with an encoder that knows only plain numbers.
        "runner_fields": codec.plain(runner_fields),
        "bypass": "" if has_prompt and not fields.get("_debug_render_only") else "no_prompt",
    }


def _finalise(fields: Fields, overrides: Overrides) -> None:
    options = as_object(fields.get("options"))
    changes = {"num_ctx": overrides.num_ctx} if overrides.num_ctx else {}
    if overrides.reply_allowance and overrides.reply_allowance < (as_count(options.get("num_predict")) or 0):
        changes["num_predict"] = overrides.reply_allowance
    if changes:
        fields.set("options", options | changes)
    fields.set("truncate", False)


@dataclass(slots=True, kw_only=True)
class OllamaRequest(TypedRequest):
    no_calls: ClassVar[Any] = None

    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        result = {"role": "tool", "content": text, "tool_name": call.name, "tool_call_id": call.id}
        return result | ({"images": media} if media else {})

    def media_of(self, wire: Json) -> list[Any]:
        return images if isinstance(images := wire.get("images"), list) else []

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        return chat_turn_without_repeats(encoded, hidden_turns)

    def with_parts(self, hidden_turn: bytes, encoded: bytes | None, parts: list[Json]) -> bytes:
        return TypedRequest.with_parts(self, hidden_turn, encoded, _numbered(parts, 0))

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        _finalise(fields, overrides)

    def new_reader(self, turn: Turn, rendered: bool) -> ReplyReader:
        return OllamaReader(turn, self.transport)


@dataclass(slots=True, kw_only=True)
class GenerateRequest(ChatRequest):
    fields: Fields

    def render(self, prompt: Prompt, overrides: Overrides) -> bytes:
        fields = self.fields.copy()
        _finalise(fields, overrides)
        return fields.body()

    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        return Splicer(OllamaReader(Turn(frozenset(), reported_prompt), self.transport), stream=self.stream)


class OllamaReader(ReplyReader):
    telling = re.compile(rb'"(?:tool_calls"|error"|done"\s*+:\s*+true)')

    _earlier_prose: tuple[Json, ...] = ()

    def start_round(self) -> None:
        self._said: list[Json] = []

    def is_plain(self, frame: bytes) -> bool:
        return not self.telling.search(frame)

    def on_event(self, event: Json, frame: bytes) -> bytes:
        changed = self._read(event)
        message = as_object(event.get("message"))
        says_something = any(value for key, value in message.items() if key != "role")
        if not event.get("done"):
            return frame if not changed else self.write(event) if says_something else b""
        if not self.turn.hid:
            return self.write(event) if changed else frame
        self.turn.hold(self.write(event | {"message": {"role": "assistant", "content": ""}}))
        head = {key: event[key] for key in ("model", "created_at") if key in event}
        return self.write(head | {"message": message, "done": False}) if says_something else b""

    def on_body(self, body: Json) -> None:
        self._read(body)
        if message := as_object(body.get("message")):
            self._earlier_prose += ({key: message[key] for key in _PROSE_KEYS if as_text(message.get(key))},)
            message |= merge_deltas(list(self._earlier_prose))

    def hidden_turn(self) -> bytes:
        said = {} if self.turn.client_calls else merge_deltas(self._said)
        _numbered(self.turn.own_parts, 0)
        return codec.dumps({"role": "assistant", "content": ""} | said | {"tool_calls": self.turn.layout()})

    def _read(self, event: Json) -> bool:
        """Takes our calls out of the event and restates its counts. Says whether that changed it."""
        turn = self.turn
        turn.failed |= bool(event.get("error"))
        message = as_object(event.get("message"))
        turn.texts.append(as_text(message.get("content", event.get("response"))))
        self._said.append({key: value for key, value in message.items() if key != "tool_calls"})
        calls, shown, first = as_objects(message.get("tool_calls")), list[Json](), len(turn.client_calls)
        for call in calls:
            function = as_object(call.get("function"))
            if not turn.add_call(call, function.get("name"), function.get("arguments"), call, "id"):
                shown.append(call)
        changed = bool(calls) and turn.hid
        if changed:
            del message["tool_calls"]
            message |= {"tool_calls": _numbered(shown, first)} if shown else {}
        if event.get("done") is True:
            turn.ended = True
            changed |= turn.read_usage(_USAGE, event)
        return changed


def _numbered(calls: list[Json], first: int) -> list[Json]:
    for number, call in enumerate(calls, first):
        if "index" in (function := as_object(call.get("function"))):
            function["index"] = number
    return calls


def _recognises(body: Json) -> bool:
    return any(key in body for key in _TELLING_KEYS) or any(map(_is_ollamas, as_objects(body.get("messages"))))


def _side_call(ask: SideCall) -> Json:
    # The client's stop words would cut our answer short, and thinking would use up its few tokens.
    fields = side_call_fields(ask.runner_fields, num_predict=ask.max_tokens)
    fields["options"].pop("stop", None)
    return fields | {"messages": side_call_messages(ask), "truncate": False, "think": False}


def _read(body: bytes, fields: Fields) -> ChatRequest:
    pieces = [] if codec.is_null(fields.encoded.get("messages")) else fields.pieces("messages", read_chat_message)
    tools = read_tools(TOOL_SHAPE, fields.encoded.get("tools"))
    return OllamaRequest(
        body=body,
        conversation=Conversation([piece.message for piece in pieces], tools.toolset),
        fields=fields,
        pieces=pieces,
        tools=tools,
        **_common_fields(fields, bool(pieces)),
    )


def _recognises_generate(body: Json) -> bool:
    return "messages" not in body and isinstance(body.get("prompt"), str)


def _read_generate(body: bytes, fields: Fields) -> ChatRequest:
    system, prompt, suffix = (fields.get(key) or "" for key in ("system", "prompt", "suffix"))
    images, context = (fields.get(key) or [] for key in ("images", "context"))
    if not all(isinstance(text, str) for text in (system, prompt, suffix)):
        raise Unreadable("`system`, `prompt` or `suffix` is not a string")
    if not isinstance(images, list) or not isinstance(context, list):
        raise Unreadable("`images` or `context` is not a list")
    parts = [{"type": "text", "text": text} for text in (prompt, suffix) if text]
    messages = [Message(Role.SYSTEM, system)] if system else []
    messages += [Message(Role.ASSISTANT, _ONE_TOKEN * len(context))] if context else []
    messages.append(PARTS.message_of(Role.USER, parts + [{"type": "image", "data": image} for image in images]))
    return GenerateRequest(
        body=body,
        conversation=Conversation(messages),
        editable=False,
        fields=fields,
        **_common_fields(fields, bool(prompt)),
    )


CHAT = Format(_read, OllamaReader, _recognises, _side_call, ("messages", "tools"), BLOB_KEYS, sets_window=True)
GENERATE = replace(
    CHAT, read=_read_generate, recognises=_recognises_generate, prompt_keys=("system", "prompt", "suffix")
)
