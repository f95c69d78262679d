"""Reads files of notes for an import. Everything is read and checked before anything is stored."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from trimtab.notes.documents import document_drafts, numbered
from trimtab.notes.note_rows import TABLE_SUFFIXES, find_header, opens_as_table, table_records
from trimtab.notes.note_text import note_text
from trimtab.notes.notes import (
    DRAFT_FIELDS,
    MAX_TEXT_CHARS,
    NOTE_ID,
    Draft,
    Note,
    NoteError,
    Saved,
    Scope,
    parse_date,
    parse_draft,
)
from trimtab.notes.passages import passages
from trimtab.notes.records import filtered, fingerprint, is_anothers
from trimtab.notes.sensitive import mask
from trimtab.policy.problems import Mistake

TEXT_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".text", ".rst")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
MAX_FILE_BYTES = 256 << 20
_HEAD_BYTES = 4096

_STORED_FIELDS = ("id", "user", "conversation", "automatic", "first_created", "sender", "expires")
_FIELDS = DRAFT_FIELDS + _STORED_FIELDS
_BETWEEN_VALUES = re.compile(r"(?:[\s,\ufeff]++|(?:#|//|```).*)*")
_OPENS_AS_JSON = re.compile(r'\s*+(?:\[\s*+)?\{\s*+"')


class ImportFailed(Exception):
    """Its text names the file and the line."""


@dataclass
class Reading:
    """The notes read so far. `scope` is given to those that name no user or conversation of their own."""

    scope: Scope
    allow_contacts: bool = False
    encoding: str | None = None
    notes: dict[str, Saved] = field(default_factory=dict)
    document_keys: set[str] = field(default_factory=set)
    ignored_fields: set[str] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)

    def read_path(self, path: Path) -> None:
        if not path.is_dir():
            self._read_file(path, key=f"{path.absolute().parent.name}/{path.name}", source=path.name)
            return
        for file in sorted(path.rglob("*")):
            name = file.relative_to(path)
            if not file.is_file() or any(part.startswith(".") for part in name.parts):
                continue
            # A .json file among documents is more often some tool's settings than a list of notes.
            if file.suffix.lower() in (*TEXT_SUFFIXES, ".jsonl", ".ndjson") or self._is_table_of_notes(file):
                self._read_file(file, key=f"{path.resolve().name}/{name.as_posix()}", source=name.as_posix())
            else:
                self.remarks.append(f"{file}: skipped, as not Markdown, text, JSON Lines or a table of notes")

    def read_stream(self, data: bytes, name: str) -> None:
        """JSON, or a table."""
        try:
            text = self._decode(data, name)
            is_table = not _OPENS_AS_JSON.match(text) and find_header(text, _FIELDS)
            self._read_records(table_records(text, _FIELDS) if is_table else _json_values(text), name)
        except Mistake as mistake:
            raise ImportFailed(f"{name}:{mistake.line}: {mistake}") from None

    def outdates(self, old: Note) -> bool:
        """Whether `old` is a passage of an earlier version of a file that was read."""
        stem, _, number = old.key.rpartition("#")
        return old.key in self.document_keys or (number.isdecimal() and stem in self.document_keys)

    def _is_table_of_notes(self, file: Path) -> bool:
        """Among documents, a table is more often data. It counts only if its first line names our fields."""
        if file.suffix.lower() not in TABLE_SUFFIXES:
            return False
        with file.open("rb") as stream:
            head = stream.read(_HEAD_BYTES)
        return opens_as_table(head.decode(json.detect_encoding(head), "replace"), _FIELDS)

    def _read_file(self, path: Path, *, key: str, source: str) -> None:
        status, suffix = path.stat(), path.suffix.lower()
        if status.st_size > MAX_FILE_BYTES:
            raise ImportFailed(f"{path}: a file may have at most {MAX_FILE_BYTES >> 20} MB")
        try:
            text = self._decode(path.read_bytes(), str(path))
            if suffix in JSON_SUFFIXES or (suffix not in TEXT_SUFFIXES and _OPENS_AS_JSON.match(text)):
                self._read_records(_json_values(text), str(path))
                return
            if suffix in TABLE_SUFFIXES or opens_as_table(text, _FIELDS):
                self._read_records(table_records(text, _FIELDS), str(path))
                return
            modified = min(datetime.fromtimestamp(status.st_mtime, UTC), datetime.now(UTC))
            drafts, masked = document_drafts(
                text, key=key, source=source, modified=modified, allow_contacts=self.allow_contacts
            )
            if drafts and drafts[0].key in self.document_keys:
                raise Mistake(1, f"another file of this import has the key {drafts[0].key!r}, and would be replaced")
            self.document_keys.add(drafts[0].key if drafts else key)
            for line, name in sorted(set(masked)):
                self._tell_masked(str(path), line, [name])
            # What is left to mask by now is in the front matter.
            self._tell_masked(str(path), 1, [name for draft in drafts for name in self._keep(draft, {})])
        except Mistake as mistake:
            raise ImportFailed(f"{path}:{mistake.line}: {mistake}") from None
        except NoteError as error:
            raise ImportFailed(f"{path}:1: {error}") from None

    def _decode(self, data: bytes, name: str) -> str:
        text = note_text(data, self.encoding)
        if not text.strip():
            self.remarks.append(f"{name}: empty")
        return text

    def _read_records(self, records: Iterable[tuple[int, object]], file: str) -> None:
        for line, record in records:
            try:
                self._tell_masked(file, line, self._read_record(record))
            except NoteError as error:
                raise Mistake(line, str(error)) from None

    def _tell_masked(self, file: str, line: int, names: Sequence[str]) -> None:
        if names:
            self.remarks.append(f"{file}:{line}: masked: {', '.join(dict.fromkeys(names))}")

    def _read_record(self, record: object) -> Sequence[str]:
        """Returns the names of what was masked."""
        if not isinstance(record, dict):
            raise NoteError(400, 'a note is a JSON object, such as {"text": "Deploys run on Tuesdays."}')
        stored = _stored_fields(record)
        self._drop_foreign_fields(record)
        text = record.get("text")
        if not isinstance(text, str) or len(text) <= MAX_TEXT_CHARS:
            return self._keep(parse_draft(record), stored)
        text, masked = mask(text, allow_contacts=self.allow_contacts)
        stored.pop("id", None)
        for draft in numbered(parse_draft({"kind": "document", **record, "text": "-"}), list(passages(text))):
            masked += self._keep(draft, stored)
        return masked

    def _drop_foreign_fields(self, record: dict[str, Any]) -> None:
        """A misspelled field is an error, since a lost "user" would show the note to the whole team."""
        for name in [name for name in record if name not in DRAFT_FIELDS]:
            if name not in self.ignored_fields:
                if close := get_close_matches(name[:40].lower(), _FIELDS, n=1, cutoff=0.7):
                    raise NoteError(400, f"a note has no field {name[:40]!r}: did you mean {close[0]!r}?")
                self.ignored_fields.add(name)
                self.remarks.append(f"a note has no field {name[:40]!r}, so it was left out")
            del record[name]

    def _keep(self, draft: Draft, stored: dict[str, Any]) -> Sequence[str]:
        fields: dict[str, Any] = {"id": "", "user": self.scope.user, "conversation": self.scope.conversation}
        fields |= asdict(draft) | stored | {"created": draft.created or datetime.now(UTC)}
        saved = filtered(Note(**fields), allow_contacts=self.allow_contacts)
        # An id made from the content lets an import be run again without doubling anything.
        note = replace(saved.note, id=saved.note.id or _content(saved.note)[:16])
        if note.id in self.notes and _content(self.notes[note.id].note) != _content(note):
            raise NoteError(400, f"an earlier note has the id {note.id!r} too")
        self.notes[note.id] = Saved(note, saved.masked)
        return saved.masked


def _content(note: Note) -> str:
    return fingerprint(json.dumps(note.as_json() | {"id": None, "created": None}))


def _stored_fields(record: dict[str, Any]) -> dict[str, Any]:
    """Takes from `record` the fields that an export has and a draft has not."""
    found = {name: value for name in _STORED_FIELDS if (value := record.pop(name, None)) not in (None, "")}
    for name in found.keys() & {"id", "user", "conversation", "sender"}:
        if type(found[name]) not in (str, int):
            raise NoteError(400, f"{name!r} must be a string")
        found[name] = str(found[name])
    if "id" in found and not NOTE_ID.fullmatch(found["id"]):
        raise NoteError(400, "'id' is at most 64 letters, digits, '.', '_' or '-'; put any other name in 'key'")
    if is_anothers(found.get("id", ""), found.get("sender", "")):  # its `sender` was taken out, to share it
        del found["id"]
    if not isinstance(found.get("automatic", False), bool):
        raise NoteError(400, "'automatic' must be true or false")
    for name in found.keys() & {"first_created", "expires"}:
        found[name] = parse_date(found[name], name, future=name == "expires")
    return found


def _json_values(text: str) -> Iterator[tuple[int, object]]:
    """Each value with its line. The values may span lines, and may all be inside one array."""
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, counted, place, end = 1, 0, _skip(text, 0), len(text.rstrip())
    if text.startswith("[", place) and text.endswith("]", 0, end):
        place, end = _skip(text, place + 1), end - 1
    while place < end:
        line, counted = line + text.count("\n", counted, place), place
        try:
            value, place = decoder.raw_decode(text, place)
        except json.JSONDecodeError as error:
            where = f"column {error.colno}" if error.lineno == line else f"line {error.lineno}"
            raise Mistake(line, f"this is not valid JSON ({error.msg.removesuffix(' at')} at {where})") from None
        except (ValueError, RecursionError) as error:
            raise Mistake(line, f"this JSON cannot be read: {error}") from None
        # What the notes route lists can be imported as it is.
        listed = value.get("notes") if isinstance(value, dict) and "text" not in value else None
        yield from ((line, each) for each in (listed if isinstance(listed, list) else [value]))
        place = _skip(text, place)


def _skip(text: str, place: int) -> int:
    blank = _BETWEEN_VALUES.match(text, place)
    return blank.end() if blank else place


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a field is given twice")
    return fields
