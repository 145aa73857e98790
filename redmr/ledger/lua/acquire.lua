-- Take the master's role, if nobody else holds its lease. Returns the job's run and start time, or nil.
local job, master = unpack(KEYS)
local token, lease_ms = unpack(ARGV)

if redis.call('HGET', job, 'state') ~= 'running' or (redis.call('GET', master) or token) ~= token then return false end
redis.call('SET', master, token, 'PX', lease_ms)
redis.call('HSET', job, 'master', token, 'reads', 0)
return redis.call('HMGET', job, 'run', 'started')
