-- Reads on from a place in some sorted sets. The place is a score and a key, so it holds whatever comes and goes.
--
-- KEYS  the sets.
-- ARGV  1 the place's score, 2 its key, 3 the last score, which is lower to read backwards, 4 the most from each set.
-- Returns {{member, score}...}, in no order.
local from, place, to, most = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local backwards = tonumber(to) < tonumber(from)

-- Lua's own comparison follows the locale, and a sorted set's does not.
local function precedes(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then
      return a:byte(i) < b:byte(i)
    end
  end
  return #a < #b
end

local found = {}
for _, set in ipairs(KEYS) do
  local low, high = redis.call('ZCOUNT', set, '-inf', '(' .. from), redis.call('ZCOUNT', set, '-inf', from)
  while low < high do
    local middle = math.floor((low + high) / 2)
    local member = redis.call('ZRANGE', set, middle, middle)[1]
    if precedes(member, place) or member == place and not backwards then
      low = middle + 1
    else
      high = middle
    end
  end
  local edge = redis.call('ZCOUNT', set, '-inf', backwards and '(' .. to or to)
  local first, past = low, math.min(low + most, edge)
  if backwards then
    first, past = math.max(low - most, edge), low
  end
  local members = first < past and redis.call('ZRANGE', set, first, past - 1, 'WITHSCORES') or {}
  for i = 1, #members, 2 do
    found[#found + 1] = { members[i], members[i + 1] }
  end
end
return found
