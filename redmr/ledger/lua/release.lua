-- Give up the master's role. The token is forgotten too, or a late renewal would bring the lease back.
local job, master = unpack(KEYS)
local token = unpack(ARGV)

if redis.call('HGET', job, 'master') ~= token then return end
redis.call('HDEL', job, 'master')
redis.call('DEL', master)
