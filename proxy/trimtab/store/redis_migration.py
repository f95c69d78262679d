"""Moves a Redis from format 1 to format 2, by renaming its keys into hash slots.

It begins by raising the version, which stops the writes of workers of format 1, and by setting MIGRATING, which holds
back those of format 2. Each step after that is atomic and can be repeated. So several workers may migrate at once, and
any can finish what another began. Format 1 never ran on a cluster, so these scripts may span slots.
"""

import re
from collections.abc import Awaitable, Callable
from typing import Any

from trimtab.store import redis_keys as keys
from trimtab.store.base import unescaped
from trimtab.store.ledger_rows import FULL_IN_MIGRATION, RANKED_IN_MIGRATION, SECOND
from trimtab.store.redis_clients import Command, Word
from trimtab.store.redis_ledger_scripts import SHARED

Send = Callable[..., Awaitable[list[Any]]]

KEYS_A_STEP = 1000
OLD, NEW = keys.Layout1(), keys.Layout()

# A full Redis runs a script whose first write is a removal. The pins that go free more than the longer names take.
_EVEN_IF_FULL = f"redis.call('DEL', '{keys.MIGRATING}:nothing')"
_WHILE_MIGRATING = f"if redis.call('EXISTS', '{keys.MIGRATING}') == 0 then return '0' end {_EVEN_IF_FULL}"

# Trimming in format 1 does not check the version, and goes by the figures of the pools. So they move first.
_BEGIN = f"""
if redis.call('GET', '{keys.FORMAT}') ~= '1' then return end
{_EVEN_IF_FULL}
redis.call('MSET', '{keys.FORMAT}', 2, '{keys.MIGRATING}', 1)
local base = '{OLD.ledger("")}'
{SHARED}
for _, pool in ipairs(redis.call('HKEYS', base .. 'sizes')) do
  local team = pool:match(':(.*)') or ''
  local new = '{keys.PREFIX}{{ledger:' .. team .. '}}:'
  redis.call('SADD', '{NEW.ledger_teams}', team)
  for _, figure in ipairs({{'ages', 'limits', 'sizes'}}) do
    redis.call('HSETNX', new .. figure, pool, redis.call('HGET', base .. figure, pool) or 0)
  end
  local size, limit = redis.call('HGET', new .. 'sizes', pool), redis.call('HGET', new .. 'limits', pool)
  if tonumber(size) >= {FULL_IN_MIGRATION} * limit then
    local oldest = redis.call('ZRANGE', index_key(pool, 'all', ''), 0, 0, 'WITHSCORES')[2] or 0
    redis.call('HSET', new .. 'watermarks', pool, digits(oldest))
  end
  -- Format 1 does not say who set a pool's bounds, so they are held as those of `serve` are.
  local newest = redis.call('ZRANGE', index_key(pool, 'all', ''), -1, -1, 'WITHSCORES')[2] or 0
  redis.call('HSET', new .. 'held-until', pool, digits(newest / {SECOND} + redis.call('HGET', new .. 'ages', pool)))
end
redis.call('DEL', base .. 'ages', base .. 'limits', base .. 'sizes')
"""

# ARGV: pairs of an old name and a new one, which is empty for a key to drop. Nothing is ever overwritten.
# Returns how many keys went.
_RENAME = f"""{_WHILE_MIGRATING}
local gone = 0
for i = 1, #ARGV, 2 do
  if ARGV[i + 1] == '' then
    gone = gone + redis.call('UNLINK', ARGV[i])
  elseif redis.call('EXISTS', ARGV[i]) == 1 then
    gone = gone + redis.call('RENAMENX', ARGV[i], ARGV[i + 1])
  end
end
return gone
"""

# ARGV: the start of a team's keys, a pool, a cursor. Returns the next cursor.
_RANK = f"""{_WHILE_MIGRATING}
local base = ARGV[1]
{SHARED}
local cursor, found = unpack(redis.call('HSCAN', rows_key(ARGV[2]), ARGV[3], 'COUNT', {KEYS_A_STEP}))
for i = 2, #found, 2 do rank(ARGV[2], fields(found[i])) end
return cursor
"""

_NOTE_KIND = {OLD.notes(kind, "").split(":")[1].encode(): kind for kind in keys.NOTE_KINDS}
_ROWS = re.compile(rb"rows:(.*)", re.DOTALL)
_INDEX = re.compile(rb"(?:all|user|conversation):(\d+):(.*)", re.DOTALL)


async def migrate(send: Send) -> None:
    await send(_script(_BEGIN))
    # Until a pass finds nothing to move: one that spans a restart or a failover may miss keys, since a cursor holds
    # only for the process that gave it.
    while await _rename_keys(send):
        pass
    (teams,) = await send(("SMEMBERS", NEW.ledger_teams))
    for team in map(bytes.decode, teams):
        cursor = None
        while cursor != b"0":
            (cursor,) = await send(_script(_RANK, NEW.ledger(team), RANKED_IN_MIGRATION + team, cursor or 0))
    await send(("DEL", keys.MIGRATING))


def new_name(key: bytes) -> bytes | None:
    """Empty for a key that is dropped. None for one that is not of format 1."""
    kind, colon, name = key.removeprefix(b"trimtab:").partition(b":")
    if not colon:
        return None
    if kind == b"choice" or (kind == b"ledger" and name.startswith(b"receipt:")):
        return b""
    if kind == b"counters":
        return keys.counters(unescaped(name)).encode()
    if kind in _NOTE_KIND:
        return NEW.notes(_NOTE_KIND[kind], unescaped(name)).encode()
    if kind == b"ledger" and (rows := _ROWS.fullmatch(name)):
        pool = rows[1]
    elif kind == b"ledger" and (index := _INDEX.fullmatch(name)):
        pool = index[2][: int(index[1])]
    else:
        return None
    return NEW.ledger(keys.team_of(pool.decode())).encode() + name


async def _rename_keys(send: Send) -> int:
    cursor, gone = None, 0
    while cursor != b"0":
        ((cursor, found),) = await send(("SCAN", cursor or 0, "MATCH", "trimtab:*", "COUNT", KEYS_A_STEP))
        if names := [name for key in found if (new := new_name(key)) is not None for name in (key, new)]:
            gone += int((await send(_script(_RENAME, *names)))[0])
    return gone


def _script(source: str, *words: Word) -> Command:
    return ("EVAL", source, 0, *words)
