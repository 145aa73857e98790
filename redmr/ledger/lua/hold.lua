-- Renew the master's lease. Having expired does not matter, as long as nobody has taken over.
local token, lease_ms = unpack(ARGV)

local fields = redis.call('HMGET', keys.job, 'master', 'state')
if fields[1] == token and fields[2] == 'running' then redis.call('SET', keys.master, token, 'PX', lease_ms) end
