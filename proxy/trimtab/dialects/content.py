"""A message's content, which every wire gives as a string or as typed parts: reading it and editing it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

from trimtab.conversation.model import Call, Message, Role, digest_of
from trimtab.dialects.base import Unreadable
from trimtab.dialects.breakpoints import Breakpoint, breakpoints_on, without_breakpoints
from trimtab.dialects.codec import Json, as_object, as_objects, as_text, canonical
from trimtab.dialects.foreign import KnownFields, merged
from trimtab.dialects.images import image_in

_TEXT_TYPES = ("text", "input_text", "output_text")
_THINKING_TYPES = ("thinking", "redacted_thinking")
_MEDIA_WORDS = ("image", "audio", "video", "file", "document", "screenshot")
# These stand for, or change, what came before them, so a history is wrong without them.
_INDISPENSABLE_TYPES = ("compaction", "tool_addition", "tool_removal", "mcp_tool_listing")
_TEXT_FIELDS = KnownFields(("type", "text", "citations", "logprobs"))
_MEDIA_GONE = "[media left out]"
_GAP = "[…]"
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
    parts, supersedes = parts_of(content), False
    for part in parts:
        if is_text(part):
            texts.append(part["text"])
        elif is_thinking(part):
            unaltered.append(readable(part.get("thinking")))
            signatures.append(signature_of(part))
        else:
            bare = without_breakpoints(part)
            others.append(canonical(bare))
            indispensable |= bare.pop("type", "") in _INDISPENSABLE_TYPES
            supersedes |= part.get("type") == "compaction" and bool(part.get("content"))  # null: it failed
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
        supersedes=supersedes,
        images=tuple(filter(None, map(image_in, filter(is_media, parts)))) if media else (),
        interleaved=bool(media) and _is_interleaved(parts),
        tool_names=tuple(_tools_named(parts)) if others else (),
    )


def foreign_in_text(content: Any) -> tuple[str, ...]:
    """The unknown fields on a result's text parts, which an edit would join into one."""
    return merged(*(_TEXT_FIELDS.foreign_in(part) for part in as_objects(content) if is_text(part)))


def media_in(content: Any) -> list[Json]:
    return [without_breakpoints(part) for part in as_objects(content) if is_media(part)]


def _is_interleaved(parts: Sequence[Json]) -> bool:
    places = [place for place, part in enumerate(parts) if is_text(part)]
    return bool(places) and any(map(is_media, parts[places[0] : places[-1]]))


def _tools_named(parts: Sequence[Json]) -> Iterator[str]:
    for part in parts:
        if part.get("type") == "tool_reference":
            yield as_text(part.get("tool_name") or part.get("name"))
        yield from _tools_named([as_object(part["tool"])] if "tool" in part else as_objects(part.get("tool_changes")))
        yield from _tools_named(as_objects(as_object(part.get("content")).get("tool_references")))


def readable(value: Any) -> str:
    """The strings in a value, less the encoded or encrypted ones."""
    return "\n".join(text for text in _strings(value) if text and not _is_blob(text))


def with_text(content: Any, old: str, new: str, text_type: str, drop_media: bool = False) -> Any:
    """The content with its text changed from `old` to `new`. Cache breakpoints stay, and so do other parts."""
    if not isinstance(content, list):
        return new or (_MEDIA_GONE if drop_media else "")
    parts = content if new == old else _with_text(content, old, new, text_type, drop_media)
    if not drop_media:
        return parts
    kept = [part for part in parts if not is_media(part)] or [{"type": text_type, "text": _MEDIA_GONE}]
    orphans = [each for part in parts if is_media(part) for each in breakpoints_on(part)]
    return (with_breakpoint(kept, orphans[-1], text_type) if orphans else None) or kept


def _with_text(parts: list[Json], old: str, new: str, text_type: str, drop_media: bool) -> list[Json]:
    texts = [part for part in parts if is_text(part)]
    if not texts:
        # Anthropic refuses text beside references to tools.
        return parts if any(_tools_named(parts)) else [*parts, {"type": text_type, "text": new}]
    if new.startswith(old):
        # A part of its own would be tokenised differently once the client turns the parts back into a string.
        longer = texts[-1] | {"text": texts[-1]["text"] + new[len(old) :]}
        return [longer if part is texts[-1] else part for part in parts]
    if not drop_media and _is_interleaved(parts):
        shares = iter(_shared_out(new, [part["text"] for part in texts]))
        return [part | {"text": next(shares)} if is_text(part) else part for part in parts]
    breakpoints = {each.key: each.value for part in texts for each in breakpoints_on(part)}
    merged = texts[0] | breakpoints | {"text": new}
    return [merged if part is texts[0] else part for part in parts if part is texts[0] or not is_text(part)]


def _shared_out(excerpt: str, texts: Sequence[str]) -> list[str]:
    """Gives each line of an excerpt back to the text that it came from, so that a caption stays with its picture.

    A line of ours stays with the line before it. A text of which nothing is left shows a gap.
    """
    places: dict[str, list[tuple[int, int]]] = {}
    for owner, text in enumerate(texts):
        for number, line in enumerate(text.split("\n")):
            if line.strip():
                places.setdefault(line, []).append((owner, number))
    shares: list[list[str]] = [[] for _ in texts]
    owner, number = 0, -1
    for line in excerpt.split("\n"):
        found = places.get(line, [])
        if (at := bisect_left(found, (owner, number + 1))) < len(found):
            owner, number = found[at]
        shares[owner].append(line)
    return [text if (text := "\n".join(lines)).strip() else _GAP for lines in shares]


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
