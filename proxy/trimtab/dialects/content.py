"""Reads and edits a message's content, which every format gives as a list of parts."""

from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from trimtab.conversation.model import Call, Image, Message, Role, digest_of
from trimtab.dialects.breakpoints import Breakpoint, breakpoints_on, without_breakpoints
from trimtab.dialects.codec import Json, canonical

MEDIA_GONE = "[media left out]"
_GAP = "[…]"
_BLOB_CHARS = 256


class OtherPart(NamedTuple):
    """What is known of a part that is neither text nor thinking."""

    meaning: Json  # the part, less what clients change when they send it back
    words: str = ""  # what the model reads of it
    image: Image | None = None
    indispensable: bool = False
    supersedes: bool = False
    tool_names: tuple[str, ...] = ()


class PartShape(ABC):
    """How a format spells the parts of a message."""

    text_key = "text"

    @abstractmethod
    def is_text(self, part: Json) -> bool: ...

    @abstractmethod
    def is_media(self, part: Json) -> bool: ...

    @abstractmethod
    def thought_in(self, part: Json) -> str | None:
        """None unless the part is thinking."""

    @abstractmethod
    def read_other(self, part: Json) -> OtherPart: ...

    def text_part(self, text: str) -> Json:
        return {self.text_key: text}

    def signature_of(self, part: Json) -> str:
        """Of thinking that binds the prompt before it. Empty for any other part."""
        return ""

    def identity(self, part: Json) -> Any:
        """What tells the client's copy of a part from its other parts."""
        return self.signature_of(part) or self.read_other(part).meaning

    def message_of(
        self,
        role: Role,
        parts: Sequence[Json],
        *,
        calls: Sequence[Call] = (),
        call_id: str = "",
        failed: bool = False,
        thought: str = "",
        thinking: Sequence[Json] = (),
    ) -> Message:
        """`thought` and `thinking` are the reasoning that a format keeps beside the content, as text and as parts."""
        texts, unaltered, others, media = [], [thought], list[OtherPart](), 0
        signatures = list(map(self.signature_of, thinking))
        for part in parts:
            if self.is_text(part):
                texts.append(part[self.text_key])
            elif (words := self.thought_in(part)) is not None:
                unaltered.append(words)
                signatures.append(self.signature_of(part))
            else:
                others.append(self.read_other(part))
                unaltered.append(others[-1].words)
                media += self.is_media(part)
        message = Message(
            role,
            "\n".join(texts),
            tuple(calls),
            call_id,
            failed,
            reasoning="\n".join(filter(None, unaltered)),
            signature=digest_of(*filter(None, signatures)) if any(signatures) else b"",
        )
        if others:
            message.media = media
            message.opaque = digest_of(*(canonical(other.meaning) for other in others))
            message.indispensable = any(other.indispensable for other in others)
            message.supersedes = any(other.supersedes for other in others)
            message.images = tuple(other.image for other in others if other.image)
            message.interleaved = self._is_interleaved(parts)
            message.tool_names = tuple(name for other in others for name in other.tool_names)
        return message

    def media_in(self, parts: Sequence[Json]) -> list[Json]:
        return [without_breakpoints(part) for part in parts if self.is_media(part)]

    def with_text(self, parts: list[Json], old: str, new: str, drop_media: bool = False) -> list[Json]:
        """The parts with their text changed from `old` to `new`. Cache breakpoints stay, and so do other parts."""
        parts = parts if new == old else self._with_text(parts, old, new, drop_media)
        if not drop_media:
            return parts
        kept = [part for part in parts if not self.is_media(part)] or [self.text_part(MEDIA_GONE)]
        orphans = [each for part in parts if self.is_media(part) for each in breakpoints_on(part)]
        return (self.with_breakpoint(kept, orphans[-1]) if orphans else None) or kept

    def with_breakpoint(self, parts: list[Json], point: Breakpoint) -> list[Json] | None:
        """The parts with the breakpoint on the last that can take one, or None if there is no such part.

        One that is there already stays as it is.
        """
        for position in reversed(range(len(parts))):
            part = parts[position]
            if self.thought_in(part) is None and (not self.is_text(part) or part[self.text_key].strip()):
                marked = part | {point.key: part.get(point.key) or point.value}
                return [*parts[:position], marked, *parts[position + 1 :]]
        return None

    def _is_interleaved(self, parts: Sequence[Json]) -> bool:
        places = [place for place, part in enumerate(parts) if self.is_text(part)]
        return bool(places) and any(map(self.is_media, parts[places[0] : places[-1]]))

    def _with_text(self, parts: list[Json], old: str, new: str, drop_media: bool) -> list[Json]:
        texts, key = list(filter(self.is_text, parts)), self.text_key
        if not texts:
            # Anthropic refuses text beside references to tools.
            return parts if any(self.read_other(part).tool_names for part in parts) else [*parts, self.text_part(new)]
        if new.startswith(old):
            # A part of its own would be tokenised differently once the client turns the parts back into a string.
            longer = texts[-1] | {key: texts[-1][key] + new[len(old) :]}
            return [longer if part is texts[-1] else part for part in parts]
        if not drop_media and self._is_interleaved(parts):
            shares = iter(_shared_out(new, [part[key] for part in texts]))
            return [part | {key: next(shares)} if self.is_text(part) else part for part in parts]
        breakpoints = {each.key: each.value for part in texts for each in breakpoints_on(part)}
        merged = texts[0] | breakpoints | {key: new}
        return [merged if part is texts[0] else part for part in parts if part is texts[0] or not self.is_text(part)]


def readable(value: Any) -> str:
    """The strings in a value, less the encoded or encrypted ones."""
    return "\n".join(text for text in _strings(value) if text and not _is_blob(text))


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


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _strings(child)


def _is_blob(text: str) -> bool:
    return len(text) > _BLOB_CHARS and text.isascii() and not any(sign in text for sign in ' \n"')
