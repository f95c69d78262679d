"""What every dialect's reply shares: framing, rounds, and what is held back until the last round is known."""

import re
import secrets
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from trimtab.conversation.model import Call
from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError, Round, Usage
from trimtab.dialects.codec import Json, as_count, as_text
from trimtab.dialects.framing import MAX_EVENT_BYTES, Framer, SSEFramer

# What reading an event of an unexpected shape raises. Such an event is junk, and junk passes through.
_ODD_SHAPE = (AttributeError, LookupError, TypeError, ValueError)
# What goes on unchanged is read afterwards, in batches, at a fraction of the cost. The client never waits for one.
_BATCH_BYTES = 8 << 10
_BATCH_FRAMES = 40


@dataclass(slots=True)
class Reading:
    """What one round has said so far."""

    ended: bool = False
    failed: bool = False
    broke_off: bool = False  # the stream ended within an event
    usage: Usage = field(default_factory=Usage)
    texts: list[str] = field(default_factory=list)
    client_calls: list[Call] = field(default_factory=list)
    own_calls: list[Call] = field(default_factory=list)
    ending: list[bytes] = field(default_factory=list)  # sent only if no round follows


class Splicer(ABC):
    """Implements `Reply`. Without own tools a stream's text is not read, so `Round.text` is empty."""

    framer_type: ClassVar[type[Framer]] = SSEFramer
    # Without own tools, only the events that match are parsed.
    telling: ClassVar[re.Pattern[bytes]]

    def __init__(
        self, *, stream: bool, own_tools: frozenset[str], reported_prompt: int | None, hide_usage: bool = False
    ) -> None:
        self.own_tools = own_tools
        self.reported_prompt = reported_prompt
        self.hide_usage = hide_usage
        self.earlier_rounds = 0
        self.earlier_output = 0
        self._stream = stream
        self._watching = not own_tools and reported_prompt is None and not hide_usage
        self._unsent: list[bytes] = []
        self._mid_event = False
        self._round: Round | None = None
        self._body = bytearray()
        self._unread = bytearray()  # of a reply that we only watch
        self._passed: list[bytes] = []  # plain frames that went on unread
        self._begin()

    @abstractmethod
    def start_round(self) -> None:
        """Resets the dialect's own state for one round."""

    @abstractmethod
    def on_event(self, event: Json, frame: bytes) -> bytes:
        """Reads one event of a stream, and gives what the client may have now."""

    @abstractmethod
    def on_body(self, body: Json) -> None:
        """Reads an unstreamed reply, and changes it in place to what the client gets if no round follows."""

    @abstractmethod
    def hidden_turn(self) -> bytes:
        """`Round.wire`, for a round with own calls."""

    @abstractmethod
    def error_event(self, error: ProxyError) -> bytes: ...

    @abstractmethod
    def is_plain(self, frame: bytes) -> bool:
        """In a first round: whether `on_event` would surely give this frame back, so that it can be read later."""

    def on_other(self, payload: bytes, frame: bytes) -> bytes | None:
        """An event that is not a JSON object. None: it means nothing to this dialect."""
        return None

    def on_stream_end(self) -> bytes:
        return b""

    def is_whole_body(self, start: bytes) -> bool | None:
        """Whether a streamed request got a plain body, from its first bytes. None: too early to say."""
        return start.startswith(b"{") if start else None

    def feed(self, chunk: bytes) -> bytes:
        if self._round:
            self._begin_next(self._round)
        if self._watching:
            self._unread += chunk
            if len(self._unread) > _BATCH_BYTES:
                self._catch_up()
        ready = chunk if self._watching else self._take(chunk)
        if not self._stream:
            self._unsent.append(ready)
            return b""
        return self._drain() + ready if self._unsent else ready

    @property
    def ended(self) -> bool:
        return self.reading.ended

    def end_round(self) -> Round:
        if self._round:
            self._begin_next(self._round)
        self._catch_up()
        ready = self._end_body() if self._body else b""
        ready += self._end_stream()
        if not self._watching:
            self._unsent.append(ready)
        reading = self.reading
        self._round = Round(
            complete=reading.ended and not reading.failed,
            usage=reading.usage,
            failed=reading.failed,
            text="".join(reading.texts) if self._whole or self.own_tools else "",
            client_calls=tuple(reading.client_calls),
            own_calls=tuple(reading.own_calls),
            wire=self.hidden_turn() if reading.own_calls else b"",
        )
        return self._round

    def finish(self) -> bytes:
        last = self._round or self.end_round()
        if not self._watching:
            self._unsent += self.reading.ending if last.complete else ()
            self._unsent.append(self._last)
        return self._drain()

    def abort(self, error: ProxyError) -> bytes:
        self._catch_up()
        # Half an event has gone out only where bytes are relayed as they come.
        cut = self._watching and (self._mid_event or self._body or self._framer.flush())
        return self._drain() + (b"\n\n" if cut else b"") + self.error_event(error)

    def is_own(self, name: Any) -> bool:
        return isinstance(name, str) and name in self.own_tools

    def note_call(self, name: Any, arguments: Any, holder: Json, id_key: str) -> bool:
        """Records a call and says whether it is ours. Ours gets an id in `holder` if the upstream gave none."""
        own = self.is_own(name)
        if own and not as_text(holder.get(id_key)):
            holder[id_key] = f"call_{secrets.token_hex(8)}"
        call = Call(as_text(name), codec.canonical_arguments(arguments), as_text(holder.get(id_key)))
        (self.reading.own_calls if own else self.reading.client_calls).append(call)
        return own

    def restate(self, usage: Json, prompt_key: str, output_key: str) -> bool:
        """Makes `usage` show the reported prompt and all rounds' output, and says whether that changed it."""
        before = dict(usage)
        if self.reported_prompt is not None:
            usage[prompt_key] = self.reported_prompt
        if self.earlier_output:
            usage[output_key] = (as_count(usage.get(output_key)) or 0) + self.earlier_output
        if usage != before and "total_tokens" in usage:
            usage["total_tokens"] = sum(as_count(usage.get(key)) or 0 for key in (prompt_key, output_key))
        return usage != before

    def write(self, event: Json) -> bytes:
        return self.framer_type.frame(codec.dumps(event), as_text(event.get("type")))

    def hold(self, frame: bytes) -> bytes:
        self.reading.ending.append(frame)
        return b""

    def _begin(self) -> None:
        self.reading = Reading()
        self._round = None
        self._framer = self.framer_type()
        self._whole: bool | None = None if self._stream else True
        self._body.clear()
        self._last = b""
        self.start_round()

    def _begin_next(self, previous: Round) -> None:
        self.earlier_rounds += 1
        self.earlier_output += previous.usage.completion or 0
        self._begin()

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
            self._whole = self.is_whole_body(start) if len(self._body) < 64 else bool(self.is_whole_body(start))
        return self._as_stream() if self._whole is False or len(self._body) > MAX_EVENT_BYTES else b""

    def _as_stream(self) -> bytes:
        data = bytes(self._body)
        self._whole = False
        self._body.clear()
        return self._read_frames(data)

    def _read_frames(self, chunk: bytes) -> bytes:
        frames = self._framer.feed(chunk)
        for position, frame in enumerate(frames):
            if self.own_tools and not self.earlier_rounds and self.is_plain(frame):
                self._passed.append(frame)
                if len(self._passed) >= _BATCH_FRAMES:
                    self._read_passed()
            elif self.own_tools or self.telling.search(frame):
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
            return self.on_other(payload, frame) if event is None else self.on_event(event, frame)
        except _ODD_SHAPE:
            return None

    def _end_body(self) -> bytes:
        data = bytes(self._body)
        body = codec.object_in(data)
        if body is None:
            return self._as_stream()
        self._whole, self._last = True, data
        try:
            self.on_body(body)
        except _ODD_SHAPE:
            self.reading.failed = True
            return b""
        if self.reading.ended and (self.reading.own_calls or self.earlier_rounds or self.reported_prompt is not None):
            self._last = codec.dumps(body) + (b"\n" if data.endswith(b"\n") else b"")
        return b""

    def _end_stream(self) -> bytes:
        self._read_passed()
        ready = None
        if tail := self._framer.flush():
            self._mid_event = True
            ready = self._read_frame(tail)
            self.reading.broke_off = ready is None and bool(self._framer.payload(tail))
            # An event that broke off may be the start of one of our calls.
            if ready is None and not (self.own_tools and self._framer.payload(tail).startswith(b"{")):
                self._last = tail
        return (ready or b"") + self.on_stream_end()


def sendable_arguments(arguments: Any) -> str:
    """Servers refuse a history whose arguments are not a JSON object, and models do write such arguments."""
    text = arguments if isinstance(arguments, str) else codec.dumps(arguments).decode()
    return text if codec.object_in(text.encode("utf-8", "backslashreplace")) is not None else "{}"
