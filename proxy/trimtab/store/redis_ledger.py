"""The ledger's rows in Redis. Each team's are in one hash slot."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec import msgpack

from trimtab.store import redis_ledger_scripts as scripts
from trimtab.store.ledger_rows import Pool, Row, Scan, rank_of
from trimtab.store.redis_clients import Word
from trimtab.store.redis_keys import POOL_FIGURES, Layout, team_of
from trimtab.store.redis_link import Link, Script

SMALL_POOL_BYTES = 1 << 20


class RedisLedger:
    def __init__(self, link: Link, *, serving: bool) -> None:
        self._link, self._serving = link, serving

    async def close(self) -> None:
        await self._link.close()

    async def append(self, receipt: str, rows: Mapping[Pool, Sequence[Row]]) -> list[Row]:
        teams: defaultdict[str, list[Word]] = defaultdict(lambda: [receipt, int(time.time()), int(self._serving)])
        for pool, some in rows.items():
            words = teams[team_of(pool.name)]
            words += (pool.name, pool.seconds, pool.size, int(pool.echo), int(pool.ranked), len(some))
            words += map(_encode, some)
        layout = Layout()
        listings = [("SADD", str(layout.ledger_teams), team) for team in teams]
        appends = [_script(scripts.APPEND, layout, team, *words) for team, words in teams.items()]
        replies = await self._link.run("ledger_append", *listings, *appends, writes=True)
        return [_decode(packed) for echoed in replies[len(listings) :] for packed in echoed]

    async def get(self, pool: str, key: str, now: int) -> Row | None:
        layout = await self._link.layout("ledger_read")
        packed = await self._link.one("ledger_read", _script(scripts.GET, layout, team_of(pool), pool, key, now))
        return _decode(packed) if packed else None

    async def scan(self, scans: Sequence[Scan], now: int) -> list[list[Row]]:
        layout = await self._link.layout("ledger_read")
        calls = [_script(scripts.SCAN, layout, team_of(scan.pool), now, *scan) for scan in scans]
        replies = await self._link.run("ledger_read", *calls)
        return [_in_order(list(map(_decode, rows)), scan) for scan, rows in zip(scans, replies, strict=True)]

    async def pools(self) -> dict[str, int]:
        return {name: watermark for name, _, watermark in await self._pools("ledger_read")}

    async def trim(self, now: int) -> bool:
        """Near `maxmemory`, the largest pool gives way, to leave room for notes and pins."""
        layout, pools = Layout(), await self._pools("ledger_trim")
        teams = list({team_of(name) for name, _, _ in pools})
        asked = [Script(scripts.IS_CROWDED, [layout.ledger(team)]) for team in teams]
        crowded = dict(zip(teams, await self._link.run("ledger_trim", *asked), strict=True))
        large = [(size, name) for name, size, _ in pools if size > SMALL_POOL_BYTES and crowded[team_of(name)]]
        _, yielding = max(large, default=(0, ""))
        # One team at a time, so that Redis serves chat requests in between.
        trims = [_script(scripts.TRIM, layout, team, now, yielding) for team in teams]
        removed = [await self._link.one("ledger_trim", trim, writes=True) for trim in trims]
        return any(removed)

    async def _pools(self, operation: str) -> list[tuple[str, int, int]]:
        """Each one's name, size and watermark."""
        layout = await self._link.layout(operation)
        teams = await self._link.one(operation, ("SMEMBERS", layout.ledger_teams)) if layout.ledger_teams else [b""]
        replies = await self._link.run(operation, *(_script(scripts.POOLS, layout, team.decode()) for team in teams))
        return [(name.decode(), size, watermark) for pools in replies for name, size, watermark in pools]


def _script(source: str, layout: Layout, team: str, *words: Word) -> Script:
    base = layout.ledger(team)
    return Script(source, [base, *(base + figure for figure in POOL_FIGURES)], words)


def _in_order(rows: list[Row], scan: Scan) -> list[Row]:
    if (rank := scan.order) == "time":
        return rows
    rows.sort(key=lambda row: rank_of(row.counts, rank), reverse=True)
    return rows if scan.limit < 0 else rows[: scan.limit]


def _encode(row: Row) -> bytes:
    head = msgpack.encode((row.key, row.first, row.time, row.user, row.conversation, row.counts))
    return len(head).to_bytes(4) + head + row.body


def _decode(packed: bytes) -> Row:
    end = 4 + int.from_bytes(packed[:4])
    key, first, time, user, conversation, counts = msgpack.decode(packed[4:end])
    return Row(key, first, time, user, conversation, packed[end:], counts)
