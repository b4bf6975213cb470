-- Reads the groups that are next in line, and those whose timer has run out.
--
-- KEYS  1 meta, 2 groups, 3 turns, 4 group timers, 5 queued, 6 running, 7 shelf.
-- ARGV  1 the most in line, 2 the most with a timer, 3 the most running jobs (0: any number).
-- Returns {now, meta, running jobs, {ready, next due time, whether there is any, shelved or not} of plain jobs, next
--         timer, {how many are listed as in line, whether the line goes on}, names and records as two arrays in MessagePack}.
--         The names are the default group's, those in line, then the rest.
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]

local running, most, limit = redis.call('ZCARD', KEYS[6]), tonumber(ARGV[1]), tonumber(ARGV[3])
if limit > 0 then
  most = math.min(most, limit - running)
end
local names = most > 0 and redis.call('ZRANGE', KEYS[3], 0, most - 1) or {}
local line = { #names, redis.call('ZCARD', KEYS[3]) > #names and 1 or 0 }
table.insert(names, 1, '')
for _, name in ipairs(redis.call('ZRANGE', KEYS[4], '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[2])) do
  names[#names + 1] = name
end

local function lowest(key)
  return math.max(tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] or 2 ^ 52), 1)
end

local queued = { redis.call('ZCOUNT', KEYS[5], '-inf', now), lowest(KEYS[5]), math.min(redis.call('EXISTS', KEYS[5], KEYS[7]), 1) }
local records = redis.call('HMGET', KEYS[2], unpack(names))
return { now, redis.call('HGETALL', KEYS[1]), running, queued, lowest(KEYS[4]), line, cmsgpack.pack({ names, records }) }
