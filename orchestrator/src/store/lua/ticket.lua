-- Issues or voids the ticket that lets one commit create a schedule's job.
--
-- KEYS  1 tickets.
-- ARGV  1 'issue' or 'void', 2 the ticket, 3 the value of an unused one.
-- Returns 1 if it has been used.
local value = redis.call('HGET', KEYS[1], ARGV[2])
if value and value ~= ARGV[3] then
  -- The write gives WAIT something to wait for on this connection.
  redis.call('HSET', KEYS[1], ARGV[2], value)
  return 1
elseif ARGV[1] == 'issue' then
  redis.call('HSET', KEYS[1], ARGV[2], ARGV[3])
else
  redis.call('HDEL', KEYS[1], ARGV[2])
end
return 0
