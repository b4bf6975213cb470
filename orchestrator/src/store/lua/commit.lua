-- Applies one batch of writes to one queue, all or nothing, then claims jobs for workers.
--
-- KEYS  1 callers, 2 queued, 3 running, 4 specs, 5 states, 6 turns, 7 group timers, then those that the sections name.
-- ARGV  1 caller, 2 its sequence (16 digits), 3 mode: 'replay' answers a commit that has run and refuses any other,
--       'insist' takes the floor on a conflict, and 'behind<sequence>' names the commit that must have run last;
--       4 hint channel, 5 hint header, 6 keys that the writes change, 7 revision, 8 the time of the claims if they
--       get only chosen jobs; then sections:
--         'GUARD', key, n, column of fields, stamps    each must start with its stamp
--         command, key, n, column of arguments, and a second for HSET and ZADD
--         'CHOSEN', key, n, column of job keys
--         'CLAIM', most jobs, worker, what to append to each state before the time
--       A column is 'EACH' and n values, or the place in ARGV of an earlier column's values. Where there are two, it
--       may also be 'ALL' and one value. Stamps come in one string, each with the last row that it is for (2 bytes).
-- Returns {now, 'conflict', {{key, field}...}}, {now, 'wait'}, {now, 'skipped'} or
--         {now, 'done', {ready jobs, next due time, its key, when groups need a look},
--          the claimed jobs as read.lua packs them, with '' for a state that is the same as the one before}.
local ABSENT, SEPARATOR, FLOOR_TIME = '\0\0\0\0\0\0\0\0', '\255', 50000
local call, find, sub, unpack, ARGV, KEYS = redis.call, string.find, string.sub, unpack, ARGV, KEYS
local time = call('TIME')
local now = time[1] * 1000000 + time[2]
local caller, sequence, mode, revision = ARGV[1], ARGV[2], ARGV[3], ARGV[7]

local function groups_due()
  if call('EXISTS', KEYS[6], KEYS[7]) == 0 then
    return 0
  end
  return call('EXISTS', KEYS[6]) == 1 and 1 or math.max(call('ZRANGE', KEYS[7], 0, 0, 'WITHSCORES')[2], 1)
end

local function outlook(groups)
  local head = call('ZRANGE', KEYS[2], '0', '0', 'WITHSCORES')
  local due = tonumber(head[2] or 0)
  return { due > 0 and due <= now and call('ZCOUNT', KEYS[2], '-inf', now) or 0, due, head[1] or '', groups }
end

local function fetch(key, fields)
  return #fields > 0 and call('HMGET', key, unpack(fields)) or {}
end

local function done(ahead, keys, states)
  return { now, 'done', ahead, cmsgpack.pack({ keys, fetch(KEYS[4], keys), states }) }
end

local memo, floor, refused = unpack(call('HMGET', KEYS[1], caller, 'floor', caller .. '!'))
local latest, number = sub(memo or '0', 1, 16), tonumber(sequence)
if tonumber(latest) >= number then
  for _, claims in ipairs(call('HMGET', KEYS[1], caller .. '0', caller .. '1')) do
    if claims and sub(claims, 1, 16) == sequence then
      -- The write gives WAIT something to wait for on this connection.
      call('HSET', KEYS[1], caller, memo)
      local keys = {}
      for key in string.gmatch(sub(claims, 17), '[^\255]+') do
        keys[#keys + 1] = key
      end
      return done(outlook(groups_due()), keys, fetch(KEYS[5], keys))
    end
  end
end

-- A refusal is final: a copy of this commit may still be on its way.
local function refuse(...)
  call('HSET', KEYS[1], caller .. '!', sequence)
  return { now, ... }
end

if tonumber(latest) >= number or (tonumber(refused) or 0) > number then
  return { now, 'skipped' }
elseif mode == 'replay' then
  return refuse('skipped')
elseif refused == sequence then
  return refuse('conflict', {})
elseif sub(mode, 1, 6) == 'behind' and sub(mode, 7) ~= latest then
  return { now, 'wait' }
elseif floor and sub(floor, 17) ~= caller and tonumber(sub(floor, 1, 16)) > now then
  return { now, 'wait' }
end

local at = 9

-- Gives the place of its first value, and the step from one to the next.
local function column(count)
  local form, first = ARGV[at], at + 1
  at = first + (form == 'EACH' and count or form == 'ALL' and 1 or 0)
  return tonumber(form) or first, form == 'ALL' and 0 or 1
end

local function section()
  local name, key, count = ARGV[at], tonumber(ARGV[at + 1]), tonumber(ARGV[at + 2])
  at = at + 3
  return name, key, count, column(count)
end

local conflicts = {}
while ARGV[at] == 'GUARD' do
  local _, key, count, first = section()
  local stamps = ARGV[at]
  if count == 1 or #stamps > 10 or sub(stamps, 1, 8) ~= ABSENT or call('EXISTS', KEYS[key]) == 1 then
    local values, row = call('HMGET', KEYS[key], unpack(ARGV, first, first + count - 1)), 1
    for place = 1, #stamps, 10 do
      local stamp, last_row = struct.unpack('<c8I2', stamps, place)
      -- A value that is known to pass: false if it must be absent. The jobs of one claim have the very same state.
      local known = stamp ~= ABSENT
      for i = row, last_row do
        local value = values[i]
        if value == known or value and find(value, stamp, 1, true) == 1 then
          known = value
        else
          conflicts[#conflicts + 1] = { key, ARGV[first + i - 1] }
        end
      end
      row = last_row + 1
    end
  end
  at = at + 1
end
if #conflicts > 0 then
  if mode == 'insist' then
    call('HSET', KEYS[1], 'floor', string.format('%016.0f', now + FLOOR_TIME) .. caller)
  end
  return refuse('conflict', conflicts)
elseif floor then
  call('HDEL', KEYS[1], 'floor')
end

-- Filled only to give it its size at once.
local words = { unpack(ARGV, 1, math.min(#ARGV, 2048)) }
local first_write, keys = at, {}
while ARGV[at] and ARGV[at] ~= 'CLAIM' do
  local name, key, count, left, left_step = section()
  if name == 'HSET' or name == 'ZADD' then
    local right, right_step = column(count)
    for i = 2, 2 * count, 2 do
      words[i - 1], words[i] = ARGV[left], ARGV[right]
      left, right = left + left_step, right + right_step
    end
    call(name, KEYS[key], unpack(words, 1, 2 * count))
  elseif name == 'CHOSEN' then
    keys = { unpack(ARGV, left, left + count - 1) }
  else
    call(name, KEYS[key], unpack(ARGV, left, left + count - 1))
  end
end
local wrote, groups = at > first_write, groups_due()

local is_chosen = ARGV[8] ~= ''
local claim_time = is_chosen and ARGV[8] or struct.pack('<I8', now)
local claimants, wanted = {}, 0
while ARGV[at] do
  local most = tonumber(ARGV[at + 1])
  claimants[#claimants + 1] = { most = most, worker = ARGV[at + 2], suffix = ARGV[at + 3] .. claim_time }
  wanted, at = wanted + most, at + 4
end
-- Where groups are in line, only the orchestrator can say whose turn it is.
if wanted > 0 and not is_chosen and (groups == 0 or groups > now) then
  keys = call('ZRANGE', KEYS[2], '-inf', now, 'BYSCORE', 'LIMIT', '0', wanted)
  if #keys > 0 then
    call('ZREMRANGEBYRANK', KEYS[2], '0', #keys - 1)
  end
end

local states = fetch(KEYS[5], keys)
if #keys > 0 then
  local holders, dealt, turn = { unpack(words, 1, 2 * #keys) }, 0, 0
  while dealt < #keys do
    turn = turn % #claimants + 1
    local claimant = claimants[turn]
    local share = math.min(claimant.most, math.ceil((#keys - dealt) / (#claimants - turn + 1)))
    local worker, suffix, first_state, previous = claimant.worker, claimant.suffix, revision .. claimant.suffix, nil
    for i = dealt + 1, dealt + share do
      local key, state, even = keys[i], states[i], 2 * i
      state = state and revision .. sub(state, 9) .. suffix or first_state
      words[even - 1], words[even], holders[even - 1], holders[even] = key, state, worker, key
      states[i], previous = state == previous and '' or state, state
    end
    claimant.most, dealt = claimant.most - share, dealt + share
  end
  call('HSET', KEYS[5], unpack(words, 1, 2 * #keys))
  call('ZADD', KEYS[3], unpack(holders, 1, 2 * #keys))
end

local ahead, claimed = outlook(groups), table.concat(keys, SEPARATOR)
local slot = sub(memo or '', 17) == '0' and '1' or '0'
-- Also when nothing else is written: an answer may rest on an earlier write, which WAIT then covers.
call('HSET', KEYS[1], caller, sequence .. slot, caller .. slot, sequence .. claimed)
if wrote or #keys > 0 then
  local times = struct.pack('<I8I8', ahead[2], groups)
  redis.pcall('PUBLISH', ARGV[4], times .. ARGV[5] .. ARGV[6] .. claimed .. SEPARATOR .. ahead[3])
end
return done(ahead, keys, states)
