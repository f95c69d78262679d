"""What `record: prompts` keeps: both prompts, and the text before and after each cut, with secrets masked."""

import re
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from trimtab.conversation.cache import BoundedCache
from trimtab.conversation.model import Conversation, Message, digest_of
from trimtab.dialects import codec
from trimtab.notes.sensitive import mask
from trimtab.rewrite.state import FoldState, Form
from trimtab.rewrite.write.marks import resolve

MAX_BODY_BYTES = 16 << 20
MASKED_CACHE_BYTES = 16 << 20
SHORT_VALUE_CHARS = 500
SOURCE_CHARS = 200

_MEDIA = re.compile(r"(?:data:[\w/+.-]{1,100};base64,)?[A-Za-z0-9+/]{1000,}={0,2}")


class Change(Struct):
    subject: str  # of a decision
    source: str  # the call that gave the text, or who said it
    before: str
    after: str


class Prompts(Struct):
    received: Any
    sent: Any  # None if the request was refused
    changes: list[Change]
    sender: str = ""  # as in `Caller`


class Exchange(NamedTuple):
    """What a request leaves for `Masker.packed`, which runs later."""

    received: bytes
    sent: bytes | None
    conversation: Conversation
    state: FoldState | None
    allow_contacts: bool
    sender: str


class Masker:
    """A history comes again with each step, so each text is searched once."""

    def __init__(self) -> None:
        self._known: BoundedCache[tuple[bytes, bool], tuple[str | None]] = BoundedCache(MASKED_CACHE_BYTES)

    def packed(self, exchange: Exchange, subjects: Sequence[str]) -> bytes:
        def masked(text: str) -> str:
            return self._text(text, exchange.allow_contacts)

        received, sent = (
            None if body is None else self._value(codec.plain(codec.object_in(body)), exchange.allow_contacts)
            for body in (exchange.received, exchange.sent)
        )
        changes = [
            Change(change.subject, masked(change.source)[:SOURCE_CHARS], masked(change.before), masked(change.after))
            for subject in dict.fromkeys(subjects)
            if exchange.state and (change := _change(subject, exchange.conversation, exchange.state))
        ]
        return zlib.compress(msgspec.json.encode(Prompts(received, sent, changes, exchange.sender)), 3)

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
            clean = mask(text.encode(errors="replace").decode(), allow_contacts=contacts)[0]
            known = (None if clean == text else clean,)
            self._known.put(key, known, len(known[0] or ""))
        return text if known[0] is None else known[0]


def unpacked(data: bytes) -> Prompts:
    return msgspec.json.decode(zlib.decompress(data), type=Prompts)


def _change(subject: str, conversation: Conversation, state: FoldState) -> Change | None:
    if subject.endswith(("tools pruned", "tools added")):
        before = "\n".join(tool.name for tool in conversation.toolset.tools)
        return Change(subject, "the tools", before, "\n".join(offer.tool.name for offer in state.offers))
    if subject == "results":
        cleared = [slot for slot in state.slots if slot.form is Form.CLEARED]
        before, after = "\n\n".join(one.original.text for one in cleared), "\n\n".join(one.body for one in cleared)
        return Change(subject, "all results cleared so far", before, after)
    refs = subject.split()
    if not (spans := [span for ref in refs if (span := resolve(ref, conversation.messages))]):
        return None
    span = spans[0]
    if "-" in subject:
        before = "\n\n".join(_spoken(conversation.messages[index]) for span in spans for index in span)
        standing = [slot.body for slot in state.slots if slot.ref in refs] or [slot.recap for slot in state.slots]
        after = "\n\n".join(filter(None, standing))
        return Change(subject, f"messages {span.start + 1} to {spans[-1].stop}", before, after)
    original = conversation.messages[span.start]
    slot = next((slot for slot in state.slots if slot.entry.source == span.start), None)
    source = f"{slot.call.name} {slot.call.arguments}" if slot and slot.call else original.role.value
    return Change(subject, source, original.text, slot.entry.message.text if slot else "")


def _spoken(message: Message) -> str:
    calls = [f"{call.name} {call.arguments}" for call in message.calls]
    return "\n".join(filter(None, [f"{message.role.value}:", message.text, *calls]))
