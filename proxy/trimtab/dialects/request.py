"""What every dialect's request shares: its fields, and writing a prompt back over the client's bytes."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, ClassVar, NamedTuple

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Call, Entry, Offer, Prompt, Role
from trimtab.conversation.pacing import give_way
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Overrides, ProxyError, Unreadable
from trimtab.dialects.codec import Encoded, Json, as_count, as_object, as_objects
from trimtab.dialects.content import Mark, last_mark, marked, message_of, with_text
from trimtab.dialects.pieces import Piece, Reader, cached_pieces, read_array
from trimtab.dialects.toollist import ToolList, name_in

_edits: BoundedCache[Hashable, bytes] = BoundedCache(32 << 20)


def cached_writing(key: tuple[Hashable, ...], write: Callable[[], bytes]) -> bytes:
    """An edit is repeated on every later request of its conversation. `key` holds all that it is made from."""
    written = _edits.get(key)
    if written is None:
        give_way()
        written = write()
        _edits.put(
            key, written, len(written) + sum(sys.getsizeof(part) for part in key if isinstance(part, str | bytes))
        )
    return written


class Fields:
    """A body's top level. Values stay encoded until they are asked for, and keep their bytes unless they are set."""

    def __init__(self, encoded: dict[str, Encoded]) -> None:
        self.encoded = encoded

    def get(self, key: str) -> Any:
        return codec.loads(self.encoded[key]) if key in self.encoded else None

    def set(self, key: str, value: Any) -> None:
        self.encoded[key] = codec.dumps(value)

    def remove(self, *keys: str) -> None:
        for key in keys:
            self.encoded.pop(key, None)

    def text(self, key: str) -> str:
        return codec.as_text(self.get(key))

    def flag(self, key: str, default: bool) -> bool:
        value = self.get(key)
        if not isinstance(value, bool | None):
            raise Unreadable(f"`{key}` is not a boolean")
        return default if value is None else value

    def limit(self, key: str) -> int | None:
        return as_count(self.get(key)) or None

    def lower(self, key: str, limit: int | None) -> None:
        if limit is not None and (self.limit(key) or 0) > limit:
            self.set(key, limit)

    def pieces(self, key: str, reader: Reader) -> list[Piece]:
        if key not in self.encoded:
            raise Unreadable(f"`{key}` is missing")
        return read_array(reader, self.encoded[key])


def read_system(fields: Fields, key: str) -> tuple[Piece, ...]:
    """A system prompt that lives beside the messages."""

    def read() -> tuple[Piece, ...]:
        content = fields.get(key)
        return (Piece(message_of(Role.SYSTEM, content), b""),) if content else ()

    encoded = bytes(fields.encoded.get(key, b""))
    return cached_pieces((key, encoded), len(encoded), read)


class JsonDialect(ABC):
    name: str
    path: str
    sets_window = False

    def parse(self, body: bytes) -> ChatRequest:
        try:
            return self.read(body, Fields(codec.members(body)))
        except codec.TooDeep:
            message = f"The request's JSON is nested more than {codec.MAX_DEPTH} levels deep."
            raise ProxyError(400, "too_deeply_nested", message) from None
        except ValueError:
            raise Unreadable("the body is not JSON of the expected shape") from None

    @abstractmethod
    def read(self, body: bytes, fields: Fields) -> ChatRequest: ...

    @abstractmethod
    def error_body(self, error: ProxyError) -> bytes: ...


class ToolChoice(NamedTuple):
    names: frozenset[str] = frozenset()
    must_call: bool = False


def read_tool_choice(choice: Any) -> ToolChoice:
    if not isinstance(choice, dict):
        return ToolChoice(must_call=choice in ("required", "any"))
    if allowed := _allowed_tools(choice):
        names = frozenset(filter(None, map(name_in, as_objects(allowed.get("tools")))))
        return ToolChoice(names, allowed.get("mode") == "required")
    name = name_in(choice)
    return ToolChoice(frozenset([name] if name else []), bool(choice) and choice.get("type") not in ("auto", "none"))


def _allowed_tools(choice: Json) -> Json:
    return as_object(choice.get("allowed_tools", choice)) if choice.get("type") == "allowed_tools" else {}


@dataclass(slots=True, kw_only=True)
class WireRequest(ChatRequest):
    fields: Fields
    pieces: Sequence[Piece]  # one for each message of the conversation
    tools: ToolList
    tools_key: str = "tools"
    choice_key: str = "tool_choice"

    messages_key: ClassVar[str] = "messages"
    text_type: ClassVar[str] = "text"
    no_calls: ClassVar[Any] = "none"  # the tool choice that forbids calls; None where there is none

    def render(self, prompt: Prompt, overrides: Overrides) -> bytes:
        fields = Fields(dict(self.fields.encoded))
        written = self._write_entries(prompt.entries)
        self._move_marks(prompt.entries, written)
        fields.encoded[self.messages_key] = self.assemble(prompt.entries, written)
        if not self.tools.is_unchanged(prompt.offers):
            self._write_tools(fields, prompt.offers)
        if overrides.final_round and prompt.offers and self.no_calls and not self.conversation.must_call:
            fields.set(self.choice_key, self.no_calls)
        self.finalise(fields, overrides)
        return codec.join_members(fields.encoded)

    @abstractmethod
    def write_result(self, text: str, call: Call) -> Json:
        """Our answer to a hidden call."""

    @abstractmethod
    def finalise(self, fields: Fields, overrides: Overrides) -> None:
        """Applies the overrides, and whatever else the dialect adds to a request that is rewritten anyway."""

    def assemble(self, entries: Sequence[Entry], written: list[bytes]) -> bytes:
        return codec.join_elements(filter(None, written))

    def without_repeats(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        """The client's turn, less what it was shown of the hidden turns before it and may not be sent twice."""
        return encoded

    def content_key(self, wire: Json) -> str | None:
        """Where a piece keeps its text; None if it cannot hold any."""
        return "content"

    def with_mark(self, wire: Json, mark: Mark) -> Json | None:
        if not mark.on_part:
            return wire | {mark.key: mark.value}
        key = self.content_key(wire)
        content = marked(wire.get(key), mark, self.text_type) if key else None
        return wire | {key: content} if key and content else None

    def _write_entries(self, entries: Iterable[Entry]) -> list[bytes]:
        written, pieces = [], self.pieces
        unanswered: list[Call] = []
        hidden_turns: list[bytes] = []
        for message, source, edited, wire, _, _ in entries:
            if source is not None:
                encoded = pieces[source].encoded
                if hidden_turns and message.role is Role.ASSISTANT:
                    encoded, hidden_turns = self._after_hidden(encoded, hidden_turns), []
                elif edited and encoded:
                    encoded = self._edit(pieces[source], message.text)
                written.append(encoded)
            elif message.role is Role.RESULT:
                written.append(codec.dumps(self.write_result(message.text, _take_call(unanswered, message.call_id))))
            else:
                unanswered = list(message.calls)
                hidden_turns += [wire] if wire else []
                written.append(wire or codec.dumps({"role": message.role.value, "content": message.text}))
        return written

    def _after_hidden(self, encoded: bytes, hidden_turns: Sequence[bytes]) -> bytes:
        key = (type(self), encoded, *hidden_turns)
        return cached_writing(key, lambda: self.without_repeats(encoded, hidden_turns))

    def _edit(self, piece: Piece, text: str) -> bytes:
        def write() -> bytes:
            wire = codec.loads(piece.encoded)
            if not (key := self.content_key(wire)):
                return piece.encoded
            return codec.dumps(wire | {key: with_text(wire.get(key), piece.message.text, text, self.text_type)})

        return cached_writing((type(self), piece.encoded, text), write)

    def _move_marks(self, entries: Sequence[Entry], written: list[bytes]) -> None:
        """A dropped message's mark goes to the last entry before the gap, so it closes the same part of the prompt."""
        if not any(map(attrgetter("mark"), self.pieces)):
            return
        gaps: dict[int, Mark] = {}
        expected = 0
        for position, source in enumerate([*(entry.source for entry in entries), len(self.pieces)]):
            if source is not None:
                if source > expected and (marks := [gone.mark for gone in self.pieces[expected:source] if gone.mark]):
                    gaps[position] = marks[-1]
                expected = source + 1
        floor = 0
        for gap, mark in gaps.items():
            for position in (*reversed(range(floor, gap)), *range(gap, min(gap + 1, len(written)))):
                if wire := codec.object_in(written[position]):
                    if last_mark(wire):
                        break
                    if moved := self.with_mark(wire, mark):
                        written[position] = codec.dumps(moved)
                        break
            floor = gap

    def _write_tools(self, fields: Fields, offers: Sequence[Offer]) -> None:
        if not offers:
            fields.remove(self.tools_key, self.choice_key, "parallel_tool_calls")
            return
        fields.encoded[self.tools_key] = self.tools.render(offers)
        gone = self.conversation.chosen_tools - {offer.tool.name for offer in offers}
        if gone := gone and gone & {tool.name for tool in self.tools.toolset.tools}:
            choice = fields.get(self.choice_key)
            allowed = _allowed_tools(choice)
            allowed["tools"] = [tool for tool in as_objects(allowed.get("tools")) if name_in(tool) not in gone]
            if allowed["tools"]:
                fields.set(self.choice_key, choice)
            else:
                fields.remove(self.choice_key)


def _take_call(unanswered: list[Call], call_id: str) -> Call:
    if not unanswered:
        return Call("", "{}", call_id)
    call = unanswered.pop(next((at for at, call in enumerate(unanswered) if call.id == call_id), 0))
    return call._replace(id=call_id or call.id)
