"""The stored form of one request's changes.

They are compressed against the client's messages that they quote, so a kept line of a result is stored as its place in
the history. What is left over, such as our marks and the model's hidden turns, is encrypted with a key that comes from
the history. So the store holds nothing that someone without the history can read, or someone with it does not have.
"""

import secrets
import sys
from collections.abc import Collection, Sequence
from hashlib import shake_256

import msgspec
from msgspec import Struct

from trimtab.conversation.model import Message, Role
from trimtab.engine.journal.chain import Chain
from trimtab.rewrite.edits import Change

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

NONCE_BYTES = 12
# Zstandard's least window, and the largest that it reads without being told to.
_WINDOW_LOGS = (10, 27)
_decode = msgspec.msgpack.Decoder(list[Change]).decode


class UnreadableEntry(Exception):
    """An entry is damaged, or a later release wrote it."""


class JournalEntry(Struct, frozen=True, array_like=True, gc=False):
    nonce: bytes  # random, so it names the journal that ends in this entry too
    step: int  # whose secret encrypts it
    quoted: tuple[int, ...]  # the client's messages that it is compressed against
    data: bytes


def packed(changes: Sequence[Change], step: int, quoted: Collection[int], chain: Chain) -> JournalEntry:
    messages = chain.conversation.messages
    # A system prompt may have a clock in it, and so read otherwise next time.
    sources = tuple(sorted(index for index in quoted if messages[index].role is not Role.SYSTEM))
    plain, history, nonce = (
        msgspec.msgpack.encode(changes),
        _text_of(sources, messages),
        secrets.token_bytes(NONCE_BYTES),
    )
    window_log = min(max((len(plain) + len(history)).bit_length(), _WINDOW_LOGS[0]), _WINDOW_LOGS[1])
    parameter = zstd.CompressionParameter
    options = {parameter.checksum_flag: 1, parameter.window_log: window_log}
    options[parameter.enable_long_distance_matching] = len(history) > 1 << 20
    data = zstd.compress(plain, options=options, zstd_dict=_as_prefix(history))  # type: ignore[arg-type]
    return JournalEntry(nonce, step, sources, _ciphered(data, chain.secret(step), nonce))


def unpacked(entry: JournalEntry, chain: Chain) -> list[Change]:
    try:
        history = _text_of(entry.quoted, chain.conversation.messages)
        data = _ciphered(entry.data, chain.secret(entry.step), entry.nonce)
        return _decode(zstd.decompress(data, zstd_dict=_as_prefix(history)))
    except (zstd.ZstdError, msgspec.DecodeError, IndexError):
        raise UnreadableEntry from None


def _text_of(sources: Sequence[int], messages: Sequence[Message]) -> bytes:
    quoted = (messages[index] for index in sources)
    return "\n".join(part for each in quoted for part in (each.text, *(call.arguments for call in each.calls))).encode()


def _as_prefix(history: bytes) -> tuple[zstd.ZstdDict, int] | None:
    return zstd.ZstdDict(history, is_raw=True).as_prefix if len(history) >= 8 else None  # the least that it takes


def _ciphered(data: bytes, secret: bytes, nonce: bytes) -> bytes:
    """Encrypts or decrypts, with SHAKE256 as a stream cipher. The frame's checksum shows a wrong key."""
    stream = shake_256(secret + nonce).digest(len(data))
    return (int.from_bytes(data) ^ int.from_bytes(stream)).to_bytes(len(data))
