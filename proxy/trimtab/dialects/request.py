"""What every dialect's request shares: its fields, and writing a prompt back over the client's bytes."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, takewhile
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote

from trimtab.conversation.compaction import asks_for_compaction
from trimtab.conversation.model import Call, Entry, Offer, Prompt, Role
from trimtab.conversation.steps import take_call
from trimtab.dialects import codec
from trimtab.dialects.base import ChatRequest, Headers, Overrides, ProxyError, Round, SideCall, Unreadable
from trimtab.dialects.blobs import restored
from trimtab.dialects.breakpoints import (
    OPENAI_KEY,
    Breakpoint,
)
from trimtab.dialects.codec import Json, as_object, as_objects
from trimtab.dialects.content import media_in, with_breakpoint, with_text
from trimtab.dialects.fields import Fields
from trimtab.dialects.foreign import tie_results
from trimtab.dialects.hidden import filled, in_call_order
from trimtab.dialects.pieces import Piece
from trimtab.dialects.placement import cache_hidden_rounds, caching_of, move_breakpoints, place_breakpoints
from trimtab.dialects.reply import Splicer
from trimtab.dialects.toollist import ToolList, name_in
from trimtab.dialects.written import Written, cached_writing

# Azure names the model in the path.
_DEPLOYMENT = re.compile(r"(?<=/openai/deployments/)[^/?]+")


class JsonDialect(ABC):
    name: str
    path: str
    splicer: type[Splicer]
    sets_window = False
    key_headers: Sequence[bytes] = (b"authorization",)
    required_headers: Headers = ()
    ending = ""  # what its path ends in under any base URL; empty if it has only the one path

    def matches(self, path: str) -> bool:
        # Below /v1/ lie other routes, such as a thread's messages, and base URLs that were joined wrongly.
        base = path.removesuffix(self.ending)
        return path in (self.path, self.path.removeprefix("/v1")) or (base != path and "/v1/" not in base)

    def parse(self, body: bytes, path: str = "") -> ChatRequest:
        try:
            request = self.read(body, Fields(codec.members(body)))
        except codec.TooDeep:
            message = f"The request's JSON is nested more than {codec.MAX_DEPTH} levels deep."
            raise ProxyError(400, "too_deeply_nested", message) from None
        except ValueError:
            raise Unreadable("the body is not JSON of the expected shape") from None
        if not request.model and (deployment := _DEPLOYMENT.search(path)):
            request.model = deployment[0]
        return request

    def side_call(self, ask: SideCall) -> tuple[str, Json]:
        target = ask.target or self.path
        if ask.other_model:
            target = _DEPLOYMENT.sub(lambda _: quote(ask.model, safe=""), target)
        return target, self.side_call_body(ask) | {"model": ask.model, "stream": False}

    def read_reply(self, body: bytes) -> Round:
        reply = self.splicer(stream=False, own_tools=frozenset(), reported_prompt=None)
        reply.feed(body)
        return reply.end_round()

    @abstractmethod
    def recognises(self, body: Json) -> bool: ...

    @abstractmethod
    def side_call_body(self, ask: SideCall) -> Json: ...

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
    pieces: list[Piece]  # one for each message of the conversation
    tools: ToolList
    tools_key: str = "tools"
    choice_key: str = "tool_choice"

    messages_key: ClassVar[str] = "messages"
    calls_key: ClassVar[str] = "tool_calls"  # the list in a turn that holds its calls
    text_type: ClassVar[str] = "text"
    no_calls: ClassVar[Any] = "none"  # the tool choice that forbids calls; None where there is none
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
        fields = Fields(dict(self.fields.encoded))
        written = self._write_entries(prompt.entries)
        move_breakpoints(self, written)
        cache_hidden_rounds(self, written)
        written = self.arrange(fields, written, prompt.offers)
        if overrides.breakpoint_key in self.breakpoint_keys:
            place_breakpoints(self, fields, written, prompt, overrides.breakpoint_key)
        fields.encoded[self.messages_key] = self.assemble(written)
        if overrides.final_round and prompt.offers and self.no_calls and not self.conversation.must_call:
            fields.set(self.choice_key, self.no_calls)
        self.finalise(fields, overrides)
        return restored(codec.join_members(fields.encoded), self.fields.blobs)

    @abstractmethod
    def write_result(self, text: str, call: Call, media: list[Any]) -> Json:
        """Our answer to a hidden call. `media` is from `media_of`."""

    def write_sequel(self, media: list[Any]) -> bytes:
        """Where a result can hold no media: the message that shows it after the results."""
        return b""

    def media_of(self, wire: Json) -> list[Any]:
        key = self.content_key(wire)
        return media_in(wire.get(key)) if key else []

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

    def content_key(self, wire: Json) -> str | None:
        """Where a piece keeps its text; None if it cannot hold any."""
        return "content"

    def with_breakpoint(self, wire: Json, point: Breakpoint) -> Json | None:
        """None if the piece cannot take it."""
        if point.key == OPENAI_KEY and wire.get("role") == "assistant":
            return None
        if not point.on_part:
            return wire | {point.key: point.value}
        key = self.content_key(wire)
        content = with_breakpoint(wire.get(key), point, self.text_type) if key else None
        return wire | {key: content} if key and content else None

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
                encoded = self._cached(_own_message, message.role, message.text)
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
            if not wire or not (key := self.content_key(wire)):
                return piece.encoded
            if drop_media:
                wire.pop("images", None)  # Ollama keeps them beside the content
            content = with_text(wire.get(key), piece.message.text, text, self.text_type, drop_media)
            return codec.dumps(wire | {key: content})

        return cached_writing((type(self), piece.encoded, text, drop_media), write)

    def write_tools(self, fields: Fields, offers: Sequence[Offer], later: Sequence[Offer] = ()) -> None:
        """`offers` open the prompt. `later` are declared elsewhere."""
        if not offers and not later and self.tools.encoded:
            fields.remove(self.tools_key, self.choice_key, "parallel_tool_calls")
        if (not offers and not later) or self.tools.is_unchanged(offers):
            return
        fields.encoded[self.tools_key] = self.tools.render(offers)
        gone = self.conversation.chosen_tools - {offer.tool.name for offer in (*offers, *later)}
        if gone := gone and gone & {tool.name for tool in self.tools.toolset.tools}:
            choice = fields.get(self.choice_key)
            allowed = _allowed_tools(choice)
            allowed["tools"] = [tool for tool in as_objects(allowed.get("tools")) if name_in(tool) not in gone]
            if allowed["tools"]:
                fields.set(self.choice_key, choice)
            else:
                fields.remove(self.choice_key)


def _own_message(role: Role, text: str) -> bytes:
    return codec.dumps({"role": role.value, "content": text})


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
