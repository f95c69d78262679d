"""Keeps large base64 strings out of all that is parsed, edited and cached.

A history of screenshots is nearly all such strings. Each is swapped for a short name while the request is worked on,
and is copied once, from the client's body straight into the body that we send.
"""

import hashlib
import re
import secrets
from collections.abc import Mapping

from trimtab.dialects.codec import Encoded

LEAST_BYTES = 16 << 10
# No client can write a name, and none leaves the process.
_PREFIX = secrets.token_hex(12).encode()
_HASH_CHARS = 64
_BASE64 = re.compile(rb"[A-Za-z0-9+/\\]{128}")
# Matches only within a string: what follows a closing quote is punctuation.
_OPENING = re.compile(rb'(?:data:[^,"]{0,200},)?[A-Za-z0-9+/\\]{16}')

Blobs = Mapping[bytes, memoryview]


def lifted(encoded: Encoded) -> tuple[bytes, Blobs]:
    """The JSON with names in place of its blobs, and the blobs, which are views of `encoded`."""
    data, view = bytes(encoded), memoryview(encoded)
    parts: list[bytes | memoryview] = []
    blobs, copied, position = {}, 0, LEAST_BYTES
    while position < len(data):
        end = position
        if _BASE64.match(data, position):
            start, end = data.rfind(b'"', 0, position) + 1, data.find(b'"', position)
            if end < 0:
                break
            if start and end - start >= LEAST_BYTES and _OPENING.match(data, start) and data[end - 1] != ord("\\"):
                name = hashlib.sha256(view[start:end]).hexdigest().encode()
                blobs[name] = view[start:end]
                parts += (view[copied:start], _PREFIX, name)
                copied = end
        position = end + LEAST_BYTES
    return b"".join([*parts, view[copied:]]) if blobs else data, blobs


def restored(data: bytes, blobs: Blobs) -> bytes:
    if not blobs:
        return data
    first, *rest = data.split(_PREFIX)
    parts: list[bytes | memoryview] = [first]
    for part in rest:
        parts += (blobs[part[:_HASH_CHARS]], memoryview(part)[_HASH_CHARS:])
    return b"".join(parts)
