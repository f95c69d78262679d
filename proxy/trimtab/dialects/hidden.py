"""Puts turns back as the model wrote them, after the client saw them with our calls taken out.

A provider that signs thinking or calls checks a history against what it wrote, so both edits here must be exact.

A reply with only our calls is stored whole, and the client's next turn loses what it was shown of it. Of a *mixed*
reply, with the client's calls too, only a layout is stored: our calls, among placeholders for the client's parts.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from trimtab.dialects import codec
from trimtab.dialects.codec import Json
from trimtab.dialects.content import PartShape

CLIENT_CALL, CLIENT_PART = "call", "part"
# Gemini signs the first call of a turn, and refuses a turn whose first call is unsigned. It takes this in its place.
STAND_IN_SIGNATURE = "skip_thought_signature_validator"

Result = TypeVar("Result")
IsCall = Callable[[Json], bool]


def filled(layout: Sequence[Any], theirs: Sequence[Json], is_call: IsCall) -> list[Json]:
    """The client's parts with our calls among them."""
    if [CLIENT_CALL if is_call(part) else CLIENT_PART for part in theirs] == [x for x in layout if isinstance(x, str)]:
        rest = iter(theirs)
        return [next(rest) if isinstance(place, str) else place for place in layout]
    # The client dropped or joined some parts, so only the order of the calls can be kept.
    waiting = [place for place in layout if place != CLIENT_PART]
    parts = []
    for part in theirs:
        while is_call(part) and waiting and (place := waiting.pop(0)) != CLIENT_CALL:
            parts.append(place)
        parts.append(part)
    return parts + [place for place in waiting if place != CLIENT_CALL]


def in_call_order(layout: Sequence[Any], ours: list[Result], theirs: list[Result]) -> list[Result]:
    """The results of a mixed turn. Some servers pair them with the calls by position."""
    ours, theirs = list(ours), list(theirs)
    queues = [theirs if place == CLIENT_CALL else ours for place in layout if place != CLIENT_PART]
    return [queue.pop(0) for queue in queues if queue] + ours + theirs


def after(text: str, shown: str) -> str:
    """What follows `shown` at the start of `text`, or all of it. Some clients trim a turn's text."""
    start = next((start for start in (shown, shown.lstrip(), shown.strip()) if text.startswith(start)), "")
    return text[len(start) :]


def without_shown(shape: PartShape, parts: Sequence[Json], shown: Iterable[Json]) -> list[Json]:
    """The parts of the client's turn, less those that hidden turns wrote."""
    kept, key = list(parts), shape.text_key
    for part in shown:
        if not shape.is_text(part):
            same = (at for at, other in enumerate(kept) if shape.identity(other) == shape.identity(part))
            if (at := next(same, None)) is not None:
                del kept[at]
        elif (at := next((at for at, other in enumerate(kept) if shape.is_text(other)), None)) is not None:
            rest = after(kept[at][key], part[key])
            kept[at : at + 1] = [kept[at] | {key: rest}] if rest.strip() else []
    return kept


def turn_without_repeats(shape: PartShape, encoded: bytes, parts: list[Json], shown: Sequence[Json]) -> bytes:
    """For a turn whose `content` is these parts, and which must not be empty. Empty if nothing is left of it."""
    # If the last round said nothing, the text stays, to keep the turn between the user's.
    kept = without_shown(shape, parts, shown) or without_shown(
        shape, parts, (part for part in shown if not shape.is_text(part))
    )
    return encoded if kept == parts else codec.dumps(codec.loads(encoded) | {"content": kept}) if kept else b""


def turn_without_thinking(shape: PartShape, encoded: bytes, parts: list[Json]) -> bytes:
    kept = [part for part in parts if not shape.signature_of(part)]
    if len(kept) == len(parts):
        return encoded
    return (
        codec.dumps(codec.loads(encoded) | {"content": kept}) if any(part.get("text") != "" for part in kept) else b""
    )
