"""The Lua that makes each write to Redis one atomic round trip. Each script stays within one hash slot.

A full Redis refuses a script only at its first write, and only if that write can take memory. So a script that adds
starts with such a write and never stops halfway, and the one that deletes starts with a removal and always runs.

A family is a note and all those that it replaced, which are withdrawn together.
"""

from trimtab.store.base import COUNTER_SECONDS, NOTE_CHANGES_KEPT, PIN_SECONDS, RETIRED_SECONDS

# KEYS: drafts, then pins. ARGV: the values, the number of drafts, their lifetime. Returns what each pin held before.
WRITE = f"""
local drafts, seconds, held = tonumber(ARGV[#KEYS + 1]), ARGV[#KEYS + 2], {{}}
for i = 1, drafts do redis.call('SET', KEYS[i], ARGV[i], 'EX', seconds) end
for i = drafts + 1, #KEYS do
  local value = redis.call('GET', KEYS[i])
  if not value then redis.call('SET', KEYS[i], ARGV[i], 'EX', {PIN_SECONDS}) end
  held[i - drafts] = value
end
return held
"""

ADD = f"""
for i = 1, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end
redis.call('EXPIRE', KEYS[1], {COUNTER_SECONDS})
"""

# KEYS: those of NOTE_KINDS, in that order.
_NOTES = f"""
local notes, rows, slots, automatic, totals, retired, retired_at, changes = unpack(KEYS)
local changed = {{}}

local function row(id)
  local packed = id and redis.call('HGET', rows, id)
  if not packed then return nil end
  local writer, size, family, slot = string.match(packed, '^(%S+) (%d+) (%S+) (.*)$')
  return {{id = id, writer = writer, size = tonumber(size), family = family, slot = slot}}
end

local function total(field) return tonumber(redis.call('HGET', totals, field) or 0) end

local function remove(old)
  redis.call('HDEL', notes, old.id)
  redis.call('HDEL', rows, old.id)
  redis.call('HDEL', slots, old.slot)
  redis.call('ZREM', automatic, old.id)
  redis.call('HINCRBY', totals, old.writer, -1)
  redis.call('HINCRBY', totals, old.writer .. '-size', 0 - old.size)
  changed[#changed + 1] = old.id
end

local now = tonumber(redis.call('TIME')[1])
local function retire(name, family)
  redis.call('HSET', retired, name, family)
  redis.call('ZADD', retired_at, now, name)
end

local function finish()
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', retired_at, 0, now - {RETIRED_SECONDS}, 'LIMIT', 0, 500)) do
    redis.call('HDEL', retired, name)
    redis.call('ZREM', retired_at, name)
  end
  redis.call('XADD', changes, 'MAXLEN', {NOTE_CHANGES_KEPT}, '*', 'ids', table.concat(changed, ' '))
end
"""

# ARGV: people's quota (notes, size), the automatic quota, then for each row: id, slot, writer, a new family, body.
PUT_NOTES = f"""{_NOTES}
local stored = 0
redis.call('HINCRBY', totals, 'position', 0)
for i = 5, #ARGV, 5 do
  local id, slot, writer, family, body = unpack(ARGV, i, i + 4)
  local replaced = {{row(id)}}
  local holder = redis.call('HGET', slots, slot)
  if holder ~= id then replaced[#replaced + 1] = row(holder) end
  local count, size = total('people') + 1, total('people-size') + #body
  for _, old in ipairs(replaced) do
    family = old.family
    if old.writer == 'people' then count, size = count - 1, size - old.size end
  end
  if writer == 'people' and (count > tonumber(ARGV[1]) or size > tonumber(ARGV[2])) then break end
  for _, old in ipairs(replaced) do
    remove(old)
    retire(old.id, family)
  end
  redis.call('HDEL', retired, id)
  redis.call('HSET', notes, id, body)
  redis.call('HSET', rows, id, table.concat({{writer, #body, family, slot}}, ' '))
  if slot ~= '' then redis.call('HSET', slots, slot, id) end
  if writer == 'automatic' then redis.call('ZADD', automatic, redis.call('HINCRBY', totals, 'position', 1), id) end
  redis.call('HINCRBY', totals, writer, 1)
  redis.call('HINCRBY', totals, writer .. '-size', #body)
  changed[#changed + 1] = id
  stored = stored + 1
end
while total('automatic') > tonumber(ARGV[3]) or total('automatic-size') > tonumber(ARGV[4]) do
  remove(row(redis.call('ZRANGE', automatic, 0, 0)[1]))
end
if #changed > 0 then finish() end
return stored
"""

DELETE_NOTE = f"""{_NOTES}
local old = row(ARGV[1])
if not old then return 0 end
remove(old)
retire(old.id, old.family)
retire('withdrawn:' .. old.family, '')
finish()
return 1
"""

WITHDRAWN = """
local found = {}
for _, id in ipairs(ARGV) do
  local family = redis.call('HGET', KEYS[1], id)
  if family and redis.call('HEXISTS', KEYS[1], 'withdrawn:' .. family) == 1 then found[#found + 1] = id end
end
return found
"""

REVISION = """
local latest = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
return latest and latest[1] or ''
"""

# KEYS: the log of changes, the rows. Returns the revision, the ids, and whether they are all that exist.
CHANGES = """
local entries = ARGV[1] ~= '' and redis.call('XRANGE', KEYS[1], ARGV[1], '+') or {}
if entries[1] and entries[1][1] == ARGV[1] then
  local ids = {}
  for i = 2, #entries do ids[i - 1] = entries[i][2][2] end
  return {entries[#entries][1], table.concat(ids, ' '), 0}
end
local latest = redis.call('XREVRANGE', KEYS[1], '+', '-', 'COUNT', 1)[1]
return {latest and latest[1] or '', table.concat(redis.call('HKEYS', KEYS[2]), ' '), 1}
"""
