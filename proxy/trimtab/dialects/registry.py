"""The dialects, by route and by the look of a request."""

from collections.abc import Mapping, Sequence
from typing import Any

from trimtab.dialects.base import Dialect
from trimtab.dialects.codec import as_object, as_objects
from trimtab.dialects.messages import MessagesDialect
from trimtab.dialects.ollama import GenerateDialect, OllamaDialect
from trimtab.dialects.openai import OpenAIDialect
from trimtab.dialects.responses import ResponsesDialect

_OPENAI, _OLLAMA, _GENERATE = OpenAIDialect(), OllamaDialect(), GenerateDialect()
_RESPONSES, _MESSAGES = ResponsesDialect(), MessagesDialect()

DIALECTS: Mapping[str, Dialect] = {
    dialect.path: dialect for dialect in (_OPENAI, _OLLAMA, _RESPONSES, _MESSAGES, _GENERATE)
}

_OLLAMA_KEYS = ("options", "keep_alive", "think", "format", "truncate", "shift")
_ANTHROPIC_KEYS = ("system", "stop_sequences")
_ANTHROPIC_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "image", "document")


def error_dialect(path: str) -> Dialect:
    """Whose error shape a client of this path expects. The path has no team prefix."""
    for route, dialect in DIALECTS.items():
        if path == route or path.startswith(route + "/"):
            return dialect
    return _OLLAMA if path.startswith("/api/") else _OPENAI


def detect(request: Mapping[str, Any]) -> Dialect:
    """A request that is valid in several dialects counts as OpenAI's."""
    if "messages" not in request:
        if isinstance(request.get("prompt"), str):
            return _GENERATE
        if any(key in request for key in ("input", "instructions", "previous_response_id")):
            return _RESPONSES
    messages = as_objects(request.get("messages"))
    if _is_anthropics(request, messages):
        return _MESSAGES
    if any(key in request for key in _OLLAMA_KEYS) or any(map(_is_ollamas, messages)):
        return _OLLAMA
    return _OPENAI


def _is_anthropics(request: Mapping[str, Any], messages: Sequence[Mapping[str, Any]]) -> bool:
    # Gateways let OpenAI-shaped requests carry some of Anthropic's blocks.
    if any(message.get("role") == "tool" or message.get("tool_calls") for message in messages):
        return False
    blocks = (block for message in messages for block in as_objects(message.get("content")))
    return (
        any(key in request for key in _ANTHROPIC_KEYS)
        or any("input_schema" in tool for tool in as_objects(request.get("tools")))
        or any(block.get("type") in _ANTHROPIC_BLOCKS for block in blocks)
    )


def _is_ollamas(message: Mapping[str, Any]) -> bool:
    functions = [as_object(call.get("function")) for call in as_objects(message.get("tool_calls"))]
    has_object_arguments = any(isinstance(function.get("arguments"), dict) for function in functions)
    return has_object_arguments or "images" in message or "tool_name" in message
