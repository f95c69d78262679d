"""A note's way into the store and back: checked, filtered, encoded."""

import hashlib
import json
import re
import secrets
from dataclasses import replace

from trimtab.notes.notes import MAX_LABEL_CHARS, Draft, Note, NoteError, Saved, check_size, parse_kind
from trimtab.notes.sensitive import mask
from trimtab.store.base import NoteRow

_SIGNED_ID = re.compile(r"([0-9a-f]{16})\.k([0-9a-f]{16})")


def filtered(note: Note, *, allow_contacts: bool) -> Saved:
    """The note as it may be stored. Raises NoteError."""
    _check(note)
    found: list[str] = []

    def clean(text: str) -> str:
        text, names = mask(text, allow_contacts=allow_contacts) if text else (text, [])
        found.extend(names)
        return text

    key = clean(note.key)
    safe = replace(
        note,
        kind=parse_kind(note.kind),
        text=clean(note.text),
        source=clean(note.source),
        status=clean(note.status),
        evidence=clean(note.evidence),
        tags=tuple(dict.fromkeys(map(clean, note.tags))),
        # Keys that differ only in what was masked must stay different, or one note would replace the other.
        key=key if key == note.key else f"{key}~{fingerprint(note.key)[:8]}",
    )
    _check(safe)
    return Saved(safe, tuple(dict.fromkeys(found)))


def encoded(note: Note) -> NoteRow:
    # The sender is part of the slot, or a stranger could replace a note by its labels and its key.
    slot = fingerprint(note.user, note.conversation, note.key, *filter(None, [note.sender])) if note.key else ""
    body = json.dumps(note.as_json(), ensure_ascii=False, separators=(",", ":"))
    return NoteRow(note.id, slot, note.automatic, body.encode("utf-8", "surrogatepass"))


def decoded(body: bytes) -> Note:
    return Note.from_json(json.loads(body))


def new_id(sender: str) -> str:
    """A sender's note says in its id whose it is: a conversation may quote it long after it has left the store."""
    random = secrets.token_hex(8)
    return f"{random}.k{fingerprint(random, sender)[:16]}" if sender else random


def is_anothers(note_id: str, sender: str) -> bool:
    signed = _SIGNED_ID.fullmatch(note_id)
    return signed is not None and signed[2] != fingerprint(signed[1], sender)[:16]


def fingerprint(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:32]


def _check(note: Note) -> None:
    check_size(
        Draft(note.text, source=note.source, tags=note.tags, key=note.key, status=note.status, evidence=note.evidence)
    )
    if max(len(note.user), len(note.conversation)) > MAX_LABEL_CHARS:
        raise NoteError(413, f"the name of a user or a conversation has at most {MAX_LABEL_CHARS} characters")
