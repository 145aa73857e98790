-- Renew an attempt's lease, which holds its progress. Returns 0 if the attempt can no longer win.
-- An expired lease can be renewed until the master revokes it, so an outage of Redis costs no work.
local job, running, winners, lease = unpack(KEYS)
local token, task, replaces, progress, lease_ms = unpack(ARGV)

if not is_open(job) or redis.call('HEXISTS', running, token) == 0 then return 0 end
if (redis.call('HGET', winners, task) or '') ~= replaces then return 0 end
redis.call('SET', lease, progress, 'PX', lease_ms)
redis.call('HDEL', job, 'stalled_since', 'stalled_by')
return 1
