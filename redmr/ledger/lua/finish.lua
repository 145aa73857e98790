-- End a job. What the status page shows is kept for a while, and the rest goes. Returns its unused tickets.
local job, master, history, offers, attempts, winners, running, aside, ready_lists, any_ready_list, wake, tickets, jobs, unfinished, demand = unpack(KEYS)
local token, id, state, status, keep_for = unpack(ARGV)

local fields = redis.call('HMGET', job, 'master', 'state')
if fields[1] ~= token or fields[2] ~= 'running' then return {} end
redis.call('HSET', job, 'state', state, 'status', status)
for _, attempt in ipairs(redis.call('HVALS', running)) do
  redis.call('RPUSH', history, '[' .. attempt .. ',' .. now() .. ',["stopped"]]')
end
local unused = redis.call('SMEMBERS', tickets)
for _, ready_list in ipairs(redis.call('SMEMBERS', ready_lists)) do redis.call('UNLINK', ready_list) end
redis.call('UNLINK', master, offers, attempts, running, aside, ready_lists, wake, tickets)
wake_slot(any_ready_list)
redis.call('EXPIRE', job, keep_for)
redis.call('EXPIRE', history, keep_for)
redis.call('EXPIRE', winners, 600)  -- a commit that is sent again must still learn that it won

redis.call('ZADD', jobs, tonumber(now()) + tonumber(keep_for), id)
redis.call('ZREMRANGEBYSCORE', jobs, 0, now())
if redis.call('ZCOUNT', jobs, '+inf', '+inf') == 0 then redis.call('EXPIRE', jobs, keep_for) end
redis.call('HDEL', unfinished, id)
match_demand(unfinished, demand)
return unused
