"""The ledger's rows in Redis, under keys that the first release never reads.

A pool is a hash of rows, and a sorted set of their keys by time: one of all, one for each user, and one for each
conversation. No key expires by itself, since a pool with a part missing could not be trimmed.
"""

from collections.abc import Mapping, Sequence

from msgspec import msgpack

from trimtab.store.ledger_rows import RECEIPT_SECONDS, ROW_OVERHEAD_BYTES, SECOND, TRIM_ROWS, Pool, Row, Scan
from trimtab.store.redis_link import FORMAT_KEY, Link, Word
from trimtab.store.redis_scripts import VERIFY

CROWDED_SHARE = 0.8
SMALL_POOL_BYTES = 1 << 20

_AGES, _LIMITS, _SIZES = (f"trimtab:ledger:{name}" for name in ("ages", "limits", "sizes"))

# Redis's Lua cannot unpack msgpack's binary type, so a row is its other fields, packed, and then its body.
_SHARED = f"""
local FIRST, TIME, USER, CONVERSATION, COUNTS = 2, 3, 4, 5, 6
local function fields(packed) return cmsgpack.unpack((struct.unpack('>I4c0', packed))) end
local function rows_key(pool) return 'trimtab:ledger:rows:' .. pool end
local function index_key(pool, kind, label)
  return 'trimtab:ledger:' .. kind .. ':' .. #pool .. ':' .. pool .. ':' .. label
end
local function indexes(pool, user, conversation)
  local keys = {{index_key(pool, 'all', '')}}
  if user ~= '' then keys[#keys + 1] = index_key(pool, 'user', user) end
  if conversation ~= '' then keys[#keys + 1] = index_key(pool, 'conversation', conversation) end
  return keys
end
local function digits(number) return string.format('%.0f', number) end
local function oldest_kept(pool, now) return now - (redis.call('HGET', '{_AGES}', pool) or 0) * {SECOND} end
"""

# ARGV: the receipt, then for each pool: name, seconds, size, echo, the number of rows, and the rows.
_APPEND = f"""{VERIFY}{_SHARED}
local fresh = redis.call('SET', 'trimtab:ledger:receipt:' .. ARGV[1], 1, 'NX', 'EX', {RECEIPT_SECONDS})
local echoed, at = {{}}, 2
while at <= #ARGV do
  local pool, seconds, limit, echo, count = unpack(ARGV, at, at + 4)
  local growth = 0
  for i = at + 5, at + 4 + count do
    local packed = ARGV[i]
    local row = fields(packed)
    local held = next(row[COUNTS]) and redis.call('HGET', rows_key(pool), row[1])
    if fresh then
      if held then
        local old = fields(held)
        row[FIRST], row[TIME] = math.min(old[FIRST], row[FIRST]), math.max(old[TIME], row[TIME])
        for name, amount in pairs(old[COUNTS]) do row[COUNTS][name] = (row[COUNTS][name] or 0) + amount end
        local head = cmsgpack.pack(row)
        packed = struct.pack('>I4', #head) .. head .. packed:sub(5 + struct.unpack('>I4', packed))
      end
      growth = growth + #packed + (held and -#held or {ROW_OVERHEAD_BYTES})
      redis.call('HSET', rows_key(pool), row[1], packed)
      for _, key in ipairs(indexes(pool, row[USER], row[CONVERSATION])) do
        redis.call('ZADD', key, digits(row[TIME]), row[1])
      end
      held = packed
    end
    if echo == '1' and held then echoed[#echoed + 1] = held end
  end
  redis.call('HSET', '{_AGES}', pool, seconds)
  redis.call('HSET', '{_LIMITS}', pool, limit)
  redis.call('HINCRBY', '{_SIZES}', pool, digits(growth))
  at = at + 5 + count
end
return echoed
"""

# ARGV: the pool, the key, now.
_GET = f"""{_SHARED}
local time = redis.call('ZSCORE', index_key(ARGV[1], 'all', ''), ARGV[2])
return time and tonumber(time) >= oldest_kept(ARGV[1], ARGV[3]) and redis.call('HGET', rows_key(ARGV[1]), ARGV[2])
"""

# ARGV: now, then the six fields of each Scan.
_SCAN = f"""{_SHARED}
local found = {{}}
for at = 2, #ARGV, 6 do
  local pool, since, before, user, conversation, limit = unpack(ARGV, at, at + 5)
  local keys, rows = indexes(pool, user, conversation), {{}}
  since = digits(math.max(tonumber(since), oldest_kept(pool, ARGV[1])))
  for _, key in ipairs(redis.call('ZREVRANGEBYSCORE', keys[#keys], '(' .. before, since, 'LIMIT', 0, limit)) do
    rows[#rows + 1] = redis.call('HGET', rows_key(pool), key) or nil
  end
  found[#found + 1] = rows
end
return found
"""

# Its first write is a removal, so a full Redis runs it too. Near `maxmemory`, the largest pool gives way.
_TRIM = f"""{_SHARED}
local sizes, memory = redis.call('HGETALL', '{_SIZES}'), tostring(redis.pcall('INFO', 'memory'))
local used, most = tonumber(memory:match('used_memory:(%d+)') or 0), tonumber(memory:match('maxmemory:(%d+)') or 0)
local yielding, largest = nil, {SMALL_POOL_BYTES}
for i = 1, most > 0 and used > {CROWDED_SHARE} * most and #sizes or 0, 2 do
  if tonumber(sizes[i + 1]) > largest then yielding, largest = sizes[i], tonumber(sizes[i + 1]) end
end
for i = 1, #sizes, 2 do
  local pool, all = sizes[i], index_key(sizes[i], 'all', '')
  local excess, kept = sizes[i + 1] - (redis.call('HGET', '{_LIMITS}', pool) or 0), oldest_kept(pool, ARGV[1])
  if pool == yielding then excess = math.max(excess, largest / 10) end
  local freed, removed = 0, 0
  while removed < {TRIM_ROWS} do
    local key, time = unpack(redis.call('ZRANGE', all, 0, 0, 'WITHSCORES'))
    if not key then
      for _, hash in ipairs({{'{_SIZES}', '{_AGES}', '{_LIMITS}'}}) do redis.call('HDEL', hash, pool) end
      return 1
    end
    if freed >= excess and tonumber(time) >= kept then break end
    local packed = redis.call('HGET', rows_key(pool), key)
    local row = packed and fields(packed) or {{[USER] = '', [CONVERSATION] = ''}}
    for _, index in ipairs(indexes(pool, row[USER], row[CONVERSATION])) do redis.call('ZREM', index, key) end
    redis.call('HDEL', rows_key(pool), key)
    freed, removed = freed + #(packed or '') + {ROW_OVERHEAD_BYTES}, removed + 1
  end
  if removed > 0 then
    redis.call('HINCRBY', '{_SIZES}', pool, digits(-freed))
    return 1
  end
end
return 0
"""


class RedisLedger:
    def __init__(self, link: Link) -> None:
        self._link = link

    async def close(self) -> None:
        await self._link.close()

    async def append(self, receipt: str, rows: Mapping[Pool, Sequence[Row]]) -> list[Row]:
        words: list[Word] = [receipt]
        for pool, some in rows.items():
            words += (pool.name, pool.seconds, pool.size, int(pool.echo), len(some), *map(_encode, some))
        return list(map(_decode, await self._link.script("ledger_append", _APPEND, [FORMAT_KEY], *words)))

    async def get(self, pool: str, key: str, now: int) -> Row | None:
        packed = await self._link.script("ledger_read", _GET, [], pool, key, now)
        return _decode(packed) if packed else None

    async def scan(self, scans: Sequence[Scan], now: int) -> list[list[Row]]:
        words: list[Word] = [word for scan in scans for word in scan]
        return [list(map(_decode, rows)) for rows in await self._link.script("ledger_read", _SCAN, [], now, *words)]

    async def pools(self) -> list[str]:
        return [name.decode() for name in await self._link.run("ledger_read", "HKEYS", _SIZES)]

    async def trim(self, now: int) -> bool:
        return bool(await self._link.script("ledger_trim", _TRIM, [], now))


def _encode(row: Row) -> bytes:
    head = msgpack.encode((row.key, row.first, row.time, row.user, row.conversation, row.counts))
    return len(head).to_bytes(4) + head + row.body


def _decode(packed: bytes) -> Row:
    end = 4 + int.from_bytes(packed[:4])
    key, first, time, user, conversation, counts = msgpack.decode(packed[4:end])
    return Row(key, first, time, user, conversation, packed[end:], counts)
