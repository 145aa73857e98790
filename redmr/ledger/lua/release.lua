-- Give up the master's lease. The token is forgotten too, or a late renewal would bring the lease back.
local token = unpack(ARGV)

if redis.call('HGET', keys.job, 'master') ~= token then return end
redis.call('HDEL', keys.job, 'master')
redis.call('DEL', keys.master)
