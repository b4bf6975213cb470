-- Counts the jobs that ended in each of some minutes, and forgets the departures of earlier minutes.
--
-- KEYS  1 departed, then the index of each final state.
-- ARGV  1 the first minute, 2 the last, then each state's name.
-- Returns a count for each state of the first minute, then of the next, and so on; or nothing if all are 0.
local MINUTE = 60000000
local first, last = tonumber(ARGV[1]), tonumber(ARGV[2])

local departed, fields = {}, redis.call('HGETALL', KEYS[1])
for i = 1, #fields, 2 do
  -- A caller whose clock is a moment behind still wants the minute before.
  if tonumber(string.match(fields[i], '%d+')) < first - 1 then
    redis.call('HDEL', KEYS[1], fields[i])
  else
    departed[fields[i]] = tonumber(fields[i + 1])
  end
end

local is_busy, any = {}, next(departed) ~= nil
for k = 2, #KEYS do
  is_busy[k] = redis.call('ZCOUNT', KEYS[k], first * MINUTE, '+inf') > 0
  any = any or is_busy[k]
end
if not any then
  return {}
end

local counts = {}
for minute = first, last do
  for k = 2, #KEYS do
    local kept = is_busy[k] and redis.call('ZCOUNT', KEYS[k], minute * MINUTE, (minute + 1) * MINUTE - 1) or 0
    counts[#counts + 1] = kept + (departed[minute .. ':' .. ARGV[k + 1]] or 0)
  end
end
return counts
