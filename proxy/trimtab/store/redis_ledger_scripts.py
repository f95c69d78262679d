"""The Lua for the ledger's rows. Each script stays within one team's hash slot.

A pool is a hash of rows, and sorted sets of their keys: by time, one of all, one for each user and one for each
conversation; and in a ranked pool one for each rank. No key expires by itself, since a pool with a part missing could
not be trimmed.
"""

from trimtab.store.ledger_rows import RANKS, RECEIPT_SECONDS, ROW_OVERHEAD_BYTES, SECOND, TRIM_ROWS

CROWDED_SHARE = 0.8

_RANKS = ", ".join(
    f"{rank} = {{{', '.join(f'{name} = {weight}' for name, weight in weights.items())}}}"
    for rank, weights in RANKS.items()
)

# Needs `base`, the start of the team's keys. Redis's Lua cannot unpack msgpack's binary type, so a row is its other
# fields, packed, and then its body.
SHARED = f"""
local FIRST, TIME, USER, CONVERSATION, COUNTS, RANKS = 2, 3, 4, 5, 6, {{{_RANKS}}}
local function fields(packed) return cmsgpack.unpack((struct.unpack('>I4c0', packed))) end
local function digits(number) return string.format('%.0f', number) end
local function rows_key(pool) return base .. 'rows:' .. pool end
local function index_key(pool, kind, label) return base .. kind .. ':' .. #pool .. ':' .. pool .. ':' .. label end
local function indexes(pool, user, conversation)
  local keys = {{index_key(pool, 'all', '')}}
  if user ~= '' then keys[#keys + 1] = index_key(pool, 'user', user) end
  if conversation ~= '' then keys[#keys + 1] = index_key(pool, 'conversation', conversation) end
  return keys
end
local function rank(pool, row)
  for name, weights in pairs(RANKS) do
    local score = 0
    for count, weight in pairs(weights) do score = score + weight * (row[COUNTS][count] or 0) end
    redis.call('ZADD', index_key(pool, 'rank', name), score == score and score or 0, row[1])
  end
end
"""

# KEYS: the start of the team's keys, then its POOL_FIGURES. The first is never a key itself. So while the slot moves to
# another node, Redis finds one missing and answers TRYAGAIN, rather than run the script on a part of the pool.
_TEAM = f"""
local base, ages, limits, sizes, watermarks, held_until = unpack(KEYS)
{SHARED}
local function figure(hash, pool) return tonumber(redis.call('HGET', hash, pool) or 0) end
local function oldest_kept(pool, now) return now - figure(ages, pool) * {SECOND} end
"""

# ARGV: the receipt, now in seconds, whether serving; then for each pool its five fields, the number of rows, the rows.
APPEND = f"""{_TEAM}
local fresh = redis.call('SET', base .. 'receipt:' .. ARGV[1], 1, 'NX', 'EX', {RECEIPT_SECONDS})
local now, serving, echoed, at = tonumber(ARGV[2]), ARGV[3] == '1', {{}}, 4
while at <= #ARGV do
  local pool, seconds, limit, echo, ranked, count = unpack(ARGV, at, at + 5)
  local growth = 0
  for i = at + 6, at + 5 + count do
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
      if ranked == '1' then rank(pool, row) end
      held = packed
    end
    if echo == '1' and held then echoed[#echoed + 1] = held end
  end
  if serving then
    redis.call('HSET', held_until, pool, digits(now + seconds))
  elseif figure(held_until, pool) > now then
    seconds, limit = digits(math.max(seconds, figure(ages, pool))), digits(math.max(limit, figure(limits, pool)))
  end
  redis.call('HSET', ages, pool, seconds)
  redis.call('HSET', limits, pool, limit)
  redis.call('HINCRBY', sizes, pool, digits(growth))
  at = at + 6 + count
end
return echoed
"""

# ARGV: the pool, the key, now.
GET = f"""{_TEAM}
local time = redis.call('ZSCORE', index_key(ARGV[1], 'all', ''), ARGV[2])
return time and tonumber(time) >= oldest_kept(ARGV[1], ARGV[3]) and redis.call('HGET', rows_key(ARGV[1]), ARGV[2])
"""

# ARGV: now, then the fields of a Scan. By rank, it may return more than the limit, in any order: where the period has
# few of the pool's rows, reading them all is less work than looking for them from the top of the rank.
SCAN = f"""{_TEAM}
local now, pool, since, before, user, conversation, limit, order = unpack(ARGV)
local candidates, by_rank, keys, rows = indexes(pool, user, conversation), index_key(pool, 'rank', order), {{}}, {{}}
local by_time, ranked = candidates[#candidates], redis.call('ZCARD', by_rank)
since, limit = math.max(tonumber(since), oldest_kept(pool, now)), tonumber(limit)
local within = ranked > 0 and limit >= 0 and redis.call('ZCOUNT', by_time, digits(since), '(' .. before)
if within and within * within > limit * ranked then
  for start = 0, ranked - 1, 100 do
    for _, key in ipairs(redis.call('ZREVRANGE', by_rank, start, start + 99)) do
      local time = #keys < limit and tonumber(redis.call('ZSCORE', by_time, key))
      if time and time >= since and time < tonumber(before) then keys[#keys + 1] = key end
    end
    if #keys >= limit then break end
  end
else
  if order ~= 'time' then limit = -1 end
  keys = redis.call('ZREVRANGEBYSCORE', by_time, '(' .. before, digits(since), 'LIMIT', 0, digits(limit))
end
for _, key in ipairs(keys) do rows[#rows + 1] = redis.call('HGET', rows_key(pool), key) or nil end
return rows
"""

# Returns each pool's name, size and watermark.
POOLS = f"""{_TEAM}
local found = {{}}
for i, pool in ipairs(redis.call('HKEYS', sizes)) do
  found[i] = {{pool, figure(sizes, pool), figure(watermarks, pool)}}
end
return found
"""

# Whether the node that holds the key is near its `maxmemory`.
IS_CROWDED = f"""
local memory = tostring(redis.pcall('INFO', 'memory'))
local used, most = tonumber(memory:match('used_memory:(%d+)') or 0), tonumber(memory:match('maxmemory:(%d+)') or 0)
return most > 0 and used > {CROWDED_SHARE} * most
"""

# ARGV: now, and a pool that must give up a tenth of its size. Its first write is a removal, so a full Redis runs it.
TRIM = f"""{_TEAM}
for _, pool in ipairs(redis.call('HKEYS', sizes)) do
  local all, size, kept = index_key(pool, 'all', ''), figure(sizes, pool), oldest_kept(pool, ARGV[1])
  local excess = math.max(size - figure(limits, pool), pool == ARGV[2] and size / 10 or 0)
  local freed, removed, watermark = 0, 0, 0
  while removed < {TRIM_ROWS} do
    local key, time = unpack(redis.call('ZRANGE', all, 0, 0, 'WITHSCORES'))
    if not key then
      for i = 2, #KEYS do redis.call('HDEL', KEYS[i], pool) end
      return 1
    end
    if tonumber(time) >= kept then
      if freed >= excess then break end
      watermark = tonumber(time)
    end
    local packed = redis.call('HGET', rows_key(pool), key)
    local row = packed and fields(packed) or {{[USER] = '', [CONVERSATION] = ''}}
    for _, index in ipairs(indexes(pool, row[USER], row[CONVERSATION])) do redis.call('ZREM', index, key) end
    for name in pairs(RANKS) do redis.call('ZREM', index_key(pool, 'rank', name), key) end
    redis.call('HDEL', rows_key(pool), key)
    freed, removed = freed + #(packed or '') + {ROW_OVERHEAD_BYTES}, removed + 1
  end
  if removed > 0 then
    redis.call('HINCRBY', sizes, pool, digits(-freed))
    if watermark > figure(watermarks, pool) then redis.call('HSET', watermarks, pool, digits(watermark)) end
    return 1
  end
end
return 0
"""
