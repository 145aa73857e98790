-- Give up the master's role. If that is for want of the job's files, returns how long no master has had them.
local job, master = unpack(KEYS)
local token, stalled = unpack(ARGV)

if redis.call('HGET', job, 'master') ~= token then return '0' end
redis.call('DEL', master)
if stalled == '' then return '0' end
redis.call('HSETNX', job, 'stalled', now())
return tostring(tonumber(now()) - tonumber(redis.call('HGET', job, 'stalled')))
