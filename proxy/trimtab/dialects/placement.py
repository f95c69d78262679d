"""Where cache breakpoints go in a prompt that we write: the client's are kept or moved, and ours are added."""

from itertools import takewhile
from operator import attrgetter
from typing import Protocol

from trimtab.conversation.model import Prompt, Role
from trimtab.dialects import codec
from trimtab.dialects.breakpoints import (
    ANTHROPIC_KEY,
    KEYS,
    MAX_BREAKPOINTS,
    OPENAI_KEY,
    Breakpoint,
    breakpoints_in,
    message_without_breakpoints,
    own_breakpoint,
    seconds_of,
)
from trimtab.dialects.codec import Json, as_object
from trimtab.dialects.fields import Fields
from trimtab.dialects.pieces import Piece
from trimtab.dialects.toollist import ToolList
from trimtab.dialects.written import Written, cached_writing
from trimtab.providers.makers import FIVE_MINUTES
from trimtab.providers.models import Caching


class Markable(Protocol):
    """What placing needs from a request, in any format."""

    pieces: list[Piece]
    tools: ToolList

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
    return Caching(
        keys,
        has_breakpoints=is_explicit or bool(openais),
        breakpoint_seconds=(seconds_of(claudes[-1].value) or FIVE_MINUTES) if claudes else 0,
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
    places[-1] = len(list(takewhile(lambda each: each.role is Role.SYSTEM, written))) - 1
    for index in prompt.breakpoints:
        place = places.get(index)
        if room <= 0 or place is None or (top and key == ANTHROPIC_KEY and place == len(written) - 1):
            continue
        later = [*(point for each in written[place + 1 :] for point in each.breakpoints), *top]
        for target in reversed(written[: place + 1]):
            count = len(target.breakpoints)
            if target.encoded and _put_breakpoint(request, target, own_breakpoint(key, later)):
                room -= len(target.breakpoints) - count
                break
            if target.encoded and target.breakpoints:
                break  # the client's is as near as ours could be
        else:
            room -= request.break_after_opening(fields, own_breakpoint(key, later))
