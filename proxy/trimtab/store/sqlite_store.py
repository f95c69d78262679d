"""The store in one SQLite file, which several processes may share.

Each statement of the chat path finishes in a single step inside SQLite. It then never waits for Python's global lock
while it holds the file's, nor once for every row.
"""

import asyncio
import json
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from sqlite3 import Connection

from trimtab.store import sqlite_format, sqlite_notes
from trimtab.store.base import (
    COUNTER_SECONDS,
    DRAFT_SECONDS,
    PIN_SECONDS,
    Changes,
    Fault,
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
# Nothing else bounds drafts and pins on a disk, as `maxmemory` does in Redis. Past it, those nearest to expiry go.
MAX_PIN_BYTES = 1 << 30

_READ_PINS = """SELECT group_concat(wanted.key || ':' || hex(pins.value))
    FROM json_each(?) AS wanted CROSS JOIN pins ON pins.key = wanted.value WHERE expires > ?"""
_READ_NOTES = """SELECT group_concat(wanted.key || ':' || hex(body))
    FROM json_each(?) AS wanted CROSS JOIN notes ON notes.id = wanted.value WHERE team = ?"""
_WRITE_PINS = """INSERT INTO pins VALUES {rows} ON CONFLICT (key) DO UPDATE
    SET pinned = excluded.pinned, expires = excluded.expires, value = excluded.value
    WHERE NOT excluded.pinned OR expires <= ?"""
_EVICT_PINS = """DELETE FROM pins WHERE rowid IN (SELECT id FROM (
    SELECT id, sum(size) OVER (ORDER BY expires, id) - size AS freed FROM (
        SELECT rowid AS id, expires, length(key) + length(value) AS size FROM pins ORDER BY expires LIMIT ?)
    ) WHERE freed < ?)"""
_ADD_COUNTS = """INSERT INTO counters VALUES (?1, ?2, ?3) ON CONFLICT (key) DO UPDATE SET expires = ?2, counts = (
    SELECT json_group_object(name, total) FROM (SELECT name, sum(value) AS total FROM (
        SELECT old.key AS name, old.value FROM json_each(counters.counts) AS old WHERE counters.expires > ?4
        UNION ALL SELECT more.key, more.value FROM json_each(?3) AS more) GROUP BY name))"""


class SqliteStore:
    def __init__(self, path: Path, on_error: Callable[[str], None], *, migrate: bool = True, serving: bool = False):
        self.address = f"sqlite://{path}"
        self._path = path
        # Reads have a lane of their own, so they go on while the file is locked or being synced. Without `migrate`,
        # one lane does all, since each would make its own copy of an older file.
        if migrate:
            lanes = [Lane(path, self.address, on_error, writes=writes) for writes in (False, True, False, True)]
        else:
            lanes = [Lane(path, self.address, on_error, writes=False, migrate=False)] * 4
        self._reader, self._writer = lanes[:2]
        self.ledger = SqliteLedger(lanes[2], lanes[3], serving=serving)
        self._next_sweep = 0

    async def check(self) -> None:
        await self._writer.check()
        await self._reader.check()

    async def faults(self) -> list[Fault]:
        return await asyncio.to_thread(sqlite_format.faults, self._path)

    async def close(self) -> None:
        await self.ledger.close()
        await self._reader.close()
        await self._writer.close()

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        if not keys:
            return []
        return await self._reader.run("read", lambda database: _values(database, _READ_PINS, keys, time.time()))

    async def write(
        self, drafts: Mapping[str, bytes], pins: Mapping[str, bytes], draft_seconds: int = DRAFT_SECONDS
    ) -> dict[str, bytes]:
        if not drafts and not pins:
            return {}
        return await self._writer.run("write", lambda database: self._write(database, drafts, pins, draft_seconds))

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

    def _write(
        self, database: Connection, drafts: Mapping[str, bytes], pins: Mapping[str, bytes], draft_seconds: int
    ) -> dict[str, bytes]:
        now = int(time.time())
        if now >= self._next_sweep:
            self._next_sweep = now + (SWEEP_SECONDS if _sweep(database, now) else 0)
        rows = [(escaped(key), False, now + draft_seconds, value) for key, value in drafts.items()]
        rows += [(escaped(key), True, now + PIN_SECONDS, value) for key, value in pins.items()]
        written = 0
        for start in range(0, len(rows), ROWS_A_STATEMENT):
            batch = rows[start : start + ROWS_A_STATEMENT]
            statement = _WRITE_PINS.format(rows=",".join(["(?,?,?,?)"] * len(batch)))
            written += database.execute(statement, [*(cell for row in batch for cell in row), now]).rowcount
        if written == len(rows):
            return dict(pins)
        stored = _values(database, _READ_PINS, list(pins), now)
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
    """Removes a batch of the rows that have expired or take too much room, and returns whether that was all of them."""
    statement = "DELETE FROM {0} WHERE rowid IN (SELECT rowid FROM {0} WHERE expires <= ? LIMIT ?)"
    tables = ("pins", "counters", "retired")
    expired = max(database.execute(statement.format(table), (now, SWEEP_ROWS)).rowcount for table in tables)
    (excess,) = database.execute("SELECT size - ? FROM pins_size", (MAX_PIN_BYTES,)).fetchone()
    evicted = database.execute(_EVICT_PINS, (SWEEP_ROWS, excess)).rowcount if excess > 0 else 0
    return max(expired, evicted) < SWEEP_ROWS
