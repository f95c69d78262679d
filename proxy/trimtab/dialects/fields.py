"""The top level of a request's body."""

from collections.abc import Callable
from copy import copy
from typing import Any

from trimtab.dialects import codec
from trimtab.dialects.base import Unreadable
from trimtab.dialects.blobs import lifted, restored
from trimtab.dialects.codec import Encoded, as_count
from trimtab.dialects.images import image_rule
from trimtab.dialects.pieces import Merger, Piece, Reader, ReadMessage, cached_pieces, read_array


class Fields:
    """A body's top level. Values stay encoded until they are asked for, and keep their bytes unless they are set."""

    def __init__(self, encoded: dict[str, Encoded], enclose: Callable[[bytes], bytes] = bytes) -> None:
        self.encoded = encoded
        self.enclose = enclose  # gives the whole body, where the endpoint wraps this object
        self.model = ""  # wherever the endpoint names it
        self.blobs: dict[bytes, memoryview] = {}  # those that `pieces` left out

    def copy(self) -> "Fields":
        twin = copy(self)
        twin.encoded = dict(self.encoded)
        return twin

    def within(self, key: str) -> "Fields":
        """The object under `key`, which is written back in its place."""
        if key not in self.encoded:
            raise Unreadable(f"`{key}` is missing")

        def enclose(inner: bytes) -> bytes:
            return self.enclose(codec.join_members(self.encoded | {key: inner}))

        return Fields(codec.members(bytes(self.encoded[key])), enclose)

    def body(self) -> bytes:
        return self.enclose(restored(codec.join_members(self.encoded), self.blobs))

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

    def pieces(self, key: str, read: ReadMessage, merge: Merger = list) -> list[Piece]:
        if key not in self.encoded:
            raise Unreadable(f"`{key}` is missing")
        array, blobs = lifted(self.encoded[key])
        self.blobs.update(blobs)
        return read_array(Reader(read, image_rule(self.model)), array, self.blobs, merge)

    def system(self, key: str, read: Callable[[Any], Piece]) -> tuple[Piece, ...]:
        """A system prompt that lives beside the messages."""
        encoded = bytes(self.encoded.get(key, b""))
        return cached_pieces((read, encoded), len(encoded), lambda: (read(value),) if (value := self.get(key)) else ())
