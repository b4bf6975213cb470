-- Reads jobs, each as of one moment.
--
-- KEYS  1 specs, 2 shelved specs, 3 states.
-- ARGV  job keys.
-- Returns their keys, specs and states as three arrays in MessagePack, with false for what is not there.
local specs = redis.call('HMGET', KEYS[1], unpack(ARGV))
for _, spec in ipairs(specs) do
  if not spec then
    for i, shelved in ipairs(redis.call('HMGET', KEYS[2], unpack(ARGV))) do
      specs[i] = specs[i] or shelved
    end
    break
  end
end
return cmsgpack.pack({ ARGV, specs, redis.call('HMGET', KEYS[3], unpack(ARGV)) })
