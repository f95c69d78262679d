"""Recognises an upstream's own complaint that the prompt does not fit, also where it comes inside a 200."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from trimtab.dialects import codec
from trimtab.dialects.codec import Json, as_count, as_object, as_objects, as_text
from trimtab.dialects.framing import Framer, SSEFramer

_MAX_BODY_BYTES = 64 << 10
# The opening events of a Responses stream each repeat the instructions and the tools.
_MAX_OPENING_BYTES = 2 << 20
# Some servers report it as their own fault, or inside a 200. A 429 about tokens is a rate limit.
_STATUSES = (200, 400, 413, 422, 500)
_SIGNS = re.compile(
    "|".join(
        [
            r"context[_ ](?:length|window|size)[_ ](?:(?:has been|was|is) )?exceed|exceed_context_size_error",
            r"max(?:imum)?[_ ](?:context|prompt)[_ ]length|model_max_prompt_tokens_exceeded",
            r"(?:prompt|input) (?:is )?too long|input tokens exceed the configured limit",
            r"(?:exceed(?:s|ed)?|longer than|greater than) (?:the |this )?(?:model'?s? )?(?:available |max(?:imum)? )?"
            r"(?:allowed )?(?:context (?:length|size|window|limit)|model length|input length)",
            r"(?:input|prompt) token count\b[^.]{0,60}?(?:exceeds|only supports)",  # Gemini, Copilot
            r"trying to keep the first \d+ tokens|n_keep\W+\d+\W*>= ?n_ctx",  # LM Studio
            r"\d tokens\) exceeds the maximum allowed length",  # SGLang
            r"reduce the length of the messages",  # Groq, Cerebras
            r"`inputs` tokens \+ `max_new_tokens` must be|`inputs` must have less than",  # Together, TGI
            r"exceeded model token limit|range of input length should be",  # Moonshot, Alibaba
            r"prompt exceeds max length|exceed max message tokens",  # Z.ai, Volcengine
            r"number of tokens in the prompt cannot exceed|too large for \S{1,80} model\. max size",  # Cohere, GitHub
        ]
    ),
    re.IGNORECASE,
)
_NUMBER = r"(\d{1,3}(?:,\d{3}){1,2}|\d{1,9})\b"
_WINDOWS = re.compile(
    r"(?:(?:context|prompt|model|input|allowed) (?:length|size|window|limit)(?: is| of(?: only)?)?(?= \(?\d)"
    r"(?<!input length)(?<!prompt length)|maximum (?:prompt|allowed input) length (?:is|of)|(?:configured|the) limit of"
    r"|tokens >|\+ \d{1,9} >|tokens allowed|supports up to|n_ctx:?|for model with|while limit is|must be <="
    rf"|must have less than|model token limit:|should be \[1,|prompt cannot exceed|max size:) \(?{_NUMBER}",
    re.IGNORECASE,
)
# vLLM's "at least N input tokens" is its limit plus one, not a count, and matches none of these.
_PROMPTS = re.compile(
    r"(?:resulted in|request \(|(?:request|prompt) (?:has|contains)|prompt is too long:|context limit:|input \("
    r"|input length \(?|token count (?:\(|is|of)|current length is|given:)"
    rf" ?{_NUMBER}(?! characters)|\({_NUMBER} (?:in (?:the|your) (?:messages|prompt)|of text input, \d+ in the output)"
    rf"|{_NUMBER} tokens from the input",
    re.IGNORECASE,
)
# A quotation that is still open at the end of the text. An apostrophe within a word neither opens nor closes one.
_OPEN_QUOTE = re.compile(r"""(?<!\w)['"`](?=\w)(?:[^'"`]|(?<=\w)'(?=\w))*\Z""")
_QUOTE_REACH = 400
_PREAMBLES = ("response.created", "response.queued", "response.in_progress", "ping", "keepalive")


class Overflow(NamedTuple):
    window: int | None
    prompt_tokens: int | None


def read_overflow(status: int, body: bytes, sent: bytes = b"") -> Overflow | None:
    """`sent` is the request's body. Words that the error only quotes from it are no overflow."""
    if status not in _STATUSES or len(body) > _MAX_BODY_BYTES:
        return None
    error = _innermost(body.decode("utf-8", "replace"))
    message = as_text(error.get("message") or error.get("Message") or error.get("detail"))
    named = any(_SIGNS.search(as_text(error.get(key))) for key in ("code", "type"))
    if sent and not named and _SIGNS.search(message):
        message = _without_echoes(message, list(_strings_in(codec.object_in(sent))))
    if not named and not _SIGNS.search(message):
        return None
    return Overflow(
        as_count(error.get("n_ctx")) or _number(_WINDOWS, message),
        as_count(error.get("n_prompt_tokens")) or _number(_PROMPTS, message),
    )


def _innermost(text: str) -> Json:
    """The server's own error, which Gemini wraps in an array, and Ollama and OpenRouter in a string."""
    error = _as_error(text)
    while inner := error.get("error") or as_object(error.get("metadata")).get("raw"):
        error = as_object(inner) or _as_error(as_text(inner))
    return error


def _as_error(text: str) -> Json:
    try:
        value = codec.loads(text.encode("utf-8", "replace"))
    except ValueError:
        value = None
    return as_object(value) or next(iter(as_objects(value)), {"message": text})


def _without_echoes(message: str, values: list[str]) -> str:
    """The message less the request's values. One that opens it is not an echo: people paste errors into prompts."""
    for value in values:
        if len(value) < len(message) and message.find(value) > 0 and _SIGNS.search(value):
            message = message.replace(value, "")
    # Servers shorten a long value, so a sign in quotes need only be a part of one.
    for sign in _SIGNS.finditer(message):
        before = message[max(sign.start() - _QUOTE_REACH, 0) : sign.start() + 1]
        if _OPEN_QUOTE.search(before) and any(sign[0] in value for value in values):
            return message[: sign.start()]
    return message


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _strings_in(child)


def _number(pattern: re.Pattern[str], message: str) -> int | None:
    match = pattern.search(message)
    return (int(match[match.lastindex or 0].replace(",", "")) or None) if match else None


class Opening:
    """Tells whether the body of a 200, streamed or not and in any dialect, opens with an error before any content.

    `feed` and `end` give the error's body, which `read_overflow` reads, or `b""` if the reply is fine. `feed` gives
    None while it is too early to say. That lasts through comments and keep-alives, so bound the wait in time.
    """

    def __init__(self, framing: type[Framer] = SSEFramer) -> None:
        self._seen = bytearray()
        self._framed = 0
        self._framing = framing
        self._framer: Framer | None = None

    def feed(self, chunk: bytes) -> bytes | None:
        self._seen += chunk
        start = bytes((self._seen.lstrip() if self._seen[:1].isspace() else self._seen)[:1])
        verdict = None
        framing = self._framing.for_stream(start)
        if start == b"{" or (start == b"[" and framing is self._framing):
            verdict = self._of_json(chunk)
        elif start:
            self._framer = self._framer or framing()
            frames = self._framer.feed(bytes(self._seen[self._framed :]))
            self._framed = len(self._seen)
            verdict = next(
                (found for found in (_of_frame(frame, framing) for frame in frames) if found is not None), None
            )
        return b"" if verdict is None and len(self._seen) > _MAX_OPENING_BYTES else verdict

    def end(self) -> bytes:
        """The body has ended with no verdict."""
        return (_of_frame(self._framer.flush(), type(self._framer)) if self._framer else None) or b""

    def _of_json(self, chunk: bytes) -> bytes | None:
        """A whole body, or the first line of Ollama's stream."""
        if b"\n" not in chunk and not chunk.rstrip().endswith((b"}", b"]")):
            return None
        whole = bytes(self._seen).strip()
        for candidate in dict.fromkeys((whole.partition(b"\n")[0], whole)):
            try:
                value = codec.loads(candidate)
            except ValueError:
                continue
            return _error_in(as_object(value) or next(iter(as_objects(value)), {}))
        return None


def _of_frame(frame: bytes, framing: type[Framer]) -> bytes | None:
    if frame.startswith(b"error:"):  # llama-server's own field
        return frame.removeprefix(b"error:").strip()
    payload = framing.payload(frame)
    if not payload:
        return None
    event = codec.object_in(payload) or {}
    if error := _error_in(event):
        return error
    if frame.startswith((b"event: error", b"event:error")):
        return payload
    return None if _is_preamble(event) else b""


def _error_in(event: Json) -> bytes:
    if error := event.get("error") or as_object(event.get("response")).get("error"):
        return codec.dumps({"type": "error", "error": error} if event.get("type") == "error" else {"error": error})
    return codec.dumps({"error": event}) if "error" in (event.get("type"), event.get("object")) else b""


def _is_preamble(event: Json) -> bool:
    """Whether the event only announces a reply, as a chat chunk with a role and no text does."""
    if "choices" not in event:
        return event.get("type") in _PREAMBLES
    return not any(
        choice.get("finish_reason")
        or any(said for key, said in as_object(choice.get("delta")).items() if key != "role")
        for choice in as_objects(event["choices"])
    )
