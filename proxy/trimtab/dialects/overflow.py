"""Recognises an upstream's own complaint that the prompt does not fit."""

import re
from typing import NamedTuple

from trimtab.dialects import codec
from trimtab.dialects.codec import as_count, as_object, as_text

_MAX_BODY_BYTES = 64 << 10
# Some servers report it as their own fault. A 429 about tokens is a rate limit.
_STATUSES = (400, 413, 422, 500)
_SIGNS = re.compile(
    r"context_length_exceeded|exceed_context_size_error|maximum context length|prompt is too long"
    r"|exceeds? (?:the )?(?:available |model's )?context (?:length|size|window|limit)"
    r"|longer than the (?:context length|maximum model length)|input tokens exceed the configured limit",
    re.IGNORECASE,
)
_NUMBER = r"(\d{1,9})\b"
_WINDOWS = re.compile(
    rf"(?:maximum context length(?: is| of)?|context size|configured limit of|maximum model length of|tokens >"
    rf"|\+ \d{{1,9}} >) \(?{_NUMBER}"
)
# vLLM's "at least N input tokens" is its limit plus one, not a count, and matches none of these.
_PROMPTS = re.compile(
    rf"(?:resulted in|request \(|request has|prompt contains|prompt is too long:|context limit:|input length \()"
    rf" ?{_NUMBER}(?! characters)|\({_NUMBER} in (?:the|your) (?:messages|prompt)"
)


class Overflow(NamedTuple):
    window: int | None
    prompt_tokens: int | None


def read_overflow(status: int, body: bytes) -> Overflow | None:
    if status not in _STATUSES or len(body) > _MAX_BODY_BYTES:
        return None
    error = codec.object_in(body) or {"message": body.decode("utf-8", "replace")}
    # Newer Ollama wraps llama-server's whole body in a string.
    while inner := error.get("error"):
        text = as_text(inner)
        error = as_object(inner) or codec.object_in(text.encode("utf-8", "replace")) or {"message": text}
    message = as_text(error.get("message"))
    if not any(_SIGNS.search(as_text(error.get(key))) for key in ("message", "code", "type")):
        return None
    return Overflow(
        as_count(error.get("n_ctx")) or _number(_WINDOWS, message),
        as_count(error.get("n_prompt_tokens")) or _number(_PROMPTS, message),
    )


def _number(pattern: re.Pattern[str], message: str) -> int | None:
    match = pattern.search(message)
    return (int(match[match.lastindex or 0]) or None) if match else None
