"""A message's content, which every wire gives as a string or as typed parts: reading it and editing it."""

from collections.abc import Iterator, Sequence
from typing import Any

from trimtab.conversation.model import Call, Message, Role, digest_of
from trimtab.dialects.base import Unreadable
from trimtab.dialects.breakpoints import Breakpoint, breakpoints_on, without_breakpoints
from trimtab.dialects.codec import Json, as_object, as_objects, as_text, canonical

_TEXT_TYPES = ("text", "input_text", "output_text")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_MEDIA_WORDS = ("image", "audio", "video", "file", "document", "screenshot")
# These stand for, or change, what came before them, so a history is wrong without them.
_INDISPENSABLE_TYPES = ("compaction", "tool_addition", "tool_removal", "mcp_tool_listing")
_MEDIA_GONE = "[media left out]"
_BLOB_CHARS = 256


def is_text(part: Json) -> bool:
    return part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


def is_thinking(part: Json) -> bool:
    return part.get("type") in _THINKING_TYPES


def is_media(part: Json) -> bool:
    return any(word in str(part.get("type", "")) for word in _MEDIA_WORDS)


def signature_of(part: Json) -> str:
    """Anthropic's signature on a thinking block, or on OpenRouter's copy of one. Empty for any other part."""
    if as_text(part.get("type")).startswith("reasoning."):
        origin = as_text(part.get("format"))
        if not (origin.startswith("anthropic") if origin else part.get("signature")):
            return ""
    elif not is_thinking(part):
        return ""
    return as_text(part.get("signature") or part.get("data"))


def parts_of(content: Any) -> list[Json]:
    if content is None:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        raise Unreadable("content is neither a string nor a list of parts")
    return content


def message_of(
    role: Role,
    content: Any,
    *,
    calls: Sequence[Call] = (),
    call_id: str = "",
    failed: bool = False,
    thought: str = "",
    thinking: Sequence[Json] = (),
) -> Message:
    """`thought` and `thinking` are the reasoning that a wire keeps beside the content, as text and as blocks."""
    texts, unaltered, others, media, indispensable = [], [thought], [], 0, False
    signatures = list(map(signature_of, thinking))
    for part in parts_of(content):
        if is_text(part):
            texts.append(part["text"])
        elif is_thinking(part):
            unaltered.append(readable(part.get("thinking")))
            signatures.append(signature_of(part))
        else:
            bare = without_breakpoints(part)
            others.append(canonical(bare))
            indispensable |= bare.pop("type", "") in _INDISPENSABLE_TYPES
            media += is_media(part)
            # The model reads a document's or an unknown part's words, so they must count against the window.
            if not is_media(part) or as_object(part.get("source")).get("type") in ("text", "content"):
                unaltered.append(readable(bare))
    return Message(
        role,
        "\n".join(texts),
        tuple(calls),
        call_id,
        failed,
        reasoning="\n".join(filter(None, unaltered)),
        media=media,
        opaque=digest_of(*others) if others else b"",
        signature=digest_of(*filter(None, signatures)) if any(signatures) else b"",
        indispensable=indispensable,
    )


def readable(value: Any) -> str:
    """The strings in a value, less the encoded or encrypted ones."""
    return "\n".join(text for text in _strings(value) if text and not _is_blob(text))


def with_text(content: Any, old: str, new: str, text_type: str, drop_media: bool = False) -> Any:
    """The content with its text changed from `old` to `new`. Cache breakpoints stay, and so do other parts."""
    if not isinstance(content, list):
        return new or (_MEDIA_GONE if drop_media else "")
    parts = content if new == old else _with_text(content, old, new, text_type)
    if not drop_media:
        return parts
    kept = [part for part in parts if not is_media(part)] or [{"type": text_type, "text": _MEDIA_GONE}]
    orphans = [each for part in parts if is_media(part) for each in breakpoints_on(part)]
    return (with_breakpoint(kept, orphans[-1], text_type) if orphans else None) or kept


def _with_text(parts: list[Json], old: str, new: str, text_type: str) -> list[Json]:
    texts = [part for part in parts if is_text(part)]
    if not texts:
        return [*parts, {"type": text_type, "text": new}]
    if new.startswith(old):
        # A part of its own would be tokenised differently once the client turns the parts back into a string.
        longer = texts[-1] | {"text": texts[-1]["text"] + new[len(old) :]}
        return [longer if part is texts[-1] else part for part in parts]
    breakpoints = {each.key: each.value for part in texts for each in breakpoints_on(part)}
    merged = texts[0] | breakpoints | {"text": new}
    return [merged if part is texts[0] else part for part in parts if part is texts[0] or not is_text(part)]


def with_breakpoint(content: Any, point: Breakpoint, text_type: str) -> list[Json] | None:
    """The content with the breakpoint on its last part that can take one, or None if there is no such part.

    One that is there already stays as it is.
    """
    parts = [{"type": text_type, "text": content}] if isinstance(content, str) else as_objects(content)
    for position in reversed(range(len(parts))):
        part = parts[position]
        if not is_thinking(part) and (not is_text(part) or part["text"].strip()):
            return [*parts[:position], part | {point.key: part.get(point.key) or point.value}, *parts[position + 1 :]]
    return None


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)


def _is_blob(text: str) -> bool:
    return len(text) > _BLOB_CHARS and text.isascii() and not any(sign in text for sign in ' \n"')
