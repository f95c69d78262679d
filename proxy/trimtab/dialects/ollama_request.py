"""`/api/chat` and `/api/generate`: requests and errors."""

from dataclasses import dataclass
from typing import Any, ClassVar

from trimtab.conversation.model import Call, Conversation, Message, Prompt, Role
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError, Reply, Unreadable
from trimtab.dialects.codec import Json, as_count, as_object
from trimtab.dialects.content import message_of
from trimtab.dialects.errors import ollama_error
from trimtab.dialects.ollama_reply import OllamaReply
from trimtab.dialects.openai_request import TOOL_SHAPE, read_chat_message
from trimtab.dialects.request import Fields, JsonDialect, WireRequest
from trimtab.dialects.toollist import read_tools

_RUNNER_KEYS = ("options", "keep_alive", "think", "shift")
# `context` holds token ids. This text counts as one token for each repeat, so it can stand in for them.
_ONE_TOKEN = " the"


def _common_fields(fields: Fields, has_prompt: bool) -> dict[str, Any]:
    runner_fields = {key: value for key in _RUNNER_KEYS if (value := fields.get(key)) is not None}
    options = runner_fields.get("options", {})
    if not isinstance(options, dict):
        raise Unreadable("`options` is not an object")
    return {
        "model": fields.text("model"),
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
class OllamaRequest(WireRequest):
    no_calls: ClassVar[Any] = None

    def write_result(self, text: str, call: Call) -> Json:
        return {"role": "tool", "content": text, "tool_name": call.name, "tool_call_id": call.id}

    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        _finalise(fields, overrides)

    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        return OllamaReply(stream=self.stream, own_tools=own_tools, reported_prompt=reported_prompt)


class OllamaDialect(JsonDialect):
    name = "ollama"
    path = "/api/chat"
    sets_window = True

    def read(self, body: bytes, fields: Fields) -> ChatRequest:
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

    def error_body(self, error: ProxyError) -> bytes:
        return codec.dumps(ollama_error(error))


@dataclass(slots=True, kw_only=True)
class GenerateRequest(ChatRequest):
    fields: Fields

    def render(self, prompt: Prompt, overrides: Overrides) -> bytes:
        fields = Fields(dict(self.fields.encoded))
        _finalise(fields, overrides)
        return codec.join_members(fields.encoded)

    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        return OllamaReply(stream=self.stream, own_tools=frozenset(), reported_prompt=reported_prompt)


class GenerateDialect(OllamaDialect):
    name = "generate"
    path = "/api/generate"

    def read(self, body: bytes, fields: Fields) -> ChatRequest:
        system, prompt, suffix = (fields.get(key) or "" for key in ("system", "prompt", "suffix"))
        images, context = (fields.get(key) or [] for key in ("images", "context"))
        if not all(isinstance(text, str) for text in (system, prompt, suffix)):
            raise Unreadable("`system`, `prompt` or `suffix` is not a string")
        if not isinstance(images, list) or not isinstance(context, list):
            raise Unreadable("`images` or `context` is not a list")
        parts = [{"type": "text", "text": text} for text in (prompt, suffix) if text]
        messages = [Message(Role.SYSTEM, system)] if system else []
        messages += [Message(Role.ASSISTANT, _ONE_TOKEN * len(context))] if context else []
        messages.append(message_of(Role.USER, parts + [{"type": "image", "data": image} for image in images]))
        return GenerateRequest(
            body=body,
            conversation=Conversation(messages),
            editable=False,
            fields=fields,
            **_common_fields(fields, bool(prompt)),
        )
