-- Renew an attempt's lease, which holds its progress. Returns 0 if the attempt can no longer win.
-- An expired lease can be renewed until the master revokes it, so an outage of Redis costs no work.
local token, progress, lease_ms = unpack(ARGV)

local encoded = redis.call('HGET', keys.running, token)
local attempt = encoded and cjson.decode(encoded)
if not (attempt and is_open() and is_undecided(attempt)) then return 0 end
redis.call('SET', keys.lease, progress, 'PX', lease_ms)
redis.call('HDEL', keys.job, 'stalled_since', 'stalled_by')
describe_task(attempt.task, 'running', attempt.number, attempt.worker)  -- a rival attempt may have failed
return 1
