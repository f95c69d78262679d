"""Reads a request's messages, so that those which an earlier request brought cost next to nothing."""

import re
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Message, Role
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Unreadable
from trimtab.dialects.codec import Encoded, Json
from trimtab.dialects.content import Mark

MAX_MESSAGES = 100_000
SPAN_BYTES = 16 << 10
_SINGLES_BYTES = 32 << 20
# Enough for a history of 20 MB. One that does not fit would evict its own start, and be read anew on every step.
_SPANS_BYTES = 96 << 20
_PIECE_BYTES = 400
_SAMPLE_STRIDE = 61
_OPENING = re.compile(rb"\[[ \t\r\n]*+")
_SEPARATOR = re.compile(rb"[ \t\r\n]*+,[ \t\r\n]*+")


class Holder(NamedTuple):
    """The wire's message that a piece is a part of."""

    encoded: bytes
    place: int  # of this piece, among its `parts`
    parts: int
    around: tuple[bytes, ...] = ()  # what stands before and after a piece that is its only part


class Piece(NamedTuple):
    """A message of the conversation, and the bytes that stand for it on the wire."""

    message: Message
    encoded: bytes  # empty for one that lives outside the array, such as a top-level system prompt
    mark: Mark | None = None
    holder: Holder | None = None


class _Span(NamedTuple):
    """Neighbours in an array, which one comparison of bytes finds again. No span ends within a turn of the model."""

    elements: list[bytes]
    separator: bytes
    pieces: Sequence[Piece]

    def end_in(self, array: bytes, start: int) -> int:
        """Where the next element starts; 0 if these are not the elements at `start`."""
        spelled = self.separator.join([*self.elements, b""])
        return start + len(spelled) if array.startswith(spelled, start) else 0


Reader = Callable[[Json, bytes], tuple[Piece, ...]]
Merger = Callable[[list[Piece]], list[Piece]]

_singles: BoundedCache[Hashable, tuple[Piece, ...]] = BoundedCache(_SINGLES_BYTES)
_spans: BoundedCache[tuple[Reader, bytes], _Span] = BoundedCache(_SPANS_BYTES)


def too_many_messages() -> ProxyError:
    return ProxyError(413, "too_many_messages", f"The request has more than {MAX_MESSAGES:,} messages.")


def cached_pieces(key: Hashable, key_bytes: int, make: Callable[[], tuple[Piece, ...]]) -> tuple[Piece, ...]:
    """The same `Message` objects for the same key, since each remembers its token count and digest."""
    pieces = _singles.get(key)
    if pieces is None:
        pieces = make()
        _singles.put(key, pieces, key_bytes + sum(map(_size, pieces)))
    return pieces


def read_array(reader: Reader, encoded: Encoded, merge: Merger = list) -> list[Piece]:
    """`merge` may join the pieces of one turn. Raises `ValueError` for what is no array of objects."""
    array = bytes(encoded)
    opening = _OPENING.match(array)
    if not opening:
        raise ValueError("not an array")
    spans, start = _known_spans(reader, array, opening.end())
    pieces = list(chain.from_iterable(span.pieces for span in spans))
    try:
        room = MAX_MESSAGES - sum(len(span.elements) for span in spans)
        rest = codec.elements(b"[" + memoryview(array)[start:] if spans else array, room)
    except codec.TooMany:
        raise too_many_messages() from None
    if spans and not rest:
        raise ValueError("a comma ends the array")
    separator = _SEPARATOR.match(array, start + len(rest[0])) if rest else None
    for elements, found in _runs(reader, rest, MAX_MESSAGES - len(pieces)):
        span = _Span(elements, separator[0] if separator else b",", merge(found))
        pieces += span.pieces
        # No separator follows the last run, so it is not kept: the next request will lengthen it.
        if end := start and span.end_in(array, start):
            _spans.put(_key_at(reader, array, start), span, _span_size(span))
        start = end
    return pieces


def _known_spans(reader: Reader, array: bytes, start: int) -> tuple[list[_Span], int]:
    spans = []
    while (span := _spans.get(_key_at(reader, array, start))) and (end := span.end_in(array, start)):
        spans.append(span)
        start = end
    return spans, start


def _key_at(reader: Reader, array: bytes, start: int) -> tuple[Reader, bytes]:
    return reader, array[start : start + SPAN_BYTES : _SAMPLE_STRIDE]


def _runs(reader: Reader, elements: list[bytes], room: int) -> Iterator[tuple[list[bytes], list[Piece]]]:
    """The elements and their pieces, cut wherever a span may end."""
    run: list[bytes] = []
    pieces: list[Piece] = []
    size = 0
    for element in elements:
        found = _singles.get((reader, element)) or _read_anew(reader, element)
        if (room := room - len(found)) < 0:
            raise too_many_messages()
        # The cached bytes, where there are some: a span then holds no second copy.
        run.append(found[0].holder.encoded if found[0].holder else found[0].encoded)
        pieces += found
        if (size := size + len(element)) >= SPAN_BYTES and found[-1].message.role is not Role.ASSISTANT:
            yield run, pieces
            run, pieces, size = [], [], 0
    if run:
        yield run, pieces


def _read_anew(reader: Reader, encoded: bytes) -> tuple[Piece, ...]:
    message = codec.loads(encoded)
    if not isinstance(message, dict):
        raise Unreadable("a message is not an object")
    return cached_pieces((reader, encoded), 0, lambda: reader(message, encoded))


def _span_size(span: _Span) -> int:
    merged = len(span.pieces) < len(span.elements)
    return SPAN_BYTES // _SAMPLE_STRIDE + sum(map(_size, span.pieces)) + merged * sum(map(len, span.elements))


def _size(piece: Piece) -> int:
    message, holder = piece.message, piece.holder
    texts = (message.text, message.reasoning, message.call_id, *(text for call in message.calls for text in call))
    held = len(holder.encoded) + sum(map(len, holder.around)) if holder and not holder.place else 0
    return _PIECE_BYTES + len(piece.encoded) + held + sum(map(sys.getsizeof, texts))
