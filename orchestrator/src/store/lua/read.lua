-- Reads jobs, each as of one moment.
--
-- KEYS  1 specs, 2 states.
-- ARGV  job keys.
-- Returns {specs, states}, with nil for what is not there.
return { redis.call('HMGET', KEYS[1], unpack(ARGV)), redis.call('HMGET', KEYS[2], unpack(ARGV)) }
