"""Puts turns back as the model wrote them, after the client saw them with our calls taken out.

A provider that signs thinking or calls checks a history against what it wrote, so both edits here must be exact.

A reply with only our calls is stored whole, and the client's next turn loses what it was shown of it. Of a *mixed*
reply, with the client's calls too, only a layout is stored: our calls, among placeholders for the client's parts.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from trimtab.dialects.breakpoints import without_breakpoints
from trimtab.dialects.codec import Json, as_text
from trimtab.dialects.content import is_text, signature_of

CLIENT_CALL, CLIENT_PART = "call", "part"

Result = TypeVar("Result")
IsCall = Callable[[Json], bool]


def layout_of(parts: Iterable[Json], is_ours: IsCall, is_call: IsCall) -> list[Json | str]:
    return [part if is_ours(part) else CLIENT_CALL if is_call(part) else CLIENT_PART for part in parts]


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


def without_shown(parts: Sequence[Json], shown: Iterable[Json]) -> list[Json]:
    """The parts of the client's turn, less those that hidden turns wrote."""
    kept = list(parts)
    for part in shown:
        if not is_text(part):
            same = (at for at, other in enumerate(kept) if _identity(other) == _identity(part))
            if (at := next(same, None)) is not None:
                del kept[at]
        elif (at := next((at for at, other in enumerate(kept) if is_text(other)), None)) is not None:
            rest = after(kept[at]["text"], part["text"])
            kept[at : at + 1] = [kept[at] | {"text": rest}] if rest.strip() else []
    return kept


def _identity(part: Json) -> Any:
    name = signature_of(part) or as_text(part.get("id") or part.get("tool_use_id"))
    return (part.get("type"), name) if name else without_breakpoints(part)
