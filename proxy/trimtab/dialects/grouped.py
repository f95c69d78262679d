"""For the formats in which results are parts of a user's message: takes such a message apart, and joins it again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trimtab.conversation.model import Role
from trimtab.dialects import codec
from trimtab.dialects.codec import Json
from trimtab.dialects.pieces import MAX_MESSAGES, Holder, Piece, ReadMessage, too_many_messages
from trimtab.dialects.written import Written, cached_writing


@dataclass(slots=True)
class _Group:
    """The written pieces of one message of the wire."""

    start: int | None  # where its pieces begin; None for a message of our own results
    results: list[bytes]
    rest: list[bytes]


@dataclass(frozen=True, slots=True)
class Grouping:
    parts_key: str
    is_result: Callable[[Json], bool]
    empty_message: bytes  # the user's, which holds our results where the client has none

    def split(
        self, wire: Json, encoded: bytes, read_result: Callable[[Json, bytes], Piece], read_rest: ReadMessage
    ) -> tuple[Piece, ...]:
        """A piece for each result, then one for a user's message that holds the other parts."""
        key, parts = self.parts_key, wire[self.parts_key]
        if len(parts) > MAX_MESSAGES:
            raise too_many_messages()
        members = codec.members(encoded)
        pieces, others = [], []
        for part, part_bytes in zip(parts, codec.elements(members[key], len(parts)), strict=True):
            if self.is_result(part):
                pieces.append(read_result(part, part_bytes))
            else:
                others.append(part_bytes)
        if others:
            rest = codec.join_members(members | {key: codec.join_elements(others)})
            pieces += read_rest(wire | {key: [part for part in parts if not self.is_result(part)]}, rest)
        # No JSON holds a bare NUL.
        before, after = codec.join_members(members | {key: b"[\0]"}).split(b"\0") if len(pieces) == 1 else (b"", b"")
        holders = (Holder(encoded, place, len(pieces), before, after) for place in range(len(pieces)))
        return tuple(piece._replace(holder=holder) for piece, holder in zip(pieces, holders, strict=True))

    def messages(self, pieces: Sequence[Piece], written: Sequence[Written]) -> list[bytes]:
        messages: list[bytes | _Group] = []
        result = Role.RESULT
        for each in written:
            source = each.source
            holder = None if source is None else pieces[source].holder
            if holder is None and each.role is not result:
                messages.append(each.encoded)
                continue
            start = source - holder.place if source is not None and holder else None
            group = messages[-1] if messages else None
            if not isinstance(group, _Group) or (start != group.start and None not in (start, group.start)):
                messages.append(group := _Group(start, [], []))
            group.start = group.start if start is None else start
            (group.results if each.role is result else group.rest).append(each.encoded)
        return [each if isinstance(each, bytes) else self._joined(pieces, each) for each in messages if each]

    def _joined(self, pieces: Sequence[Piece], group: _Group) -> bytes:
        start, results, rest = group.start, group.results, group.rest
        if not results:
            return rest[0]
        if start is None or not (holder := pieces[start].holder):
            return self._holding(results, self.empty_message, keep_parts=False)
        if results + rest == [piece.encoded for piece in pieces[start : start + holder.parts]]:
            return holder.encoded
        if holder.parts == 1:
            return holder.before + b",".join(results) + holder.after
        return self._holding(results, rest[0] if rest else holder.encoded, keep_parts=bool(rest))

    def _holding(self, results: list[bytes], shell: bytes, keep_parts: bool) -> bytes:
        def write() -> bytes:
            members = codec.members(shell)
            others = codec.elements(members[self.parts_key], MAX_MESSAGES + 1) if keep_parts else []
            return codec.join_members(members | {self.parts_key: codec.join_elements(results + others)})

        return cached_writing((Grouping, self.parts_key, keep_parts, shell, *results), write)
