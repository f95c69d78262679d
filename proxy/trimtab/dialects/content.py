"""A message's content, which every wire gives as a string or as typed parts: reading it, editing it, marking it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trimtab.conversation.model import Call, Message, Role, digest_of
from trimtab.dialects.base import Unreadable
from trimtab.dialects.codec import Json, as_object, as_objects, canonical

MARK_KEYS = ("cache_control", "prompt_cache_breakpoint")
_TEXT_TYPES = ("text", "input_text", "output_text")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_MEDIA_WORDS = ("image", "audio", "video", "file", "document", "screenshot")
_BLOB_CHARS = 256


class Mark(NamedTuple):
    """A client's cache mark."""

    key: str
    value: Any
    on_part: bool


def is_text(part: Json) -> bool:
    return part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def is_thinking(part: Json) -> bool:
    return part.get("type") in _THINKING_TYPES


def parts_of(content: Any) -> list[Json]:
    if content is None:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise Unreadable("content is neither a string nor a list of parts")
    return content


def message_of(
    role: Role, content: Any, *, calls: Sequence[Call] = (), call_id: str = "", failed: bool = False, thought: str = ""
) -> Message:
    texts, unaltered, others, media = [], [thought], [], 0
    for part in parts_of(content):
        if is_text(part):
            texts.append(part["text"])
        elif is_thinking(part):
            unaltered.append(readable(part.get("thinking")))
        else:
            bare = without_marks(part)
            others.append(canonical(bare))
            kind = str(bare.pop("type", ""))
            is_media = any(word in kind for word in _MEDIA_WORDS)
            media += is_media
            # The model reads a document's or an unknown part's words, so they must count against the window.
            if not is_media or as_object(part.get("source")).get("type") in ("text", "content"):
                unaltered.append(readable(bare))
    reasoning = "\n".join(filter(None, unaltered))
    opaque = digest_of(*others) if others else b""
    return Message(role, "\n".join(texts), tuple(calls), call_id, failed, reasoning, media, opaque)


def readable(value: Any) -> str:
    """The strings in a value, less the encoded or encrypted ones."""
    return "\n".join(text for text in _strings(value) if text and not _is_blob(text))


def with_text(content: Any, old: str, new: str, text_type: str) -> Any:
    """The content with its text changed from `old` to `new`. Other parts and cache marks stay."""
    if not isinstance(content, list):
        return new
    texts = [part for part in content if is_text(part)]
    if not texts:
        return [*content, {"type": text_type, "text": new}] if new else content
    if new.startswith(old):
        # A part of its own would be tokenised differently once the client turns the parts back into a string.
        longer = texts[-1] | {"text": texts[-1]["text"] + new[len(old) :]}
        return [longer if part is texts[-1] else part for part in content]
    marks = {mark.key: mark.value for part in texts for mark in marks_on(part)}
    merged = texts[0] | marks | {"text": new}
    return [merged if part is texts[0] else part for part in content if part is texts[0] or not is_text(part)]


def without_marks(holder: Json) -> Json:
    return {key: value for key, value in holder.items() if key not in MARK_KEYS}


def marks_on(holder: Json, on_part: bool = False) -> list[Mark]:
    return [Mark(key, holder[key], on_part) for key in MARK_KEYS if holder.get(key)]


def last_mark(message: Json) -> Mark | None:
    """Looks only where marks belong: a call's arguments may use the same key for something else."""
    parts = [part for key in ("content", "output") for part in as_objects(message.get(key))]
    marks = [mark for part in parts for mark in marks_on(part, on_part=True)]
    marks += [mark for holder in (*as_objects(message.get("tool_calls")), message) for mark in marks_on(holder)]
    return marks[-1] if marks else None


def marked(content: Any, mark: Mark, text_type: str) -> list[Json] | None:
    """The content with the mark on its last part that can take one, or None if there is no such part."""
    parts = [{"type": text_type, "text": content}] if isinstance(content, str) else as_objects(content)
    for position in reversed(range(len(parts))):
        part = parts[position]
        if not is_thinking(part) and part.get("text") != "":
            return [*parts[:position], part | {mark.key: mark.value}, *parts[position + 1 :]]
    return None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)


def _is_blob(text: str) -> bool:
    return len(text) > _BLOB_CHARS and text.isascii() and not any(sign in text for sign in ' \n"')
