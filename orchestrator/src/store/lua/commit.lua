-- Applies one batch of writes to one queue, all or nothing, then claims jobs for workers.
--
-- KEYS  1 callers, 2 queued, 3 running, 4 specs, 5 states, 6 turns, 7 group timers, then those that the sections name.
-- ARGV  1 caller, 2 its sequence (16 digits), 3 mode: 'replay' only answers a commit that has already
--       run, 'insist' takes the floor on a conflict, and a sequence names the commit that must have run last;
--       4 hint channel, 5 hint header, 6 keys that the writes change, 7 revision, then sections:
--         'GUARD', key, n, n stamps in one string, n fields    each field must start with its stamp
--         command, key, n, n arguments
--         'CHOSEN', packed keys, time                          to claim, in place of the oldest due jobs and now
--         'CLAIM', most jobs, worker, what to append to each state before the time
-- Returns {now, 'conflict', {{key, field}...}}, {now, 'wait'}, {now, 'skipped'} or
--         {now, 'done', {ready jobs, next due time, its key, when groups need a look},
--          the claimed jobs as read.lua packs them}.
local ABSENT, SEPARATOR, FLOOR_TIME = '\0\0\0\0\0\0\0\0', '\255', 50000
local call, sub, unpack, ARGV, KEYS = redis.call, string.sub, unpack, ARGV, KEYS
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

local memos = call('HMGET', KEYS[1], caller, caller .. '-', 'floor', caller .. '!')
local latest, floor, follows = sub(memos[1] or '', 1, 16), memos[3], #mode == 16
for i = 1, 2 do
  if memos[i] and sub(memos[i], 1, 16) == sequence then
    -- The write gives WAIT something to wait for on this connection.
    call('HSET', KEYS[1], caller, memos[1])
    local keys = cmsgpack.unpack(sub(memos[i], 17))
    return { now, 'done', outlook(groups_due()), cmsgpack.pack(keys, fetch(KEYS[4], keys), fetch(KEYS[5], keys)) }
  end
end

-- A refusal is final: a copy of this commit may still be on its way.
local function refuse(...)
  call('HSET', KEYS[1], caller .. '!', sequence)
  return { now, ... }
end

if (tonumber(latest) or 0) > tonumber(sequence) or (tonumber(memos[4]) or 0) > tonumber(sequence) then
  return { now, 'skipped' }
elseif mode == 'replay' then
  return refuse('skipped')
elseif memos[4] == sequence then
  return refuse('conflict', {})
elseif (follows and mode ~= latest) or (floor and sub(floor, 17) ~= caller and tonumber(sub(floor, 1, 16)) > now) then
  return { now, 'wait' }
end

local at, conflicts = 8, {}
while ARGV[at] == 'GUARD' do
  local count, stamps = tonumber(ARGV[at + 2]), ARGV[at + 3]
  local values = call('HMGET', KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 4, at + 3 + count))
  for i = 1, count do
    local value = values[i]
    if (value and sub(value, 1, 8) or ABSENT) ~= sub(stamps, 8 * i - 7, 8 * i) then
      conflicts[#conflicts + 1] = { tonumber(ARGV[at + 1]), ARGV[at + 3 + i] }
    end
  end
  at = at + 4 + count
end
if #conflicts > 0 then
  if mode == 'insist' then
    call('HSET', KEYS[1], 'floor', string.format('%016.0f', now + FLOOR_TIME) .. caller)
  end
  return refuse('conflict', conflicts)
elseif floor then
  call('HDEL', KEYS[1], 'floor')
end

local first_write = at
while ARGV[at] and ARGV[at] ~= 'CHOSEN' and ARGV[at] ~= 'CLAIM' do
  local last = at + 2 + ARGV[at + 2]
  call(ARGV[at], KEYS[tonumber(ARGV[at + 1])], unpack(ARGV, at + 3, last))
  at = last + 1
end
local wrote, groups = at > first_write, groups_due()

local keys, claim_time = nil, struct.pack('<I8', now)
if ARGV[at] == 'CHOSEN' then
  keys, claim_time, at = cmsgpack.unpack(ARGV[at + 1]), ARGV[at + 2], at + 3
end
local claimants, wanted = {}, 0
while ARGV[at] do
  local most, suffix = tonumber(ARGV[at + 1]), ARGV[at + 3] .. claim_time
  claimants[#claimants + 1] = { most = most, worker = ARGV[at + 2], suffix = suffix, first_state = revision .. suffix }
  wanted, at = wanted + most, at + 4
end
if not keys then
  -- Where groups are in line, only the orchestrator can say whose turn it is.
  local may_claim = wanted > 0 and (groups == 0 or groups > now)
  keys = may_claim and call('ZRANGE', KEYS[2], '-inf', now, 'BYSCORE', 'LIMIT', '0', wanted) or {}
  if #keys > 0 then
    call('ZREMRANGEBYRANK', KEYS[2], '0', #keys - 1)
  end
end

local states = fetch(KEYS[5], keys)
if #keys > 0 then
  local records, members, turn, count = {}, {}, 0, #claimants
  for i = 1, #keys do
    repeat turn = turn % count + 1 until claimants[turn].most > 0
    local claimant, key, state = claimants[turn], keys[i], states[i]
    state = state and revision .. sub(state, 9) .. claimant.suffix or claimant.first_state
    claimant.most, states[i] = claimant.most - 1, state
    records[2 * i - 1], members[2 * i - 1] = key, claimant.worker
    records[2 * i], members[2 * i] = state, key
  end
  call('HSET', KEYS[5], unpack(records))
  call('ZADD', KEYS[3], unpack(members))
end

local ahead, memo = outlook(groups), sequence .. cmsgpack.pack(keys)
-- Also when nothing else is written: an answer may rest on an earlier write, which WAIT then covers.
if follows then
  call('HSET', KEYS[1], caller, memo, caller .. '-', memos[1])
else
  call('HSET', KEYS[1], caller, memo)
end
if wrote or #keys > 0 then
  local changed = ARGV[6] .. table.concat(keys, SEPARATOR)
  redis.pcall('PUBLISH', ARGV[4], struct.pack('<I8I8', ahead[2], groups) .. ARGV[5] .. changed .. SEPARATOR .. ahead[3])
end
return { now, 'done', ahead, cmsgpack.pack(keys, fetch(KEYS[4], keys), states) }
