"""Undoes gzip, deflate and zstd as the bytes arrive, in pieces of a bounded size."""

import sys
import zlib
from collections.abc import Iterator

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

ENCODINGS = frozenset([b"gzip", b"x-gzip", b"deflate", b"zstd"])
PIECE_BYTES = 64 << 10


class Damaged(Exception):
    """The bytes are cut off, or are not what their encoding says."""


class Inflater:
    """Raises `Damaged`. A stream may be several members or frames in a row."""

    def __init__(self, encoding: bytes) -> None:
        self._encoding = encoding
        self._head = b""
        self._member: zlib._Decompress | None = None
        self._frame: zstd.ZstdDecompressor | None = None

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        try:
            yield from filter(None, self._from_zstd(chunk) if self._encoding == b"zstd" else self._from_zlib(chunk))
        except (zlib.error, zstd.ZstdError):
            raise Damaged from None

    def finish(self) -> None:
        if self._member or self._frame or self._head:
            raise Damaged

    def _from_zstd(self, data: bytes) -> Iterator[bytes]:
        while data or (self._frame and not self._frame.needs_input):
            self._frame = self._frame or zstd.ZstdDecompressor()
            piece, data = self._frame.decompress(data, PIECE_BYTES), b""
            if self._frame.eof:
                data, self._frame = self._frame.unused_data, None
            yield piece

    def _from_zlib(self, chunk: bytes) -> Iterator[bytes]:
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
            yield piece

    def _window_bits(self, head: bytes) -> int:
        if self._encoding != b"deflate":
            return 16 + zlib.MAX_WBITS
        # Some servers send `deflate` without the zlib header that it should have.
        has_header = head[0] & 0x0F == zlib.DEFLATED and int.from_bytes(head[:2]) % 31 == 0
        return zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS
