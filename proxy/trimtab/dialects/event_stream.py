"""AWS's binary event streams.

A frame is its length, its headers' length and a CRC32 of those; then the headers, the payload, and a CRC32 of it all.
"""

import base64
import struct
import zlib

from trimtab.dialects import codec
from trimtab.dialects.base import ProxyError
from trimtab.dialects.codec import as_text
from trimtab.dialects.framing import Framer, SSEFramer

_PRELUDE, _CHECKSUM = struct.Struct(">III"), struct.Struct(">I")
_OVERHEAD = _PRELUDE.size + _CHECKSUM.size
_BYTES, _STRING = 6, 7  # the types of a header's value that state their own length
_FIXED_SIZES = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}
# The kinds that both of Bedrock's streams declare.
_EXCEPTIONS = {400: "validationException", 429: "throttlingException", 503: "serviceUnavailableException"}


class EventStreamFramer(Framer):
    """An event is given as `{its type: its payload}`, and an exception in the shape of Anthropic's error event."""

    content_type = b"application/vnd.amazon.eventstream"
    after_half_event = b""
    is_binary = True

    def feed(self, chunk: bytes) -> list[bytes]:
        """Raises a 502 at a damaged frame, once the sound ones before it have been given."""
        self._buffer += chunk
        frames, start = [], 0
        try:
            while frame := self._frame_at(start):
                frames.append(frame)
                start += len(frame)
        except ProxyError:
            if not frames:
                raise
        del self._buffer[:start]
        return frames

    @staticmethod
    def is_whole_body(start: bytes) -> bool | None:
        return SSEFramer.is_whole_body(start)

    @staticmethod
    def payload(frame: bytes) -> bytes:
        name, payload = _opened(frame)
        return codec.join_members({name: payload}) if name else payload

    @staticmethod
    def frame(payload: bytes, event: str = "") -> bytes:
        [(name, inner)] = codec.members(payload).items()
        return _frame("event", name, bytes(inner))

    @classmethod
    def error_frame(cls, payload: bytes, status: int, event: str = "") -> bytes:
        return _frame("exception", _EXCEPTIONS.get(status, "modelStreamErrorException"), payload)

    def _frame_at(self, start: int) -> bytes:
        """Empty until all of it has come."""
        buffer = self._buffer
        if len(buffer) - start < _PRELUDE.size:
            return b""
        size, headers_size, checksum = _PRELUDE.unpack_from(buffer, start)
        if zlib.crc32(buffer[start : start + _PRELUDE.size - _CHECKSUM.size]) != checksum:
            raise _damaged("the checksum of a frame's length is wrong")
        if not headers_size + _OVERHEAD <= size <= self._max_event_bytes:
            raise _damaged(f"a frame states an impossible length, {size:,} bytes")
        if len(buffer) - start < size:
            return b""
        frame = bytes(buffer[start : start + size])
        if _CHECKSUM.pack(zlib.crc32(frame[: -_CHECKSUM.size])) != frame[-_CHECKSUM.size :]:
            raise _damaged("a frame's checksum is wrong")
        return frame


class ChunkFramer(EventStreamFramer):
    """InvokeModel's stream: each `chunk` holds one of the model's own events, in base64."""

    @staticmethod
    def payload(frame: bytes) -> bytes:
        name, payload = _opened(frame)
        if not name:
            return payload
        try:
            return base64.b64decode(as_text((codec.object_in(payload) or {}).get("bytes")))
        except ValueError:
            return b""

    @staticmethod
    def searchable(frame: bytes) -> bytes:
        return ChunkFramer.payload(frame)

    @staticmethod
    def frame(payload: bytes, event: str = "") -> bytes:
        return _frame("event", "chunk", b'{"bytes":"%b"}' % base64.b64encode(payload))


def _damaged(cause: str) -> ProxyError:
    return ProxyError(502, "upstream_error", f"trimtab: the upstream's event stream is damaged: {cause}.")


def _opened(frame: bytes) -> tuple[str, bytes]:
    """An event's type and payload. No type for an error, and no payload either for what cannot be read."""
    try:
        size, headers_size, _ = _PRELUDE.unpack_from(frame)
        headers = _headers(frame[_PRELUDE.size : _PRELUDE.size + headers_size])
    except (struct.error, LookupError):
        return "", b""
    payload = frame[_PRELUDE.size + headers_size : -_CHECKSUM.size]
    if size != len(frame):
        return "", b""
    if headers.get(":message-type", "event") == "event":
        return headers.get(":event-type", ""), payload
    said = codec.object_in(payload) or {}
    message = as_text(said.get("message") or said.get("Message")) or headers.get(":error-message", "")
    kind = headers.get(":exception-type") or headers.get(":error-code", "")
    return "", codec.dumps({"type": "error", "error": {"type": kind, "message": message}})


def _headers(data: bytes) -> dict[str, str]:
    """Those whose value is a string."""
    headers, at = {}, 0
    while at < len(data):
        end = at + 1 + data[at]
        name, kind, at = data[at + 1 : end], data[end], end + 1
        if kind in (_BYTES, _STRING):
            size, at = int.from_bytes(data[at : at + 2]), at + 2
        else:
            size = _FIXED_SIZES[kind]
        if kind == _STRING:
            headers[name.decode(errors="replace")] = data[at : at + size].decode(errors="replace")
        at += size
    return headers


def _frame(kind: str, name: str, payload: bytes) -> bytes:
    values = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    pairs = ((key.encode(), value.encode()) for key, value in values.items())
    headers = b"".join(b"%c%b%c%b%b" % (len(key), key, _STRING, len(value).to_bytes(2), value) for key, value in pairs)
    lengths = struct.pack(">II", _OVERHEAD + len(headers) + len(payload), len(headers))
    frame = lengths + _CHECKSUM.pack(zlib.crc32(lengths)) + headers + payload
    return frame + _CHECKSUM.pack(zlib.crc32(frame))
