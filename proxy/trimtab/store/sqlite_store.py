"""The store in one SQLite file, which several processes may share.

Each statement of the chat path finishes in a single step inside SQLite. It then never waits for Python's global lock
while it holds the file's, nor once for every row.
"""

import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection

from trimtab.store import sqlite_notes
from trimtab.store.base import (
    COUNTER_SECONDS,
    DRAFT_SECONDS,
    PIN_SECONDS,
    Changes,
    NoteRow,
    Quota,
    escaped,
    unescaped,
)
from trimtab.store.sqlite_file import Lane
from trimtab.store.sqlite_ledger import SqliteLedger

ROWS_A_STATEMENT = 500
SWEEP_SECONDS = 60
SWEEP_ROWS = 500

_READ_CHOICES = """SELECT group_concat(wanted.key || ':' || hex(choices.value))
    FROM json_each(?) AS wanted CROSS JOIN choices ON choices.key = wanted.value WHERE expires > ?"""
_READ_NOTES = """SELECT group_concat(wanted.key || ':' || hex(body))
    FROM json_each(?) AS wanted CROSS JOIN notes ON notes.id = wanted.value WHERE team = ?"""
_WRITE_CHOICES = """INSERT INTO choices VALUES {rows} ON CONFLICT (key) DO UPDATE
    SET pinned = excluded.pinned, expires = excluded.expires, value = excluded.value
    WHERE NOT excluded.pinned OR expires <= ?"""
_ADD_COUNTS = """INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET expires = ?2, counts = (
    SELECT json_group_object(name, total) FROM (SELECT name, sum(value) AS total FROM (
        SELECT old.key AS name, old.value FROM json_each(counters.counts) AS old WHERE counters.expires > ?4
        UNION ALL SELECT more.key, more.value FROM json_each(?3) AS more) GROUP BY name))"""


class SqliteStore:
    def __init__(self, path: Path, on_error: Callable[[str], None]) -> None:
        self.address = f"sqlite://{path}"
        # Reads have a lane of their own, so they go on while the file is locked or being synced.
        self._reader = Lane(path, self.address, on_error, writes=False)
        self._writer = Lane(path, self.address, on_error, writes=True)
        self.ledger = SqliteLedger(*(Lane(path, self.address, on_error, writes=writes) for writes in (False, True)))
        self._next_sweep = 0

    async def check(self) -> None:
        await self._writer.check()
        await self._reader.check()

    async def close(self) -> None:
        await self.ledger.close()
        await self._reader.close()
        await self._writer.close()

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        if not keys:
            return []
        return await self._reader.run("read", lambda database: _values(database, _READ_CHOICES, keys, time.time()))

    async def write(self, drafts: Mapping[str, bytes], pins: Mapping[str, bytes]) -> dict[str, bytes]:
        if not drafts and not pins:
            return {}
        return await self._writer.run("write", lambda database: self._write(database, drafts, pins))

    async def add(self, key: str, counts: Mapping[str, int]) -> None:
        if counts:
            now, named = int(time.time()), json.dumps({escaped(name): count for name, count in counts.items()})
            values = (escaped(key), now + COUNTER_SECONDS, named, now)
            await self._writer.run("add", lambda database: database.execute(_ADD_COUNTS, values).close())

    async def counters(self, key: str) -> dict[str, int]:
        query, values = "SELECT counts FROM counters WHERE key = ? AND expires > ?", (escaped(key), time.time())
        found = await self._reader.run("counters", lambda database: database.execute(query, values).fetchone())
        return {unescaped(name.encode()): count for name, count in json.loads(found[0]).items()} if found else {}

    async def put_notes(self, team: str, rows: Sequence[NoteRow], people: Quota, automatic: Quota) -> int:
        return await self._writer.run(
            "put_notes", lambda database: sqlite_notes.put(database, escaped(team), rows, people, automatic)
        )

    async def delete_note(self, team: str, note_id: str) -> bool:
        return await self._writer.run(
            "delete_note", lambda database: sqlite_notes.delete(database, escaped(team), note_id)
        )

    async def read_notes(self, team: str, ids: Sequence[str]) -> list[bytes | None]:
        return await self._reader.run("read_notes", lambda database: _values(database, _READ_NOTES, ids, escaped(team)))

    async def withdrawn_notes(self, team: str, ids: Sequence[str]) -> frozenset[str]:
        return await self._reader.run(
            "withdrawn_notes", lambda database: sqlite_notes.withdrawn(database, escaped(team), ids)
        )

    async def note_revision(self, team: str) -> str:
        return await self._reader.run("note_revision", lambda database: sqlite_notes.revision(database, escaped(team)))

    async def note_changes(self, team: str, since: str) -> Changes:
        return await self._reader.run(
            "note_changes", lambda database: sqlite_notes.changes(database, escaped(team), since)
        )

    def _write(self, database: Connection, drafts: Mapping[str, bytes], pins: Mapping[str, bytes]) -> dict[str, bytes]:
        now = int(time.time())
        if now >= self._next_sweep:
            self._next_sweep = now + (SWEEP_SECONDS if _sweep(database, now) else 0)
        rows = [(escaped(key), False, now + DRAFT_SECONDS, value) for key, value in drafts.items()]
        rows += [(escaped(key), True, now + PIN_SECONDS, value) for key, value in pins.items()]
        written = 0
        for start in range(0, len(rows), ROWS_A_STATEMENT):
            batch = rows[start : start + ROWS_A_STATEMENT]
            statement = _WRITE_CHOICES.format(rows=",".join(["(?,?,?,?)"] * len(batch)))
            written += database.execute(statement, [*(cell for row in batch for cell in row), now]).rowcount
        if written == len(rows):
            return dict(pins)
        stored = _values(database, _READ_CHOICES, list(pins), now)
        return {key: pins[key] if value is None else value for key, value in zip(pins, stored, strict=True)}


def _values(database: Connection, query: str, keys: Sequence[str], condition: object) -> list[bytes | None]:
    """Runs a query whose one cell is "place:hex,place:hex", and returns a value for each key."""
    (packed,) = database.execute(query, (json.dumps([escaped(key) for key in keys]), condition)).fetchone()
    values: list[bytes | None] = [None] * len(keys)
    for entry in packed.split(",") if packed else ():
        place, _, digits = entry.partition(":")
        values[int(place)] = bytes.fromhex(digits)
    return values


def _sweep(database: Connection, now: int) -> bool:
    """Removes a batch of expired rows, and returns whether that was all of them."""
    statement = "DELETE FROM {0} WHERE rowid IN (SELECT rowid FROM {0} WHERE expires <= ? LIMIT ?)"
    tables = ("choices", "counters", "retired")
    return max(database.execute(statement.format(table), (now, SWEEP_ROWS)).rowcount for table in tables) < SWEEP_ROWS
