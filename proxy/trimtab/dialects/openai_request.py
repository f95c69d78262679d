"""`/v1/chat/completions`: requests and errors."""

from dataclasses import dataclass

from trimtab.conversation.model import Call, Conversation, Role
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError, Reply, Unreadable
from trimtab.dialects.codec import Json, as_object, as_text
from trimtab.dialects.content import last_mark, message_of
from trimtab.dialects.errors import openai_error
from trimtab.dialects.openai_reply import OpenAIReply
from trimtab.dialects.pieces import Piece
from trimtab.dialects.request import Fields, JsonDialect, WireRequest, read_tool_choice
from trimtab.dialects.toollist import ToolShape, read_tools

TOOL_SHAPE = ToolShape(nested=True, schema_key="parameters", type_name="function")
_LEGACY_SHAPE = ToolShape(nested=False, schema_key="parameters")
_LIMIT_KEYS = ("max_completion_tokens", "max_tokens")
_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
_ROLES = {
    "system": Role.SYSTEM,
    "developer": Role.SYSTEM,
    "user": Role.USER,
    "assistant": Role.ASSISTANT,
    "tool": Role.RESULT,
    "function": Role.RESULT,
}


def read_chat_message(wire: Json, encoded: bytes) -> tuple[Piece, ...]:
    """Reads Ollama's messages too, which differ only by `images` and by arguments that are objects."""
    role = _role_named(as_text(wire.get("role")).lower())
    content = wire.get("content")
    if isinstance(images := wire.get("images"), list) and isinstance(content, str | None):
        content = [{"type": "text", "text": content or ""}, *({"type": "image", "data": image} for image in images)]
    message = message_of(
        role,
        content,
        calls=_calls_in(wire) if role is Role.ASSISTANT else (),
        call_id=as_text(wire.get("tool_call_id")),
        failed=wire.get("is_error") is True,
        thought=next(filter(None, (as_text(wire.get(key)) for key in _REASONING_KEYS)), ""),
    )
    return (Piece(message, encoded, last_mark(wire)),)


def _role_named(name: str) -> Role:
    if name in _ROLES:
        return _ROLES[name]
    # Ollama repeats the role in every chunk, and the `openai` SDK's stream helper joins them as it does text.
    if name and not name.replace("assistant", ""):
        return Role.ASSISTANT
    raise Unreadable("a message has an unknown role")


def _calls_in(wire: Json) -> list[Call]:
    calls = wire.get("tool_calls") or ([{"function": wire["function_call"]}] if wire.get("function_call") else [])
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise Unreadable("`tool_calls` is not a list of objects")
    return [_read_call(call) for call in calls]


def _read_call(call: Json) -> Call:
    if custom := as_object(call.get("custom")):
        return Call(as_text(custom.get("name")), codec.canonical(custom.get("input")), as_text(call.get("id")))
    function = as_object(call.get("function"))
    arguments = codec.canonical_arguments(function.get("arguments"))
    return Call(as_text(function.get("name")), arguments, as_text(call.get("id")))


@dataclass(slots=True, kw_only=True)
class OpenAIRequest(WireRequest):
    stream_options: Json

    def write_result(self, text: str, call: Call) -> Json:
        if self.tools.shape is _LEGACY_SHAPE:
            return {"role": "function", "name": call.name, "content": text}
        return {"role": "tool", "tool_call_id": call.id, "content": text}

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        for key in _LIMIT_KEYS:
            fields.lower(key, overrides.reply_allowance)
        if self._lacks_usage():
            fields.set("stream_options", self.stream_options | {"include_usage": True})

    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        return OpenAIReply(
            stream=self.stream,
            own_tools=own_tools,
            reported_prompt=reported_prompt,
            hide_usage=rendered and self._lacks_usage(),
        )

    def _lacks_usage(self) -> bool:
        return self.stream and self.stream_options.get("include_usage") is not True


class OpenAIDialect(JsonDialect):
    name = "openai"
    path = "/v1/chat/completions"

    def read(self, body: bytes, fields: Fields) -> ChatRequest:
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
            model=fields.text("model"),
            stream=fields.flag("stream", False),
            user=fields.text("user"),
            reply_allowance=next(filter(None, map(fields.limit, _LIMIT_KEYS)), None),
            bypass="no_prompt" if not pieces or fields.get("_debug_render_only") else "",
            fields=fields,
            pieces=pieces,
            tools=tools,
            tools_key=tools_key,
            choice_key=choice_key,
            stream_options=as_object(fields.get("stream_options")),
        )

    def error_body(self, error: ProxyError) -> bytes:
        return codec.dumps(openai_error(error, "messages"))
