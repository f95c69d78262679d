"""The top level of a request's body."""

from typing import Any

from trimtab.conversation.model import Role
from trimtab.dialects import codec
from trimtab.dialects.base import Unreadable
from trimtab.dialects.blobs import lifted
from trimtab.dialects.breakpoints import breakpoints_in
from trimtab.dialects.codec import Encoded, as_count
from trimtab.dialects.content import message_of
from trimtab.dialects.images import image_rule
from trimtab.dialects.pieces import Merger, Piece, Reader, ReadMessage, cached_pieces, read_array


class Fields:
    """A body's top level. Values stay encoded until they are asked for, and keep their bytes unless they are set."""

    def __init__(self, encoded: dict[str, Encoded], blobs: dict[bytes, memoryview] | None = None) -> None:
        self.encoded = encoded
        self.blobs = {} if blobs is None else blobs  # those that `pieces` left out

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
        return read_array(Reader(read, image_rule(self.text("model"))), array, self.blobs, merge)


def read_system(fields: Fields, key: str) -> tuple[Piece, ...]:
    """A system prompt that lives beside the messages."""

    def read() -> tuple[Piece, ...]:
        content = fields.get(key)
        return (Piece(message_of(Role.SYSTEM, content), b"", breakpoints_in({"content": content})),) if content else ()

    encoded = bytes(fields.encoded.get(key, b""))
    return cached_pieces((key, encoded), len(encoded), read)
