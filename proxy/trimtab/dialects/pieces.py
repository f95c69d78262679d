"""Reads a request's messages, so that those which an earlier request brought cost next to nothing."""

import re
import sys
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby
from typing import NamedTuple

from trimtab.conversation.memos import Memo, Use
from trimtab.conversation.model import MEDIA_TOKENS, Message, Role, digest_of
from trimtab.conversation.pacing import give_way
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Unreadable
from trimtab.dialects.blobs import Blobs, restored
from trimtab.dialects.breakpoints import Breakpoint
from trimtab.dialects.codec import Json
from trimtab.dialects.images import ImageRule

MAX_MESSAGES = 100_000
SPAN_BYTES = 16 << 10
_PIECE_BYTES = 400
_SAMPLE_STRIDE = 61
_OPENING = re.compile(rb"\[[ \t\r\n]*+")
# Short, since a span is spelled out with one after each element.
_SEPARATOR = re.compile(rb"[ \t\r\n]{0,32}+,[ \t\r\n]{0,32}+")


class Holder(NamedTuple):
    """The wire's message that a piece is a part of."""

    encoded: bytes
    place: int  # of this piece, among its `parts`
    parts: int
    before: bytes = b""  # with `after`, what stands around a piece that is its only part
    after: bytes = b""


class Piece(NamedTuple):
    """A message of the conversation, and the bytes that stand for it on the wire."""

    message: Message
    encoded: bytes  # empty for one that lives outside the array, such as a top-level system prompt
    breakpoints: tuple[Breakpoint, ...] = ()
    holder: Holder | None = None
    foreign_calls: tuple[str, ...] = ()  # the ids of the calls that gave the message its `foreign`


class _Span(NamedTuple):
    """Neighbours in an array, which one comparison of bytes finds again. No span ends within a turn of the model."""

    elements: list[bytes]
    separator: bytes
    pieces: Sequence[Piece]

    def end_in(self, array: bytes, start: int) -> int:
        """Where the next element starts; 0 if these are not the elements at `start`."""
        spelled = self.separator.join([*self.elements, b""])
        return start + len(spelled) if array.startswith(spelled, start) else 0


ReadMessage = Callable[[Json, bytes], tuple[Piece, ...]]


class Reader(NamedTuple):
    """All that a message's pieces depend on, beside its bytes."""

    read: ReadMessage  # given the whole message, and its bytes with names in place of blobs
    image_rule: ImageRule | None = None


Merger = Callable[[list[Piece]], list[Piece]]

_singles: Memo[Hashable, tuple[Piece, ...]] = Memo(Use.MESSAGES)
_spans: Memo[tuple[Reader, bytes], _Span] = Memo(Use.HISTORIES)


def too_many_messages() -> ProxyError:
    return ProxyError(413, "too_many_messages", f"The request has more than {MAX_MESSAGES:,} messages.")


def cached_pieces(key: Hashable, key_bytes: int, make: Callable[[], tuple[Piece, ...]]) -> tuple[Piece, ...]:
    """The same `Message` objects for the same key, since each remembers its token count and digest."""
    pieces = _singles.get(key)
    if pieces is None:
        pieces = make()
        _singles.put(key, pieces, key_bytes + sum(map(_size, pieces)))
    return pieces


def read_array(reader: Reader, array: bytes, blobs: Blobs, merge: Merger = list) -> list[Piece]:
    """`merge` may join the pieces of one turn. Raises `ValueError` for what is no array of objects."""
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
    gap = _SEPARATOR.match(array, start + len(rest[0])) if rest else None
    runs = _runs(reader, rest, blobs, MAX_MESSAGES - len(pieces))
    fresh = [_Span(elements, gap[0] if gap else b",", merge(found)) for elements, found in runs]
    # The next request will lengthen the last one.
    _remember(reader, array, start, fresh[:-1])
    return pieces + [piece for span in fresh for piece in span.pieces]


def as_turns(items: list[Piece]) -> list[Piece]:
    """A `Merger` for formats in which one turn of the model can be several neighbours in the array."""
    pieces = []
    for by_model, run in groupby(items, lambda item: item.message.role is Role.ASSISTANT):
        neighbours = list(run)
        pieces += [_one_turn(neighbours)] if by_model else neighbours
    return pieces


def _one_turn(items: list[Piece]) -> Piece:
    def merge() -> tuple[Piece]:
        messages = [item.message for item in items]
        opaque = [message.opaque for message in messages if message.opaque]
        turn = Message(
            Role.ASSISTANT,
            text="\n".join(message.text for message in messages if message.text),
            calls=tuple(call for message in messages for call in message.calls),
            reasoning="\n".join(message.reasoning for message in messages if message.reasoning),
            media=sum(message.media for message in messages),
            opaque=opaque[0] if len(opaque) == 1 else digest_of(*opaque) if opaque else b"",
            foreign=tuple(sorted({name for message in messages for name in message.foreign})),
        )
        points = tuple(point for item in items for point in item.breakpoints)
        foreign_calls = tuple(call_id for item in items for call_id in item.foreign_calls)
        return (Piece(turn, b",".join(encoded), points, foreign_calls=foreign_calls),)

    encoded = tuple([item.encoded for item in items])
    return items[0] if len(items) == 1 else cached_pieces(encoded, sum(map(len, encoded)), merge)[0]


def _remember(reader: Reader, array: bytes, start: int, spans: Sequence[_Span]) -> None:
    for span in spans:
        if not (end := span.end_in(array, start)):  # its elements are not evenly spaced
            return
        _spans.put(_key_at(reader, array, start), span, _span_size(span))
        start = end


def _known_spans(reader: Reader, array: bytes, start: int) -> tuple[list[_Span], int]:
    spans = []
    while (span := _spans.get(_key_at(reader, array, start))) and (end := span.end_in(array, start)):
        spans.append(span)
        start = end
    return spans, start


def _key_at(reader: Reader, array: bytes, start: int) -> tuple[Reader, bytes]:
    """Only a sample: `end_in` proves the match. After a miss, the messages are looked up one by one."""
    return reader, array[start : start + SPAN_BYTES : _SAMPLE_STRIDE]


def _runs(reader: Reader, elements: list[bytes], blobs: Blobs, room: int) -> Iterator[tuple[list[bytes], list[Piece]]]:
    """The elements and their pieces, cut wherever a span may end."""
    run: list[bytes] = []
    pieces: list[Piece] = []
    size = 0
    for element in elements:
        found = _singles.get((reader, element)) or _read_anew(reader, element, blobs)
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


def _read_anew(reader: Reader, encoded: bytes, blobs: Blobs) -> tuple[Piece, ...]:
    give_way()
    message = codec.loads(restored(encoded, blobs))
    if not isinstance(message, dict):
        raise Unreadable("a message is not an object")
    return cached_pieces(
        (reader, encoded),
        0,
        lambda: tuple(_priced(piece, reader.image_rule) for piece in reader.read(message, encoded)),
    )


def _priced(piece: Piece, rule: ImageRule | None) -> Piece:
    message = piece.message
    if not rule or not message.images:
        return piece
    tokens = sum(map(rule, message.images)) + (message.media - len(message.images)) * MEDIA_TOKENS
    return piece._replace(message=replace(message, media_tokens=tokens))


def _span_size(span: _Span) -> int:
    unmerged = sum(map(len, span.elements)) if len(span.pieces) < len(span.elements) else 0
    return SPAN_BYTES // _SAMPLE_STRIDE + sum(map(_size, span.pieces)) + unmerged


def _size(piece: Piece) -> int:
    message, holder = piece.message, piece.holder
    texts = (message.text, message.reasoning, message.call_id, *(text for call in message.calls for text in call))
    held = len(holder.encoded) + len(holder.before) + len(holder.after) if holder and not holder.place else 0
    return _PIECE_BYTES + len(piece.encoded) + held + sum(map(sys.getsizeof, texts))
