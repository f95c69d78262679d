"""The dialects, by route and by the look of a request."""

from collections.abc import Mapping

from trimtab.dialects.base import Dialect
from trimtab.dialects.codec import Json
from trimtab.dialects.messages import MessagesDialect
from trimtab.dialects.ollama import GenerateDialect, OllamaDialect
from trimtab.dialects.openai import OpenAIDialect
from trimtab.dialects.responses import ResponsesDialect

# `detect` takes the first that recognises a body, and OpenAI's recognises any.
_ALL: tuple[Dialect, ...] = (GenerateDialect(), MessagesDialect(), ResponsesDialect(), OllamaDialect(), OpenAIDialect())

DIALECTS: Mapping[str, Dialect] = {dialect.path: dialect for dialect in reversed(_ALL)}
KEY_HEADERS = tuple(dict.fromkeys(header for dialect in _ALL for header in dialect.key_headers))


def dialect_for(path: str) -> Dialect | None:
    """None for a path that takes no prompt of ours. The path has no team prefix, query or final slash."""
    return DIALECTS.get(path) or next((dialect for dialect in _ALL if dialect.matches(path)), None)


def error_dialect(path: str) -> Dialect:
    """Whose error shape a client of this path expects. The path has no team prefix."""
    nested = (dialect for route, dialect in DIALECTS.items() if path.startswith(route + "/"))
    usual = OllamaDialect.path if path.startswith("/api/") else OpenAIDialect.path
    return dialect_for(path.rstrip("/")) or next(nested, DIALECTS[usual])


def detect(request: Json) -> Dialect:
    return next(dialect for dialect in _ALL if dialect.recognises(request))
