"""Finds the dialect of a path, or of a request by its look."""

from collections.abc import Mapping

from trimtab.dialects.base import Dialect
from trimtab.dialects.codec import Json
from trimtab.dialects.endpoints import BY_LOOK, CONVERSE, ENDPOINTS, GEMINI, OLLAMA, OPENAI

DIALECTS: Mapping[str, Dialect] = {endpoint.path: endpoint for endpoint in ENDPOINTS}
KEY_HEADERS = tuple(dict.fromkeys(name for endpoint in (*BY_LOOK, *ENDPOINTS) for name in endpoint.key_headers))
# No real route is longer, and the patterns are matched against whatever a client sends.
MAX_PATH_CHARS = 4096
_GOOGLE_VERSIONS = ("/v1beta", "/v1alpha", "/v1internal", "/upload/v1")


def dialect_for(path: str) -> Dialect | None:
    """None for a path that takes no prompt of ours. The path has no team prefix, query or final slash."""
    if len(path) > MAX_PATH_CHARS:
        return None
    return DIALECTS.get(path) or next((each for each in ENDPOINTS if each.pattern.fullmatch(path)), None)


def counting_dialects(path: str) -> list[Dialect]:
    """Those whose prompts this path counts. Bedrock has one such path for two formats."""
    endpoints = ENDPOINTS if len(path) <= MAX_PATH_CHARS else ()
    return [each for each in endpoints if each.counting and each.counting.pattern.fullmatch(path)]


def error_dialect(path: str) -> Dialect:
    """Whose error shape a client of this path expects. The path has no team prefix."""
    if path.startswith(("/model/", "/inference-profiles")):
        return CONVERSE
    nested = (dialect for route, dialect in DIALECTS.items() if path.startswith(route + "/"))
    usual = OLLAMA if path.startswith("/api/") else GEMINI if path.startswith(_GOOGLE_VERSIONS) else OPENAI
    return dialect_for(path.rstrip("/")) or [*counting_dialects(path.rstrip("/")), *nested, usual][0]


def detect(request: Json) -> Dialect:
    return next(endpoint for endpoint in BY_LOOK if endpoint.format.recognises(request))
