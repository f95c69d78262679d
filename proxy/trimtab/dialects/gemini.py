"""Gemini's `generateContent`. The model and the choice of a stream are in the path, and no part has a type.

A model's turn with N calls follows a user's turn, and one user's turn with N responses follows it. From Gemini 3, the
first call of each turn since the user last spoke must bear its signature.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from typing import Any, ClassVar

from trimtab.conversation.model import Call, Conversation, Offer, Role, Tool
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, SideCall, Unreadable
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.content import OtherPart, PartShape, readable
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import KnownFields, flagged, merged
from trimtab.dialects.format import Format
from trimtab.dialects.grouped import Grouping
from trimtab.dialects.hidden import STAND_IN_SIGNATURE, without_shown
from trimtab.dialects.images import image_in
from trimtab.dialects.pieces import Piece, as_turns
from trimtab.dialects.reply import ReplyReader
from trimtab.dialects.request import WireRequest
from trimtab.dialects.toollist import MAX_TOOLS, ToolShape, read_tools
from trimtab.dialects.turn import Turn
from trimtab.dialects.usage import UsageShape, gemini_usage
from trimtab.dialects.written import Written

_ROLES = {"": Role.USER, "user": Role.USER, "function": Role.USER, "tool": Role.USER, "model": Role.ASSISTANT}
_CALL, _RESPONSE, _SIGNATURE = "functionCall", "functionResponse", "thoughtSignature"
_PART_FIELDS = KnownFields(
    (_CALL, "function_call", _RESPONSE, "function_response", "partMetadata", "part_metadata"), {"thought": (False,)}
)
_FINISHED: dict[str, tuple[Any, ...]] = {"willContinue": (False,), "will_continue": (False,)}
_CALL_FIELDS = KnownFields(("id", "name", "args"), _FINISHED)
_RESPONSE_FIELDS = KnownFields(("id", "name", "response", "parts"), _FINISHED)
# A response is an object. Under one of these keys alone, it only wraps what the tool gave.
_WRAPPERS = ("output", "error", "result", "content")
_NO_MEDIA_IN_RESPONSES = re.compile(r"gemini-[12]\b")
_PATH_STEP = re.compile(r"\[(\d{1,6})\]|\['([^']*)'\]|\.([^.\[]+)")
_USAGE = UsageShape(gemini_usage, "usageMetadata", "promptTokenCount", "candidatesTokenCount", "totalTokenCount")


@cache
def _snake_case(key: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", key)


def _key(holder: Json, key: str) -> str:
    """The server takes each key in two spellings. This gives the client's."""
    return _snake_case(key) if _snake_case(key) in holder else key


def _member(holder: Json, key: str) -> Json:
    return as_object(holder.get(_key(holder, key)))


def _parts_of(content: Json) -> list[Json]:
    parts = content.get("parts") or []
    parts = [parts] if isinstance(parts, dict) else parts
    if not isinstance(parts, list) or not all(isinstance(part, dict) for part in parts):
        raise Unreadable("`parts` is not a list of objects")
    return parts


def _is_call(part: Json) -> bool:
    return isinstance(part.get(_key(part, _CALL)), dict)


def _is_response(part: Json) -> bool:
    return bool(_member(part, _RESPONSE))


def _unsigned(part: Json) -> Json:
    return {key: value for key, value in part.items() if key != _key(part, _SIGNATURE)}


def _signed(call: Json) -> Json:
    """For the first call of one half of a mixed turn: a cut, or a lost store, leaves that half on its own."""
    return call if call.get(_key(call, _SIGNATURE)) else call | {_SIGNATURE: STAND_IN_SIGNATURE}


def _has_stand_in(part: Json) -> bool:
    # SDKs decode a signature, and write it back in either alphabet of base64.
    return as_text(part.get(_key(part, _SIGNATURE))).replace("/", "_") == STAND_IN_SIGNATURE


class _Parts(PartShape):
    def is_text(self, part: Json) -> bool:
        return isinstance(part.get("text"), str) and not part.get("thought")

    def is_media(self, part: Json) -> bool:
        return bool(_member(part, "inlineData") or _member(part, "fileData"))

    def thought_in(self, part: Json) -> str | None:
        return as_text(part.get("text")) if part.get("thought") and "text" in part else None

    def read_other(self, part: Json) -> OtherPart:
        if self.is_media(part):
            return OtherPart(_unsigned(part), image=image_in(as_text(_member(part, "inlineData").get("data"))))
        return OtherPart(_unsigned(part), readable(_unsigned(part)))


_PARTS = _Parts()
_GROUPING = Grouping("parts", _is_response, b'{"role":"user"}')


class _Tools(ToolShape):
    """Functions are declared in lists within `tools`. A built-in tool takes no room, so it counts as deferred."""

    def elements(self, array: bytes) -> list[bytes]:
        found: list[bytes] = []
        for tool in codec.elements(array, MAX_TOOLS):
            members = codec.members(tool)
            if not codec.is_null(declared := members.pop(_key(members, "functionDeclarations"), None)) and declared:
                found += codec.elements(declared, MAX_TOOLS - len(found))
            if not all(map(codec.is_null, members.values())):
                found.append(codec.join_members(members))
        return found

    def is_deferred(self, tool: Json) -> bool:
        return "name" not in tool

    def array(self, shown: list[bytes], deferred: list[bytes]) -> bytes:
        functions = [b'{"functionDeclarations":%b}' % codec.join_elements(shown)] if shown else []
        return codec.join_elements([*functions, *deferred])

    def read(self, tool: Json) -> Tool:
        schema = as_object(tool.get(self._schema_key(tool)))
        return Tool(as_text(tool.get("name")), as_text(tool.get("description")), schema)

    def write(self, tool: Tool) -> Json:
        return {"name": tool.name, "description": tool.description, "parametersJsonSchema": dict(tool.parameters)}

    def edit(self, source: Json, tool: Tool) -> Json:
        changes = {"description": tool.description, self._schema_key(source): dict(tool.parameters)}
        return source | {key: value for key, value in changes.items() if value or source.get(key)}

    def _schema_key(self, tool: Json) -> str:
        return "parameters" if tool.get("parameters") else _key(tool, "parametersJsonSchema")


_TOOLS = _Tools()


def _read_content(wire: Json, encoded: bytes) -> tuple[Piece, ...]:
    role, parts = _ROLES.get(as_text(wire.get("role")).lower()), _parts_of(wire)
    if role is None:
        raise Unreadable("a message has an unknown role")
    if any(map(_is_response, parts)):
        if role is not Role.USER or not isinstance(wire["parts"], list):
            raise Unreadable("a `functionResponse` is not in a list of a user's parts")
        return _GROUPING.split(wire, encoded, _read_response, _read_content)
    calls = [(part, _member(part, _CALL)) for part in parts if _is_call(part)]
    message = _PARTS.message_of(
        role,
        [part for part in parts if not _is_call(part) and _unsigned(part) not in ({}, {"text": ""})],
        calls=[
            Call(as_text(call.get("name")), codec.canonical_arguments(call.get("args")), as_text(call.get("id")))
            for _, call in calls
        ],
    )
    foreign = (merged(_PART_FIELDS.foreign_in(part), _CALL_FIELDS.foreign_in(call)) for part, call in calls)
    return (flagged(Piece(message, encoded), of_calls=foreign),)


def _read_response(part: Json, encoded: bytes) -> Piece:
    answer = _member(part, _RESPONSE)
    _, value = _unwrapped(answer.get("response"))
    text = value if isinstance(value, str) else codec.dumps(value).decode()
    message = _PARTS.message_of(
        Role.RESULT,
        [_PARTS.text_part(text), *_parts_of(answer)],
        call_id=as_text(answer.get("id")),
        failed=bool(as_object(answer.get("response")).get("error")),
    )
    message.fixed_media = bool(message.media) and '"$ref"' in text  # the server refuses a reference to nothing
    foreign = (*_PART_FIELDS.foreign_in(part), *_RESPONSE_FIELDS.foreign_in(answer))
    return flagged(Piece(message, encoded), of_result=foreign)


def _unwrapped(response: Any) -> tuple[list[str], Any]:
    """The keys that lead to what the tool gave, and that."""
    keys = []
    while isinstance(response, dict) and len(response) == 1 and (key := next(iter(response))) in _WRAPPERS:
        keys.append(key)
        response = response[key]
    return keys, response


def _with_text(response: Any, text: str) -> Any:
    keys = _unwrapped(response)[0] or ["error" if as_object(response).get("error") else "output"]
    wrapped: Any = text
    for key in reversed(keys):
        wrapped = {key: wrapped}
    return wrapped


def _read_system(content: Any) -> Piece:
    parts = [_PARTS.text_part(content)] if isinstance(content, str) else _parts_of(as_object(content))
    return Piece(_PARTS.message_of(Role.SYSTEM, parts), b"")


def _content(role: str, parts: list[Any]) -> bytes:
    return codec.dumps({"role": role, "parts": parts}) if parts else b""


@dataclass(slots=True, kw_only=True)
class GeminiRequest(WireRequest):
    messages_key: ClassVar[str] = "contents"

    def write_message(self, role: Role, text: str) -> bytes:
        return _content("model" if role is Role.ASSISTANT else "user", [_PARTS.text_part(text)])

    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        answer: Json = ({"id": call.id} if call.id else {}) | {"name": call.name, "response": {"output": text}}
        if media and not _NO_MEDIA_IN_RESPONSES.search(self.model):
            answer["parts"] = media
        return {_RESPONSE: answer}

    def write_sequel(self, media: list[Any]) -> bytes:
        return _content("user", media) if _NO_MEDIA_IN_RESPONSES.search(self.model) else b""

    def media_of(self, wire: Json) -> list[Any]:
        return list(map(_unsigned, _PARTS.media_in(_parts_of(_member(wire, _RESPONSE) or wire))))

    def edited(self, wire: Json, old: str, new: str, drop_media: bool) -> Json | None:
        if not (answer := _member(wire, _RESPONSE)):
            return wire | {"parts": _PARTS.with_text(_parts_of(wire), old, new, drop_media)}
        if new != old:
            answer["response"] = _with_text(answer.get("response"), new)
        if drop_media:
            answer.pop("parts", None)
        return wire

    def parts_in(self, turn: bytes) -> list[Any]:
        """An SDK that streams keeps each chunk of a turn as a message of its own."""
        found = [content.get("parts") or [] for content in codec.loads(b"[%b]" % turn)]
        return [part for parts in found for part in (parts if isinstance(parts, list) else [parts])]

    def is_call(self, part: Json) -> bool:
        return _is_call(part)

    def with_parts(self, hidden_turn: bytes, encoded: bytes | None, parts: list[Json]) -> bytes:
        first = next(filter(_is_call, parts), None)
        return _content("model", [_unsigned(p) if p is not first and _has_stand_in(p) else p for p in parts])

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        parts = self.parts_in(encoded)
        shown = [part for turn in hidden_turns for part in self.parts_in(turn) if not _is_call(part)]
        kept = without_shown(_PARTS, parts, shown)
        # If the last round said nothing, the text stays, to keep the turn between the user's.
        return encoded if kept == parts or not kept else _content("model", kept)

    def assemble(self, written: Sequence[Written]) -> bytes:
        # Where a cut makes two of the model's turns meet, the calls of the second would follow no user's turn.
        joined: list[Written] = []
        for by_model, group in groupby((each for each in written if each.encoded), lambda e: e.role is Role.ASSISTANT):
            run = list(group)
            if by_model and len(run) > 1:
                parts = [part for each in run for part in self.parts_in(each.encoded)]
                run = [Written(Role.ASSISTANT, _content("model", parts), None)]
            joined += run
        return codec.join_elements(_GROUPING.messages(self.pieces, joined))

    def write_tools(self, fields: Fields, offers: Sequence[Offer]) -> None:
        if self.tools.is_unchanged(offers):
            return
        if offers or self.tools.deferred:
            fields.encoded["tools"] = self.tools.render(offers)
        else:
            fields.remove("tools")
        calling, names = _calling(fields), {offer.tool.name for offer in offers}
        if calling and not (offers and self.conversation.chosen_tools <= names):
            allowed = sorted(self.conversation.chosen_tools & names)
            _set_calling(fields, calling | {_key(calling, "allowedFunctionNames"): allowed} if allowed else {})

    def forbid_calls(self, fields: Fields) -> None:
        _set_calling(fields, {"mode": "NONE"})

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        config = _top(fields, "generationConfig")
        key = _key(config, "maxOutputTokens")
        if overrides.reply_allowance and overrides.reply_allowance < (as_count(config.get(key)) or 0):
            fields.set(_key(fields.encoded, "generationConfig"), config | {key: overrides.reply_allowance})

    def new_reader(self, turn: Turn, rendered: bool) -> ReplyReader:
        return GeminiReader(turn, self.transport)


def _top(fields: Fields, key: str) -> Json:
    return as_object(fields.get(_key(fields.encoded, key)))


def _calling(fields: Fields) -> Json:
    return _member(_top(fields, "toolConfig"), "functionCallingConfig")


def _set_calling(fields: Fields, calling: Json) -> None:
    config = _top(fields, "toolConfig")
    config.pop(key := _key(config, "functionCallingConfig"), None)
    if config := config | ({key: calling} if calling else {}):
        fields.set(_key(fields.encoded, "toolConfig"), config)
    else:
        fields.remove(_key(fields.encoded, "toolConfig"))


class GeminiReader(ReplyReader):
    """Each event is a whole response, and a `finishReason` is the only end marker."""

    telling = re.compile(rb'"(?:finishReason|blockReason|usageMetadata|functionCall|error)"')

    def start_round(self) -> None:
        self._finished: set[Any] = set()
        self._open_call: Json | None = None  # a part whose arguments are still coming
        self._signs_calls = False

    def on_event(self, event: Json, frame: bytes) -> bytes:
        changed, turn = self._read(event), self.turn
        candidates = as_objects(event.get("candidates"))
        said = [each for each in candidates if as_object(each.get("content")).get("parts")]
        if turn.ended and turn.only_own_calls and not turn.failed:
            silent = {"content": {"role": "model", "parts": [{"text": ""}]}}
            turn.hold(self.write(event | {"candidates": [each | silent for each in candidates]}))
            return self.write({"candidates": [{"content": each["content"]} for each in said]}) if said else b""
        if not changed:
            return frame
        return self.write(event) if said or turn.ended or not turn.hid else b""

    def on_body(self, body: Json) -> None:
        self._read(body)
        candidates = as_objects(body.get("candidates"))
        self.turn.ended |= bool(candidates)
        if candidates and self.turn.is_spliced:
            candidates[0]["content"] = {"role": "model", "parts": list(self.turn.visible) or [{"text": ""}]}

    def hidden_turn(self) -> bytes:
        own = self.turn.own_parts
        if self._signs_calls:
            own[0] |= _signed(own[0])
        return _content("model", self.turn.layout())

    def _read(self, event: Json) -> bool:
        """Takes our calls out of the event and restates its counts. Says whether that changed it."""
        turn, changed = self.turn, False
        turn.failed |= bool(event.get("error"))
        for candidate in as_objects(event.get("candidates")):
            content = as_object(candidate.get("content"))
            parts = as_objects(content.get("parts"))
            shown = [visible for part in parts if (visible := self._read_part(part))]
            if turn.hid and shown != parts:
                content["parts"], changed = shown, True
            if candidate.get("finishReason"):
                self._finished.add(candidate.get("index", 0))
        is_blocked = bool(as_object(event.get("promptFeedback")).get("blockReason"))
        turn.ended |= is_blocked or len(self._finished) >= turn.choices
        if as_object(event.get("usageMetadata")):
            changed |= turn.read_usage(_USAGE, event)
        return changed

    def _read_part(self, part: Json) -> Json | None:
        """Gives the part as the client may have it."""
        turn = self.turn
        if not _is_call(part):
            if part != {"text": ""}:
                turn.add_part(part, part["text"] if _PARTS.is_text(part) else "")
            return part
        self._signs_calls |= _SIGNATURE in part
        fragment, whole = part[_CALL], self._open_call
        if whole is None:
            own = turn.is_own(fragment.get("name"))
            if turn.only_own_calls and self._signs_calls and not own:
                part = _signed(part)
            turn.number(own)
            whole = part | {_CALL: {k: v for k, v in fragment.items() if k not in ("partialArgs", "willContinue")}}
        call = whole[_CALL]
        for argument in as_objects(fragment.get("partialArgs")):
            _add_argument(call.setdefault("args", {}), argument)
        self._open_call = whole if fragment.get("willContinue") else None
        if not self._open_call:
            # Vertex refuses an id on a call that came without one.
            turn.add_call(whole, call.get("name"), call.get("args"), call, "id", needs_id=False)
        return None if turn.is_own(call.get("name")) else part


def _add_argument(arguments: Json, argument: Json) -> None:
    """Vertex can stream a call's arguments as values at JSON paths, and a string in several pieces."""
    steps = [int(at) if at else quoted or key for at, quoted, key in _PATH_STEP.findall(argument["jsonPath"])]
    holder: Any = arguments
    for step, following in zip(steps, [*steps[1:], None], strict=True):
        empty: Any = None if following is None else [] if isinstance(following, int) else {}
        if isinstance(holder, dict):
            holder.setdefault(step, empty)
        elif step == len(holder):
            holder.append(empty)
        if following is not None:
            holder = holder[step]
        elif "stringValue" in argument:
            holder[step] = as_text(holder[step]) + argument["stringValue"]
        elif "numberValue" in argument or "boolValue" in argument:
            holder[step] = argument.get("numberValue", argument.get("boolValue"))


def _recognises(body: Json) -> bool:
    return "contents" in body


def _side_call(ask: SideCall) -> Json:
    return {
        "systemInstruction": {"parts": [{"text": ask.instruction}]},
        "contents": [{"role": "user", "parts": [{"text": ask.text}]}],
        "generationConfig": {"maxOutputTokens": ask.max_tokens},
    }


def _read(body: bytes, fields: Fields) -> ChatRequest:
    contents = fields.pieces("contents", _read_content, as_turns)
    pieces = [*fields.system(_key(fields.encoded, "systemInstruction"), _read_system), *contents]
    tools = read_tools(_TOOLS, fields.encoded.get("tools"))
    config, calling = _top(fields, "generationConfig"), _calling(fields)
    allowed = calling.get(_key(calling, "allowedFunctionNames"))
    is_cached = bool(fields.get(_key(fields.encoded, "cachedContent")))
    return GeminiRequest(
        body=body,
        conversation=Conversation(
            [piece.message for piece in pieces],
            tools.toolset,
            frozenset(map(as_text, allowed if isinstance(allowed, list) else ())),
            must_call=as_text(calling.get("mode")).upper() == "ANY",
            choices=as_count(config.get(_key(config, "candidateCount"))) or 1,
        ),
        model=fields.model.removeprefix("models/"),
        stream=False,
        reply_allowance=as_count(config.get(_key(config, "maxOutputTokens"))) or None,
        bypass="server_history" if is_cached else "" if contents else "no_prompt",
        advice="send the whole prompt, without `cachedContent`" if is_cached else "",
        must_repeat=bool(fields.get(_key(fields.encoded, "continuationToken"))),
        fields=fields,
        pieces=pieces,
        tools=tools,
    )


def counted_request(fields: Fields) -> Fields:
    """`countTokens` takes a whole request under one key, or a request's fields at the top."""
    key = _key(fields.encoded, "generateContentRequest")
    return fields.within(key) if key in fields.encoded else fields


FORMAT = Format(
    _read,
    GeminiReader,
    _recognises,
    _side_call,
    prompt_keys=("systemInstruction", "system_instruction", "contents", "tools"),
    blob_keys=("data", _SIGNATURE, "thought_signature"),
)
