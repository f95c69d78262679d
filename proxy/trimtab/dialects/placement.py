"""Where cache breakpoints go in a prompt that we write: the client's are kept or moved, and ours are added."""

import itertools
from collections.abc import Callable, Sequence
from itertools import takewhile
from operator import attrgetter
from typing import Any, Protocol

from trimtab.conversation.model import OPENING, TOOLS, Prompt, Role
from trimtab.conversation.stems import stems_of
from trimtab.dialects import codec
from trimtab.dialects.breakpoints import (
    ANTHROPIC_KEY,
    KEYS,
    MAX_BREAKPOINTS,
    OPENAI_KEY,
    Breakpoint,
    breakpoints_in,
    for_an_hour,
    message_without_breakpoints,
    own_breakpoint,
    seconds_of,
    with_controls,
)
from trimtab.dialects.codec import Json, as_object, as_objects
from trimtab.dialects.fields import Fields
from trimtab.dialects.pieces import Piece
from trimtab.dialects.toollist import ToolList
from trimtab.dialects.written import Written, cached_writing
from trimtab.providers.makers import FIVE_MINUTES, HOUR
from trimtab.providers.models import Caching


class Markable(Protocol):
    """What placing needs from a request, in any format."""

    pieces: list[Piece]
    tools: ToolList
    caching: Caching

    def with_breakpoint(self, wire: Json, point: Breakpoint) -> Json | None: ...

    def break_after_opening(self, fields: Fields, point: Breakpoint) -> bool: ...


def top_breakpoints(fields: Fields) -> list[Breakpoint]:
    """A `cache_control` at the top of the body stands for one on the last block."""
    value = fields.get(ANTHROPIC_KEY)
    return [Breakpoint(ANTHROPIC_KEY, value, on_part=False)] if value else []


def caching_of(request: Markable, fields: Fields, keys: tuple[str, ...]) -> Caching:
    """`keys`: the kinds of breakpoint that the request's format can carry."""
    theirs = [point for _, point in request.tools.breakpoints]
    theirs += [point for piece in request.pieces for point in piece.breakpoints] + top_breakpoints(fields)
    claudes, openais = ([point for point in theirs if point.key == key] for key in KEYS)
    options = as_object(fields.get("prompt_cache_options"))
    is_explicit = options.get("mode") == "explicit"
    # Unless the mode is explicit, the entry at the request's end is OpenAI's own, and lives as the options say.
    last_entry = options | as_object(openais[-1].value) if is_explicit and openais else options
    opening = takewhile(lambda piece: piece.message.role is Role.SYSTEM, request.pieces)
    last_turn = max(stems_of([piece.message for piece in request.pieces]).own - 1, 0)
    at_end = [point for piece in request.pieces[last_turn:] if piece.encoded for point in piece.breakpoints]
    marked = [0] * bool(request.tools.breakpoints)
    marked += [end for end, piece in enumerate(request.pieces[: last_turn or 1], 1) if piece.breakpoints]
    return Caching(
        keys,
        has_breakpoints=is_explicit or bool(openais),
        breakpoint_seconds=(seconds_of(claudes[-1].value) or FIVE_MINUTES) if claudes else 0,
        marks_end=any(point.key == ANTHROPIC_KEY for point in (*at_end, *top_breakpoints(fields))),
        marked_messages=max(marked, default=None),
        retention_seconds=seconds_of(last_entry),
        can_mark_opening=any(piece.encoded for piece in opening),
    )


def _put_breakpoint(request: Markable, target: Written, point: Breakpoint) -> bool:
    """Says whether the entry now ends in a breakpoint."""

    def write() -> bytes:
        wire = codec.object_in(target.encoded)
        changed = request.with_breakpoint(wire, point) if wire else None
        if not wire or not changed:
            return b""
        # One on the message itself, or on its calls, already lies at its end.
        before = breakpoints_in(wire)
        is_new = len(breakpoints_in(changed)) > len(before) and all(each.on_part for each in before)
        return codec.dumps(changed) if is_new else target.encoded

    key = (type(request), target.encoded, point.key, codec.dumps(point.value), point.on_part)
    encoded = cached_writing(key, write)
    if encoded and encoded != target.encoded:
        target.encoded, target.breakpoints = encoded, (*target.breakpoints, point)
    return bool(encoded)


def move_breakpoints(request: Markable, written: list[Written]) -> None:
    """A dropped message's breakpoint goes to the last entry before the gap, so it closes the same prefix."""
    if not any(map(attrgetter("breakpoints"), request.pieces)):
        return
    gaps: dict[int, Breakpoint] = {}
    expected = 0
    for position, source in enumerate([*(each.source for each in written), len(request.pieces)]):
        if source is not None:
            if source > expected and (
                lost := [p for gone in request.pieces[expected:source] for p in gone.breakpoints]
            ):
                gaps[position] = lost[-1]
            expected = source + 1
    floor = 0
    for gap, point in gaps.items():
        for target in (*reversed(written[floor:gap]), *written[gap : gap + 1]):
            if target.encoded and (target.breakpoints or _put_breakpoint(request, target, point)):
                break
        floor = gap


def cache_hidden_rounds(request: Markable, written: list[Written]) -> None:
    """Moves the client's closing `cache_control` past our results, or the next request pays for them again."""
    if not written or written[-1].source is not None or written[-1].role is not Role.RESULT:
        return
    theirs = next((each for each in reversed(written) if each.source is not None and each.encoded), None)
    if not theirs or [point.key for point in theirs.breakpoints] != [ANTHROPIC_KEY]:
        return
    wire = codec.object_in(theirs.encoded)
    if wire and _put_breakpoint(request, written[-1], theirs.breakpoints[0]):
        theirs.encoded, theirs.breakpoints = codec.dumps(message_without_breakpoints(wire)), ()


def place_breakpoints(request: Markable, fields: Fields, written: list[Written], prompt: Prompt, key: str) -> None:
    """Adds ours, the most valuable first, while the provider's count has room beside the client's."""
    if not prompt.breakpoints:
        return
    top = top_breakpoints(fields)
    theirs = [*(p for _, p in request.tools.breakpoints), *(p for each in written for p in each.breakpoints), *top]
    room = MAX_BREAKPOINTS - sum(point.key == key for point in theirs)
    if key == OPENAI_KEY and as_object(fields.get("prompt_cache_options")).get("mode") != "explicit":
        room -= 1  # OpenAI writes one of its own
    elif key == OPENAI_KEY and room == MAX_BREAKPOINTS:
        return  # explicit mode with no breakpoint is how a client turns caching off
    places = {each.index: place for place, each in enumerate(written)}
    opening = len(list(takewhile(lambda each: each.role is Role.SYSTEM, written)))
    places |= {OPENING: opening - 1, TOOLS: TOOLS}
    wanted = {places[index]: seconds for index, seconds in prompt.breakpoints.items() if index in places}
    long = [place for place, seconds in wanted.items() if key == ANTHROPIC_KEY and seconds >= HOUR]
    if request.caching.breakpoint_seconds < HOUR:
        unmarked = [place for place in long if place >= opening and not written[place].breakpoints]
        room += _drop_spare(request, fields, written, opening, len(unmarked) - room)
    for place in wanted:
        if room > 0 and not (top and key == ANTHROPIC_KEY and place == len(written) - 1):
            later = [*(point for each in written[max(place + 1, 0) :] for point in each.breakpoints), *top]
            room -= _add(request, fields, written, place, own_breakpoint(key, later))
    if long:
        # Anthropic wants the longer lives first, so every breakpoint up to there gets an hour.
        _change_controls(fields, written[: max(max(long) + 1, 0)], for_an_hour)
        if top and max(long) == len(written) - 1:
            fields.set(ANTHROPIC_KEY, for_an_hour(top[0].value))


def _add(request: Markable, fields: Fields, written: list[Written], place: int, point: Breakpoint) -> bool:
    """Puts the breakpoint as near before the end of this entry as it can go. Says whether that took a slot."""
    for target in reversed(written[: max(place + 1, 0)]):
        count = len(target.breakpoints)
        if (target.encoded and _put_breakpoint(request, target, point)) or target.breakpoints:
            return len(target.breakpoints) > count
    if place != TOOLS and request.break_after_opening(fields, point):
        return True
    tools = as_objects(fields.get("tools")) if point.key == ANTHROPIC_KEY else []
    last = next((tool for tool in reversed(tools) if not tool.get("defer_loading")), None)
    if last is None or last.get(point.key):
        return False
    last[point.key] = point.value
    fields.set("tools", tools)
    return True


def _drop_spare(request: Markable, fields: Fields, written: list[Written], opening: int, most: int) -> int:
    """Frees slots for long-lived entries. The client's last breakpoint stays, and so does the last in the opening."""
    if most <= 0:
        return 0
    counts = [sum(point.key == ANTHROPIC_KEY for point in each.breakpoints) for each in written]
    in_opening = sum(point.key == ANTHROPIC_KEY for _, point in request.tools.breakpoints) + sum(counts[:opening])
    last = in_opening + sum(counts[opening:]) - (0 if top_breakpoints(fields) else 1)
    spare = [number for number in range(last) if number != in_opening - 1][:most]
    numbers, dropped = itertools.count(), []

    def unless_spare(control: Any) -> Any:
        if next(numbers) in spare:
            dropped.append(control)
            return None
        return control

    _change_controls(fields, written, unless_spare)
    return len(dropped)


def _change_controls(fields: Fields, written: Sequence[Written], change: Callable[[Any], Any]) -> None:
    """Passes each `cache_control` of the tools, the system prompt and these entries through `change`, in order."""
    for name in ("tools", "system"):
        if ANTHROPIC_KEY.encode() in bytes(fields.encoded.get(name, b"")) and isinstance(old := fields.get(name), list):
            new = [with_controls(each, change) for each in old]
            if new != old:
                fields.set(name, new)
    for each in written:
        wire = codec.object_in(each.encoded) if each.breakpoints else None
        if wire and (changed := with_controls(wire, change)) != wire:
            each.encoded, each.breakpoints = codec.dumps(changed), breakpoints_in(changed)
