"""The one splicer: it frames the replies of all rounds, has a format read each event, and joins what is left."""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any, ClassVar

from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Round, Transport
from trimtab.dialects.codec import Json, as_object, as_text
from trimtab.dialects.framing import MAX_EVENT_BYTES, Framer
from trimtab.dialects.turn import Turn

# What reading an event of an unexpected shape raises. Such an event is junk, and junk passes through.
_ODD_SHAPE = (AttributeError, LookupError, TypeError, ValueError)
# What goes on unchanged is read afterwards, in batches, at a fraction of the cost. The client never waits for one.
_BATCH_BYTES = 8 << 10
_BATCH_FRAMES = 40


class ReplyReader(ABC):
    """A format's side of a reply: it finds the parts and the counts in each event, and feeds them to the turn."""

    # Without own tools, only the events that match are parsed.
    telling: ClassVar[re.Pattern[bytes]]
    event_key: ClassVar[str] = ""  # the member of an event that names it

    hide_usage = False  # we asked for it, and the client did not

    def __init__(self, turn: Turn, transport: Transport) -> None:
        self.turn, self.transport = turn, transport
        self.framing = transport.framing
        self.wrapper: Json = {}  # what the endpoint put around the event that is being read

    @abstractmethod
    def start_round(self) -> None:
        """Resets the format's own state for one round."""

    @abstractmethod
    def on_event(self, event: Json, frame: bytes) -> bytes:
        """Reads one event of a stream, and gives what the client may have now."""

    @abstractmethod
    def on_body(self, body: Json) -> None:
        """Reads an unstreamed reply, and changes it in place to what the client gets if no round follows."""

    @abstractmethod
    def hidden_turn(self) -> bytes:
        """`Round.wire`, for a round with own calls."""

    def is_plain(self, frame: bytes) -> bool:
        """In a first round: whether `on_event` would surely give this frame back, so that it can be read later."""
        return False

    def on_other(self, payload: bytes, frame: bytes) -> bytes | None:
        """An event that is not a JSON object. None: it means nothing to this format."""
        return None

    def on_stream_end(self) -> bytes:
        return b""

    def error_event(self, error: ProxyError) -> Json:
        return self.transport.error(error)

    def name_of(self, event: Json) -> str:
        return as_text(event.get(self.event_key))

    def unwrapped(self, event: Json) -> Json:
        key = self.transport.reply_key
        self.wrapper = event if key and isinstance(event.get(key), dict) else {}
        return as_object(event[key]) if self.wrapper else event

    def write(self, event: Json) -> bytes:
        whole = self.wrapper | {self.transport.reply_key: event} if self.wrapper else event
        return self.framing.frame(codec.dumps(whole), self.name_of(event))


class Splicer:
    """Implements `Reply`. Without own tools a stream's text is not read, so `Round.text` is empty."""

    def __init__(self, reader: ReplyReader, *, stream: bool) -> None:
        self._reader, self._turn = reader, reader.turn
        self._stream = stream
        self._watching = not reader.turn.own_tools and reader.turn.reported_prompt is None and not reader.hide_usage
        self._unsent: list[bytes] = []
        self._outgoing: Framer | None = None  # the client's stream, from its first frame on
        self._mid_event = False
        self._round: Round | None = None
        self._body = bytearray()
        self._unread = bytearray()  # of a reply that we only watch
        self._passed: list[bytes] = []  # plain frames that went on unread
        self._begin()

    def feed(self, chunk: bytes) -> bytes:
        if self._round:
            self._begin_next()
        if self._watching:
            self._unread += chunk
            if len(self._unread) > _BATCH_BYTES:
                self._catch_up()
        ready = chunk if self._watching else self._punctuated(self._take(chunk))
        if not self._stream:
            self._unsent.append(ready)
            return b""
        return self._drain() + ready if self._unsent else ready

    @property
    def ended(self) -> bool:
        return self._turn.ended

    def end_round(self) -> Round:
        if self._round:
            self._begin_next()
        self._catch_up()
        ready = self._end_body() if self._body else b""
        ready += self._end_stream()
        if not self._watching:
            self._unsent.append(self._punctuated(ready))
        turn = self._turn
        self._round = Round(
            complete=turn.ended and not turn.failed,
            usage=turn.usage,
            failed=turn.failed,
            text="".join(turn.texts) if self._whole or self._turn.own_tools else "",
            client_calls=tuple(turn.client_calls),
            own_calls=tuple(turn.own_calls),
            wire=self._reader.hidden_turn() if turn.own_calls else b"",
        )
        return self._round

    def finish(self) -> bytes:
        last = self._round or self.end_round()
        if not self._watching:
            self._unsent.append(self._punctuated(b"".join(self._turn.ending) if last.complete else b""))
            self._unsent.append(self._last)
            if self._outgoing and (last.complete or last.failed):
                self._unsent.append(self._outgoing.closing())
        return self._drain()

    def abort(self, error: ProxyError) -> bytes:
        with suppress(ProxyError):  # a damaged frame may be the very cause
            self._catch_up()
        # Half an event has gone out only where bytes are relayed as they come.
        cut = self._watching and (self._mid_event or self._body or self._framer.flush())
        event, framing = self._reader.error_event(error), self._reader.framing
        outgoing = self._framer if self._watching else self._outgoing or framing()
        frame = outgoing.punctuated(framing.error_frame(codec.dumps(event), error.status, self._reader.name_of(event)))
        return self._drain() + (framing.after_half_event if cut else b"") + frame + outgoing.closing()

    def _begin(self) -> None:
        self._round = None
        self._framer = self._reader.framing()
        self._whole: bool | None = None if self._stream else True
        self._body.clear()
        self._last = b""
        self._reader.start_round()

    def _begin_next(self) -> None:
        self._turn.next_round()
        self._begin()

    def _punctuated(self, frames: bytes) -> bytes:
        return self._outgoing.punctuated(frames) if self._outgoing and frames else frames

    def _drain(self) -> bytes:
        ready = b"".join(self._unsent)
        self._unsent.clear()
        return ready

    def _catch_up(self) -> None:
        if self._unread:
            unread, self._unread = bytes(self._unread), bytearray()
            self._take(unread)
        self._read_passed()

    def _take(self, chunk: bytes) -> bytes:
        if self._whole is False:
            return self._read_frames(chunk)
        self._body += chunk
        if self._whole is None:
            start = bytes(self._body[:64]).lstrip()
            is_whole = self._reader.framing.is_whole_body(start)
            self._whole = is_whole if len(self._body) < 64 else bool(is_whole)
        return self._as_stream() if self._whole is False or len(self._body) > MAX_EVENT_BYTES else b""

    def _as_stream(self) -> bytes:
        data = bytes(self._body)
        self._whole = False
        self._body.clear()
        self._reader.framing = self._reader.framing.for_stream(data[:64].lstrip())
        self._framer = self._reader.framing()
        self._outgoing = self._outgoing or self._reader.framing()
        return self._read_frames(data)

    def _read_frames(self, chunk: bytes) -> bytes:
        frames, searchable = self._framer.feed(chunk), self._framer.searchable
        for position, frame in enumerate(frames):
            if self._turn.own_tools and not self._turn.earlier_rounds and self._reader.is_plain(searchable(frame)):
                self._passed.append(frame)
                if len(self._passed) >= _BATCH_FRAMES:
                    self._read_passed()
            elif self._turn.own_tools or self._reader.telling.search(searchable(frame)):
                self._read_passed()
                if (ready := self._read_frame(frame)) is not None:
                    frames[position] = ready
        return b"".join(frames)

    def _read_passed(self) -> None:
        for frame in self._passed:
            self._read_frame(frame)
        self._passed.clear()

    def _read_frame(self, frame: bytes) -> bytes | None:
        payload = self._framer.payload(frame)
        event = codec.object_in(payload) if payload else None
        try:
            if event is None:
                return self._reader.on_other(payload, frame)
            return self._reader.on_event(self._reader.unwrapped(event), frame)
        except _ODD_SHAPE:
            return None

    def _end_body(self) -> bytes:
        data = bytes(self._body)
        body = codec.object_in(data)
        if body is None:
            return self._as_stream()
        self._whole, self._last = True, data
        try:
            self._reader.on_body(self._reader.unwrapped(body))
        except _ODD_SHAPE:
            self._turn.failed = True
            return b""
        if self._turn.ended and (self._turn.is_spliced or self._turn.reported_prompt is not None):
            self._last = codec.dumps(body) + (b"\n" if data.endswith(b"\n") else b"")
        return b""

    def _end_stream(self) -> bytes:
        self._read_passed()
        ready = None
        if tail := self._framer.flush():
            self._mid_event = True
            ready = self._read_frame(tail)
            self._turn.broke_off = ready is None and bool(self._framer.payload(tail))
            # An event that broke off may be the start of one of our calls.
            if ready is None and not (self._turn.own_tools and self._framer.payload(tail).startswith(b"{")):
                self._last = tail
        return (ready or b"") + self._reader.on_stream_end()


def sendable_arguments(arguments: Any) -> str:
    """Servers refuse a history whose arguments are not a JSON object, and models do write such arguments."""
    text = arguments if isinstance(arguments, str) else codec.dumps(arguments).decode()
    return text if codec.object_in(text.encode()) is not None else "{}"
