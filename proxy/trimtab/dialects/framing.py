"""Cuts a byte stream into events. The frames, joined, are always the bytes that came in."""

import re

MAX_EVENT_BYTES = 64 << 20

# A line ends in CRLF, LF or CR. Each branch starts with a plain byte, so the search can skip ahead to one.
_BLANK_LINE = re.compile(rb"\n(?:\n|\r\n?)|\r(?:\n\n|\n?\r\n?)")
_LONGEST_SEPARATOR = 4
_IN_STRING, _IN_OBJECT = re.compile(rb'["\\]'), re.compile(rb'["{}]')


class Framer:
    """Frames NDJSON. An event past the limit comes out in pieces, which no reader understands and so pass through."""

    content_type = b"application/x-ndjson"
    after_half_event = b"\n\n"  # what lets a client read an error that follows half an event
    is_binary = False  # nothing can follow half a frame, so only whole ones may reach a client

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        self._max_event_bytes = max_event_bytes
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> list[bytes]:
        if not self._buffer and self._is_one_frame(chunk):
            return [chunk]
        buffer = self._buffer
        scan_from = max(len(buffer) - _LONGEST_SEPARATOR, 0)
        buffer += chunk
        frames, start = [], 0
        while end := self._end_of_frame(buffer, scan_from):
            frames.append(bytes(buffer[start:end]))
            start = scan_from = end
        del buffer[:start]
        if len(buffer) > self._max_event_bytes:
            frames.append(self.flush())
        return frames

    def flush(self) -> bytes:
        """The last event, if nothing closed it."""
        rest = bytes(self._buffer)
        self._buffer.clear()
        return rest

    @staticmethod
    def payload(frame: bytes) -> bytes:
        return frame

    @staticmethod
    def frame(payload: bytes, event: str = "") -> bytes:
        return payload + b"\n"

    @classmethod
    def error_frame(cls, payload: bytes, status: int, event: str = "") -> bytes:
        """An error in mid-stream, in the form that makes a client's SDK raise."""
        return cls.frame(payload, event)

    @staticmethod
    def searchable(frame: bytes) -> bytes:
        """Bytes in which a search finds the event's JSON, for less than `payload` costs."""
        return frame

    @staticmethod
    def is_whole_body(start: bytes) -> bool | None:
        """Whether a streamed request got a plain body, from its first bytes. None: too early to say."""
        # A body on one line reads the same either way. Only an indented one must not be cut into lines.
        return start.startswith((b"{\n", b"{\r")) if len(start) > 1 else None

    @classmethod
    def for_stream(cls, start: bytes) -> "type[Framer]":
        """The framing of a stream that opens so, where an endpoint has more than one."""
        return cls

    def punctuated(self, frames: bytes) -> bytes:
        """Whole frames on their way to the client, after some were dropped or came from another reply."""
        return frames

    def closing(self) -> bytes:
        """What follows the last frame that `punctuated` gave."""
        return b""

    def _is_one_frame(self, chunk: bytes) -> bool:
        return 0 <= chunk.find(b"\n") == len(chunk) - 1

    def _end_of_frame(self, buffer: bytearray, start: int) -> int:
        return buffer.find(b"\n", start) + 1


class SSEFramer(Framer):
    content_type = b"text/event-stream"

    @staticmethod
    def is_whole_body(start: bytes) -> bool | None:
        return start.startswith(b"{") if start else None

    @staticmethod
    def payload(frame: bytes) -> bytes:
        lines = frame.removeprefix(b"\xef\xbb\xbf").splitlines()
        return b"\n".join([line[5:].removeprefix(b" ") for line in lines if line.startswith(b"data:")])

    @staticmethod
    def frame(payload: bytes, event: str = "") -> bytes:
        name = b"event: %b\n" % event.encode() if event and event.isprintable() else b""
        return b"%bdata: %b\n\n" % (name, payload)

    def _is_one_frame(self, chunk: bytes) -> bool:
        return 0 <= chunk.find(b"\n\n") == len(chunk) - 2 and b"\r" not in chunk

    def _end_of_frame(self, buffer: bytearray, start: int) -> int:
        match = _BLANK_LINE.search(buffer, start)
        # A final CR may be half of a CRLF, so the next byte decides.
        return match.end() if match and (match.end() < len(buffer) or not buffer.endswith(b"\r")) else 0


class ArrayFramer(Framer):
    """Frames one JSON array of objects that grows. A frame is an object, with the bracket or comma before it."""

    content_type = b"application/json"

    def __init__(self, max_event_bytes: int = MAX_EVENT_BYTES) -> None:
        super().__init__(max_event_bytes)
        self._scanned = self._depth = 0
        self._in_string = self._opened = False

    def feed(self, chunk: bytes) -> list[bytes]:
        buffer, frames, start, at = self._buffer, [], 0, self._scanned
        buffer += chunk
        while found := (_IN_STRING if self._in_string else _IN_OBJECT).search(buffer, at):
            at, sign = found.end(), found[0]
            if sign == b"\\":
                at += 1
            elif sign == b'"':
                self._in_string = not self._in_string
            elif self._depth + (step := 1 if sign == b"{" else -1):
                self._depth += step
            else:
                frames.append(bytes(buffer[start:at]))
                start, self._depth, self._opened = at, 0, True
        self._scanned = max(at, len(buffer)) - start
        del buffer[:start]
        if len(buffer) > self._max_event_bytes:
            frames.append(self.flush())
        return frames

    def flush(self) -> bytes:
        """Leaves out the closing bracket, which `closing` gives once no other reply follows."""
        self._scanned = max(self._scanned - len(self._buffer), 0)
        rest = super().flush()
        return b"" if rest.strip() == b"]" and not self._depth else rest

    @staticmethod
    def payload(frame: bytes) -> bytes:
        return frame.lstrip(b"[, \t\r\n")

    @staticmethod
    def frame(payload: bytes, event: str = "") -> bytes:
        return b",\r\n" + payload

    @staticmethod
    def is_whole_body(start: bytes) -> bool | None:
        return start.startswith(b"{") if start else None

    def punctuated(self, frames: bytes) -> bytes:
        opener = b"," if self._opened else b"["
        whole = self.feed(frames)
        return opener + b",".join(map(self.payload, whole)) if whole else b""

    def closing(self) -> bytes:
        return b"]"


class GoogleFramer(SSEFramer):
    """Google's APIs stream events under `alt=sse`, and one array otherwise. An error comes bare, outside any event."""

    @staticmethod
    def payload(frame: bytes) -> bytes:
        return frame if frame.startswith(b"{") else SSEFramer.payload(frame)

    @classmethod
    def error_frame(cls, payload: bytes, status: int, event: str = "") -> bytes:
        # A plain reader of events sees only the first, and Google's JavaScript SDK raises only on the second.
        return cls.frame(payload) + payload

    @classmethod
    def for_stream(cls, start: bytes) -> type[Framer]:
        return ArrayFramer if start.startswith(b"[") else cls
