-- End a job. What the status page shows is kept for a while, and the rest goes. Returns its unused tickets.
local token, id, state, status, keep_for = unpack(ARGV)

local fields = redis.call('HMGET', keys.job, 'master', 'state')
if fields[1] ~= token or fields[2] ~= 'running' then return {} end
redis.call('HSET', keys.job, 'state', state, 'status', status)
for _, attempt in ipairs(redis.call('HVALS', keys.running)) do end_attempt(attempt, STOPPED, 'stopped') end
local unused = redis.call('SMEMBERS', keys.tickets)
for _, ready_list in ipairs(redis.call('SMEMBERS', keys.ready_lists)) do redis.call('UNLINK', ready_list) end
redis.call('UNLINK', keys.master, keys.offers, keys.attempts, keys.aside, keys.ready_lists, keys.wake, keys.tickets)
wake_slot()
for _, key in ipairs({keys.job, keys.history, keys.tasks}) do redis.call('EXPIRE', key, keep_for) end
redis.call('EXPIRE', keys.winners, 600)  -- a commit that is sent again must still learn that it won

redis.call('ZADD', keys.jobs, tonumber(now()) + tonumber(keep_for), id)
redis.call('ZREMRANGEBYSCORE', keys.jobs, 0, now())
if redis.call('ZCOUNT', keys.jobs, '+inf', '+inf') == 0 then redis.call('EXPIRE', keys.jobs, keep_for) end
redis.call('HDEL', keys.unfinished, id)
match_demand()
return unused
