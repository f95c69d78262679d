"""Writes a prompt back over the client's bytes, in any format."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from typing import Any, ClassVar

from trimtab.conversation.compaction import asks_for_compaction
from trimtab.conversation.model import Call, Entry, Offer, Prompt, Role
from trimtab.conversation.steps import take_call
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, Reply
from trimtab.dialects.blobs import restored
from trimtab.dialects.breakpoints import (
    Breakpoint,
)
from trimtab.dialects.codec import Json
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import tie_results
from trimtab.dialects.hidden import filled, in_call_order
from trimtab.dialects.pieces import Piece
from trimtab.dialects.placement import cache_hidden_rounds, caching_of, move_breakpoints, place_breakpoints
from trimtab.dialects.reply import ReplyReader, Splicer
from trimtab.dialects.toollist import ToolList
from trimtab.dialects.turn import Turn
from trimtab.dialects.written import Written, cached_writing


@dataclass(slots=True, kw_only=True)
class WireRequest(ChatRequest):
    fields: Fields
    pieces: list[Piece]  # one for each message of the conversation
    tools: ToolList

    messages_key: ClassVar[str]
    calls_key: ClassVar[str]  # the list in a turn that holds its calls
    breakpoint_keys: ClassVar[tuple[str, ...]] = ()  # those that the wire can carry

    def __post_init__(self) -> None:
        if any(piece.message.foreign for piece in self.pieces):
            self._tie_results()
        self.compacting |= asks_for_compaction(self.conversation.messages)
        self.caching = caching_of(self, self.fields, self.breakpoint_keys)

    def _tie_results(self) -> None:
        known, called = self.conversation, tie_results(self.pieces)
        messages = [piece.message for piece in self.pieces]
        chosen = known.chosen_tools | called.intersection(tool.name for tool in known.toolset.tools)
        self.conversation = replace(known, messages=messages, chosen_tools=chosen)
        self.foreign_fields = frozenset(name for message in messages for name in message.foreign)

    def render(self, prompt: Prompt, overrides: Overrides) -> bytes:
        fields = self.fields.copy()
        written = self._write_entries(prompt.entries)
        move_breakpoints(self, written)
        cache_hidden_rounds(self, written)
        written = self.arrange(fields, written, prompt.offers)
        if overrides.breakpoint_key in self.breakpoint_keys:
            place_breakpoints(self, fields, written, prompt, overrides.breakpoint_key)
        fields.encoded[self.messages_key] = self.assemble(written)
        if overrides.final_round and prompt.offers and not self.conversation.must_call:
            self.forbid_calls(fields)
        self.finalise(fields, overrides)
        return fields.body()

    def reply(self, *, rendered: bool, own_tools: frozenset[str], reported_prompt: int | None) -> Reply:
        turn = Turn(own_tools, reported_prompt, self.conversation.choices)
        return Splicer(self.new_reader(turn, rendered), stream=self.stream)

    @abstractmethod
    def new_reader(self, turn: Turn, rendered: bool) -> ReplyReader: ...

    @abstractmethod
    def write_message(self, role: Role, text: str) -> bytes:
        """A message of ours."""

    @abstractmethod
    def edited(self, wire: Json, old: str, new: str, drop_media: bool) -> Json | None:
        """A piece with its text changed; None if it has no place for text."""

    @abstractmethod
    def write_tools(self, fields: Fields, offers: Sequence[Offer]) -> None: ...

    @abstractmethod
    def forbid_calls(self, fields: Fields) -> None: ...

    @abstractmethod
    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        """Our answer to a hidden call. `media` is from `media_of`."""

    def write_sequel(self, media: list[Any]) -> bytes:
        """Where a result can hold no media: the message that shows it after the results."""
        return b""

    @abstractmethod
    def media_of(self, wire: Json) -> list[Any]: ...

    @abstractmethod
    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        """The client's turn, less what it was shown of the hidden turns before it."""

    @abstractmethod
    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        """Applies the overrides, and whatever else the dialect adds to a request that is rewritten anyway."""

    def without_thinking(self, encoded: bytes) -> bytes:
        """A turn less its signed thinking; empty if nothing else is in it."""
        return encoded

    def arrange(self, fields: Fields, written: list[Written], offers: Sequence[Offer]) -> list[Written]:
        """Writes the tools, and gives the entries in an order that the upstream accepts."""
        self.write_tools(fields, offers)
        return written

    def assemble(self, written: Sequence[Written]) -> bytes:
        return codec.join_elements([each.encoded for each in written if each.encoded])

    def with_breakpoint(self, wire: Json, point: Breakpoint) -> Json | None:
        """None if the piece cannot take it."""
        return None

    def break_after_opening(self, fields: Fields, point: Breakpoint) -> bool:
        """Puts a breakpoint at the end of what stands before the array. Says whether that took a slot."""
        return False

    def parts_in(self, turn: bytes) -> list[Any]:
        """The list in a turn that holds its calls."""
        parts = codec.loads(turn).get(self.calls_key)
        return parts if isinstance(parts, list) else []

    def is_call(self, part: Json) -> bool:
        return True

    def rejoined(self, hidden_turn: bytes, encoded: bytes | None) -> bytes:
        """A mixed reply as the model wrote it, from its layout and the client's turn. With no such turn, our calls."""
        parts = filled(self.parts_in(hidden_turn), self.parts_in(encoded) if encoded else [], self.is_call)
        return self.with_parts(hidden_turn, encoded, parts)

    def with_parts(self, hidden_turn: bytes, encoded: bytes | None, parts: list[Json]) -> bytes:
        ours, theirs = codec.loads(hidden_turn), codec.loads(encoded or b"{}")
        lacking = {key: value for key, value in ours.items() if theirs.get(key) is None}
        return codec.dumps(theirs | lacking | {self.calls_key: parts})

    def _write_entries(self, entries: Iterable[Entry]) -> list[Written]:
        written: list[Written] = []
        pieces = self.pieces
        unanswered: list[Call] = []
        hidden: list[tuple[int, bytes]] = []  # since the client's last message: each one's place, and its wire
        mixed: list[tuple[int, int, bytes]] = []  # the places of both halves, and the layout
        expected = 0
        for index, entry in enumerate(entries):
            message, source, edited, wire, drop_media, drop_thinking, media_from = entry
            sequel = b""
            breakpoints: tuple[Breakpoint, ...] = ()
            if source is not None:
                _, encoded, breakpoints, _, _ = pieces[source]
                if hidden and source != expected:
                    hidden = []  # the turn that followed them was cut, and this one has no part in them
                expected = source + 1
                if encoded and (edited or drop_media):
                    encoded = self._edit(pieces[source], message.text, drop_media)
                if hidden and message.role is Role.ASSISTANT:
                    (place, last), encoded = hidden[-1], restored(encoded, self.fields.blobs)
                    if whole := [turn for _, turn in hidden if not self._is_mixed(turn)]:
                        encoded = self._cached(self.without_repeats, encoded, tuple(whole))
                    if message.calls and self._is_mixed(last):
                        encoded = self._cached(self.rejoined, last, encoded)
                        mixed.append((place, index, last))
                if hidden and message.role is not Role.SYSTEM:
                    hidden = []
            elif message.role is Role.RESULT:
                call = take_call(unanswered, message.call_id) or Call("", "{}")
                media = [each for at in media_from for each in self.media_of(codec.object_in(pieces[at].encoded) or {})]
                call = call._replace(id=message.call_id or call.id)
                encoded = codec.dumps(self.write_result(message.text, call, media))
                sequel = self.write_sequel(media) if media else b""
            elif wire:
                unanswered = list(message.calls)
                hidden.append((index, wire))
                encoded = self.rejoined(wire, None) if self._is_mixed(wire) else wire
            else:
                encoded = self._cached(self.write_message, message.role, message.text)
            if drop_thinking and encoded and message.role is Role.ASSISTANT:
                encoded = self._cached(self.without_thinking, encoded)
            written.append(Written(message.role, encoded, index, source, breakpoints, sequel))
        for ours, theirs, turn in mixed:
            _join_results(written, ours, theirs, self.parts_in(turn))
        return _with_sequels(written) if any(each.sequel for each in written) else written

    def _is_mixed(self, hidden_turn: bytes) -> bool:
        return any(isinstance(part, str) for part in self.parts_in(hidden_turn))

    def _cached(self, write: Callable[..., bytes], *given: Hashable) -> bytes:
        return cached_writing((type(self), write.__name__, *given), lambda: write(*given))

    def _edit(self, piece: Piece, text: str, drop_media: bool) -> bytes:
        def write() -> bytes:
            wire = codec.object_in(piece.encoded)
            changed = wire and self.edited(wire, piece.message.text, text, drop_media)
            return codec.dumps(changed) if changed else piece.encoded

        return cached_writing((type(self), piece.encoded, text, drop_media), write)


def _with_sequels(written: list[Written]) -> list[Written]:
    arranged: list[Written] = []
    for _, group in groupby(written, lambda each: each.role is Role.RESULT):
        run = list(group)
        arranged += [*run, *(Written(Role.USER, each.sequel, None) for each in run if each.sequel)]
    return arranged


def _join_results(written: list[Written], ours: int, theirs: int, layout: Sequence[Any]) -> None:
    """Once our half of a mixed turn is in the client's, moves our results to the client's results."""
    between = written[ours + 1 : theirs]
    results = list(takewhile(lambda each: each.role is Role.RESULT, written[theirs + 1 :]))
    written[ours].encoded = b""
    written[ours + 1 : theirs + 1 + len(results)] = [
        *(each for each in between if each.role is not Role.RESULT),
        written[theirs],
        *in_call_order(layout, [each for each in between if each.role is Role.RESULT], results),
    ]
