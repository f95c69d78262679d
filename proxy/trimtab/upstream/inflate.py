"""Undoes gzip and deflate as the bytes arrive."""

import zlib
from collections.abc import Iterator

ENCODINGS = frozenset([b"gzip", b"x-gzip", b"deflate"])
PIECE_BYTES = 64 << 10


class Inflater:
    """Raises `zlib.error` for damaged input."""

    def __init__(self, encoding: bytes) -> None:
        self._gzip = encoding != b"deflate"
        self._head = b""
        self._member: zlib._Decompress | None = None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        data, self._head = self._head + chunk, b""
        piece = b""
        # A full piece may leave output behind even when all of the input is used.
        while data or (len(piece) == PIECE_BYTES and self._member):
            if self._member is None:
                if len(data) < 2:
                    self._head = data
                    return
                self._member = zlib.decompressobj(self._window_bits(data))
            piece = self._member.decompress(data, PIECE_BYTES)
            data = self._member.unconsumed_tail
            if self._member.eof:
                data, self._member = self._member.unused_data, None
            if piece:
                yield piece

    def finish(self) -> None:
        if self._member or self._head:
            raise zlib.error("the stream is cut off")

    def _window_bits(self, head: bytes) -> int:
        if self._gzip:
            return 16 + zlib.MAX_WBITS
        # Some servers send `deflate` without the zlib header that it should have.
        has_header = head[0] & 0x0F == zlib.DEFLATED and int.from_bytes(head[:2]) % 31 == 0
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
