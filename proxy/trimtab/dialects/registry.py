"""The dialects, by route and by the look of a request."""

from collections.abc import Mapping
from typing import Any

from trimtab.dialects.base import Dialect
from trimtab.dialects.codec import as_object, as_objects
from trimtab.dialects.ollama_request import GenerateDialect, OllamaDialect
from trimtab.dialects.openai_request import OpenAIDialect

_OPENAI, _OLLAMA, _GENERATE = OpenAIDialect(), OllamaDialect(), GenerateDialect()

DIALECTS: Mapping[str, Dialect] = {dialect.path: dialect for dialect in (_OPENAI, _OLLAMA, _GENERATE)}

_OLLAMA_KEYS = ("options", "keep_alive", "think", "format", "truncate", "shift")


def error_dialect(path: str) -> Dialect:
    """Whose error shape a client of this path expects. The path has no team prefix."""
    for route, dialect in DIALECTS.items():
        if path == route or path.startswith(route + "/"):
            return dialect
    return _OLLAMA if path.startswith("/api/") else _OPENAI


def detect(request: Mapping[str, Any]) -> Dialect:
    """A request that is valid in several dialects counts as OpenAI's."""
    if "messages" not in request and "prompt" in request:
        return _GENERATE
    messages = as_objects(request.get("messages"))
    if any(key in request for key in _OLLAMA_KEYS) or any(map(_is_ollamas, messages)):
        return _OLLAMA
    return _OPENAI


def _is_ollamas(message: Mapping[str, Any]) -> bool:
    functions = [as_object(call.get("function")) for call in as_objects(message.get("tool_calls"))]
    has_object_arguments = any(isinstance(function.get("arguments"), dict) for function in functions)
    return has_object_arguments or "images" in message or "tool_name" in message
