"""The ledger's rows in the SQLite file."""

import json
import time
from collections.abc import Mapping, Sequence
from sqlite3 import Connection

from msgspec import msgpack

from trimtab.store.ledger_rows import (
    RANKS,
    RECEIPT_SECONDS,
    ROW_OVERHEAD_BYTES,
    SECOND,
    TRIM_ROWS,
    Pool,
    Row,
    Scan,
    add_counts,
    rank_of,
)
from trimtab.store.sqlite_file import Lane, transaction

ROWS_A_STATEMENT = 500

# ?5 is the time until which this writer holds the bounds, or 0 if it does not. ?6 is now.
_SET_POOL = """INSERT INTO ledger_pools (name, seconds, max_size, size, held_until) VALUES (?1, ?2, ?3, ?4, ?5)
    ON CONFLICT (name) DO UPDATE SET size = size + ?4, held_until = coalesce(nullif(?5, 0), held_until),
    seconds = max(?2, seconds * (NOT ?5 AND held_until > ?6)),
    max_size = max(?3, max_size * (NOT ?5 AND held_until > ?6))"""
_POOL = "(SELECT id FROM ledger_pools WHERE name = ?1)"
_OLDEST_KEPT = f"(SELECT ?2 - seconds * {SECOND} FROM ledger_pools WHERE name = ?1)"
# One cell for all rows: each row that Python fetches would wait for the global lock, with the file's lock held.
_HELD = f"""SELECT group_concat(hex(packed)) FROM json_each(?2) AS wanted
    CROSS JOIN ledger ON pool = {_POOL} AND ledger.key = wanted.value"""
_WRITE = """INSERT INTO ledger VALUES {rows} ON CONFLICT (pool, key)
    DO UPDATE SET time = excluded.time, packed = excluded.packed, cost = excluded.cost, saving = excluded.saving"""
_OUT_OF_BOUNDS = f"""SELECT id FROM ledger_pools
    WHERE size > max_size OR (SELECT min(time) FROM ledger WHERE pool = id) < ? - seconds * {SECOND}"""

_encode, _decode = msgpack.Encoder().encode, msgpack.Decoder(Row).decode


class SqliteLedger:
    def __init__(self, reader: Lane, writer: Lane, *, serving: bool) -> None:
        self._reader, self._writer, self._serving = reader, writer, serving

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()

    async def append(self, receipt: str, rows: Mapping[Pool, Sequence[Row]]) -> list[Row]:
        return await self._writer.run("ledger_append", lambda database: _append(database, receipt, rows, self._serving))

    async def get(self, pool: str, key: str, now: int) -> Row | None:
        query = f"SELECT packed FROM ledger WHERE pool = {_POOL} AND key = ?3 AND time >= {_OLDEST_KEPT}"
        found = await self._reader.run("ledger_read", lambda database: _select(database, query, pool, now, key))
        return _decode(found[0]) if found else None

    async def scan(self, scans: Sequence[Scan], now: int) -> list[list[Row]]:
        return await self._reader.run("ledger_read", lambda database: [_scan(database, scan, now) for scan in scans])

    async def pools(self) -> dict[str, int]:
        query = "SELECT name, watermark FROM ledger_pools WHERE size > 0"
        return await self._reader.run("ledger_read", lambda database: dict(database.execute(query)))

    async def trim(self, now: int) -> bool:
        return await self._writer.run("ledger_trim", lambda database: _trim(database, now))


def _select(database: Connection, query: str, *values: object) -> list[bytes]:
    return [cell for (cell,) in database.execute(query, values)]


def _scan(database: Connection, scan: Scan, now: int) -> list[Row]:
    column = "conversation" if scan.conversation else "user" if scan.user else ""
    labelled = f"{column} = ?6 AND {column} != ''" if column else "?6 = ''"
    ranked = "" if scan.order == "time" else f"AND {scan.order} IS NOT NULL"
    query = f"""SELECT packed FROM ledger INDEXED BY ledger_by_{column or scan.order} WHERE pool = {_POOL}
        AND {labelled} AND time >= max(?3, {_OLDEST_KEPT}) AND time < ?4 {ranked} ORDER BY {scan.order} DESC LIMIT ?5"""
    values = (scan.pool, now, scan.since, scan.until, scan.limit, scan.conversation or scan.user)
    return [_decode(packed) for packed in _select(database, query, *values)]


def _append(database: Connection, receipt: str, pools: Mapping[Pool, Sequence[Row]], serving: bool) -> list[Row]:
    with transaction(database, synced=False):
        expires = int(time.time()) + RECEIPT_SECONDS
        if database.execute("INSERT OR IGNORE INTO ledger_receipts VALUES (?, ?)", (receipt, expires)).rowcount:
            for pool, rows in pools.items():
                _write(database, pool, rows, serving)
        return [_decode(packed) for pool, rows in pools.items() if pool.echo for packed in _held(database, pool, rows)]


def _held(database: Connection, pool: Pool, rows: Sequence[Row]) -> list[bytes]:
    if not (keys := [row.key for row in rows if row.counts]):
        return []
    (cell,) = database.execute(_HELD, (pool.name, json.dumps(keys))).fetchone()
    return [bytes.fromhex(digits) for digits in cell.split(",")] if cell else []


def _write(database: Connection, pool: Pool, rows: Sequence[Row], serving: bool) -> None:
    replaced = _held(database, pool, rows)
    held = {old.key: old for old in map(_decode, replaced)}
    merged = [_merged(held[row.key], row) if row.key in held else row for row in rows]
    packed = [_encode(row) for row in merged]
    growth = sum(map(len, packed)) - sum(map(len, replaced)) + ROW_OVERHEAD_BYTES * (len(packed) - len(replaced))
    now = int(time.time())
    database.execute(_SET_POOL, (pool.name, pool.seconds, pool.size, growth, now + pool.seconds if serving else 0, now))
    (number,) = database.execute(f"SELECT {_POOL}", (pool.name,)).fetchone()
    cells = [
        (number, row.key, row.time, row.user, row.conversation, data, *_ranks(pool, row))
        for row, data in zip(merged, packed, strict=True)
    ]
    for start in range(0, len(cells), ROWS_A_STATEMENT):
        some = cells[start : start + ROWS_A_STATEMENT]
        statement = _WRITE.format(rows=",".join(["(?,?,?,?,?,?,?,?)"] * len(some)))
        database.execute(statement, [cell for row in some for cell in row])


def _ranks(pool: Pool, row: Row) -> list[float | None]:
    return [rank_of(row.counts, rank) if pool.ranked else None for rank in RANKS]


def _merged(old: Row, new: Row) -> Row:
    old.first, old.time, old.body = min(old.first, new.first), max(old.time, new.time), new.body
    add_counts(old.counts, new.counts)
    return old


def _trim(database: Connection, now: int) -> bool:
    database.execute("DELETE FROM ledger_receipts WHERE expires < ?", (now // SECOND,))
    if not (due := database.execute(_OUT_OF_BOUNDS, (now,)).fetchone()):
        return False
    with transaction(database, synced=False):
        query = f"SELECT ? - seconds * {SECOND}, size - max_size FROM ledger_pools WHERE id = ?"
        oldest_kept, excess = database.execute(query, (now, *due)).fetchone()
        query = """SELECT json_group_array(json_array(rowid, time, size)) FROM (
            SELECT rowid, time, length(packed) AS size FROM ledger WHERE pool = ? ORDER BY time LIMIT ?)"""
        doomed, freed, watermark = [], 0, 0
        for rowid, at, size in json.loads(database.execute(query, (*due, TRIM_ROWS)).fetchone()[0]):
            if at < oldest_kept or freed < excess:
                doomed.append(rowid)
                freed += size + ROW_OVERHEAD_BYTES
                watermark = at if at >= oldest_kept else 0
        database.execute("DELETE FROM ledger WHERE rowid IN (SELECT value FROM json_each(?))", (json.dumps(doomed),))
        # A pool whose rows someone deleted by hand would stay out of bounds for good.
        query = """UPDATE ledger_pools SET size = (size - ?) * EXISTS (SELECT 1 FROM ledger WHERE pool = id),
            watermark = max(watermark, ?) WHERE id = ?"""
        database.execute(query, (freed, watermark, *due))
    return True
