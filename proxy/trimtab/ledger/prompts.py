"""What `record: prompts` keeps: both prompts, and the text before and after each cut, with secrets masked."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.decision import Decision
from trimtab.conversation.model import Message, digest_of
from trimtab.dialects import codec
from trimtab.ledger.changes import Change, shortened, source_of
from trimtab.notes.sensitive import mask

MAX_BODY_BYTES = 16 << 20
MASKED_CACHE_BYTES = 16 << 20
SHORT_VALUE_CHARS = 500
SOURCE_CHARS = 200

_MEDIA = re.compile(r"(?:data:[\w/+.-]{1,100};base64,)?[A-Za-z0-9+/]{1000,}={0,2}")


class Prompts(Struct):
    received: Any  # None in the small copy that outlasts the whole prompts, whose changes are shortened
    sent: Any  # None also if the request was refused
    changes: list[Change]
    sender: str = ""  # as in `Caller`

    @property
    def is_whole(self) -> bool:
        return self.received is not None

    def as_json(self) -> dict[str, Any]:
        whole = {"received": self.received, "sent": self.sent} if self.is_whole else {}
        return whole | {"changes": msgspec.to_builtins(self.changes)}


class Exchange(NamedTuple):
    """What a request leaves for `Masker.packed`, which runs later."""

    received: bytes  # empty if the prompts are too large to keep
    sent: bytes | None
    messages: Sequence[Message]
    allow_contacts: bool
    sender: str


class Masker:
    """A history comes again with each step, so each text is searched once."""

    def __init__(self) -> None:
        self._known: BoundedCache[tuple[bytes, bool], tuple[str | None]] = BoundedCache(MASKED_CACHE_BYTES)

    def packed(self, exchange: Exchange, decisions: Sequence[Decision]) -> dict[str, bytes]:
        """The body of a row for each kind of pool. `decisions` are those of the request's entry, in its order."""

        def masked(text: str) -> str:
            return self._text(text, exchange.allow_contacts)

        # A secret is masked before its text is shortened: half of one would not be recognised.
        changes = [
            Change(masked(one.subject), source[:SOURCE_CHARS], masked(one.before), masked(one.after), place)
            for place, one in enumerate(decisions)
            if one.before != one.after
            for source in [masked(source_of(one.subject, exchange.messages))]
        ]
        rows = {"cuts": Prompts(None, None, shortened(changes), exchange.sender)} if changes else {}
        if exchange.received:
            received, sent = (
                None if body is None else self._value(codec.plain(codec.object_in(body)), exchange.allow_contacts)
                for body in (exchange.received, exchange.sent)
            )
            rows["prompts"] = Prompts(received, sent, changes, exchange.sender)
        return {kind: zlib.compress(msgspec.json.encode(row), 3) for kind, row in rows.items()}

    def _value(self, value: Any, contacts: bool, name: str = "") -> Any:
        if isinstance(value, dict):
            return {self._text(key, contacts): self._value(item, contacts, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, contacts, name) for item in value]
        if not isinstance(value, str):
            return value
        if _MEDIA.fullmatch(value):
            return f"[{len(value):,} characters of base64 left out]"
        # Only its member's name shows that "hunter2" is a password.
        if name and len(value) <= SHORT_VALUE_CHARS:
            named = self._text(f"{name}: {value}", contacts)
            if named.startswith(f"{name}: "):
                return named[len(name) + 2 :]
        return self._text(value, contacts)

    def _text(self, text: str, contacts: bool) -> str:
        key = digest_of(text), contacts
        if (known := self._known.get(key)) is None:
            clean = mask(text, allow_contacts=contacts)[0]
            known = (None if clean == text else clean,)
            self._known.put(key, known, len(known[0] or ""))
        return text if known[0] is None else known[0]


def unpacked(data: bytes) -> Prompts:
    return msgspec.json.decode(zlib.decompress(data), type=Prompts)
