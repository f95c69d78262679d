"""What trimtab asks of a store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

FORMAT_VERSION = 2

DAY_SECONDS = 86_400
# Drafts and pins last as long as a paused conversation may come back.
DRAFT_SECONDS = PIN_SECONDS = 30 * DAY_SECONDS
COUNTER_SECONDS = 90 * DAY_SECONDS
# A deletion must be remembered for longer than any pin that quotes the note.
RETIRED_SECONDS = 90 * DAY_SECONDS
# A replica that falls further behind than this many writes reads all of the team's notes again.
NOTE_CHANGES_KEPT = 1_000


class StoreUnavailable(Exception):
    """The store cannot serve this call now. It may serve the next."""


class StoreError(Exception):
    """The store cannot be used until someone acts: a bad URL, or data that this release must not touch."""


@dataclass(frozen=True, slots=True)
class NoteRow:
    """A note as a store sees it. A row replaces any other with the same id or the same slot."""

    id: str
    slot: str
    automatic: bool
    body: bytes


@dataclass(frozen=True, slots=True)
class Quota:
    """How much a team may hold, in notes and in bytes of their bodies."""

    notes: int
    size: int


@dataclass(frozen=True, slots=True)
class Changes:
    """The notes written or removed up to `revision`. If `whole`, `ids` lists every note that exists instead."""

    revision: str
    ids: Sequence[str]
    whole: bool


class Fault(NamedTuple):
    what: str
    remedy: str


class Store(Protocol):
    """Every call but `check` and `close` fails only with StoreUnavailable."""

    @property
    def address(self) -> str:
        """Safe to print."""

    async def check(self) -> None:
        """Connects, and creates, verifies or migrates the format. Raises StoreUnavailable or StoreError."""

    async def close(self) -> None: ...

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        """Drafts and pins, which share one space of keys."""

    async def write(
        self, drafts: Mapping[str, bytes], pins: Mapping[str, bytes], draft_seconds: int = DRAFT_SECONDS
    ) -> dict[str, bytes]:
        """Drafts overwrite. For pins the first writer wins, and the stored values are returned.

        Keys that share a hash tag, as `a:{tag}:1` and `a:{tag}:2` do, stay on one node of a Redis Cluster. A call may
        mix tags. If it fails, the keys of some may have been written.
        """

    async def add(self, key: str, counts: Mapping[str, int]) -> None:
        """Adds to the counters under `key`, all at once."""

    async def counters(self, key: str) -> dict[str, int]: ...

    async def put_notes(self, team: str, rows: Sequence[NoteRow], people: Quota, automatic: Quota) -> int:
        """Stores rows durably, in order, until one would pass the `people` quota. Returns how many it stored.

        Past the `automatic` quota, the oldest automatic rows give way.
        """

    async def delete_note(self, team: str, note_id: str) -> bool:
        """Removes a note, and withdraws it with all the notes that it replaced."""

    async def read_notes(self, team: str, ids: Sequence[str]) -> list[bytes | None]: ...

    async def withdrawn_notes(self, team: str, ids: Sequence[str]) -> frozenset[str]: ...

    async def note_revision(self, team: str) -> str:
        """Changes with each write and never repeats, even after data is lost. Empty if nothing was ever written."""

    async def note_changes(self, team: str, since: str) -> Changes: ...


def verify_format(version: int, address: str) -> None:
    if version > FORMAT_VERSION:
        raise StoreError(
            f"the store at {address} holds format version {version}, and this trimtab reads up to {FORMAT_VERSION}: "
            "upgrade trimtab, or use another store. Nothing was changed"
        )


def escaped(name: str) -> str:
    """Printable ASCII for any name, one to one: stores mishandle NUL and lone surrogates."""
    return name.encode("unicode_escape").decode()


def unescaped(name: bytes) -> str:
    return name.decode("unicode_escape")
