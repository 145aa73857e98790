-- End an attempt with its outcome. It wins if it is done, still holds its token, and no rival has won.
-- Returns 'won', 'recorded' for a failure, or 'refused'.
local job, running, winners, offers, history, wake, lease = unpack(KEYS)
local token, task, replaces, result, outcome = unpack(ARGV)

local winner = redis.call('HGET', winners, task) or ''
if winner == token then return 'won' end
local attempt = redis.call('HGET', running, token)
if not attempt then return 'refused' end

local answer = 'recorded'
if winner ~= replaces or not is_open(job) then
  answer, outcome = 'refused', '["stopped"]'
elseif result == 'done' then
  answer = 'won'
  redis.call('HSET', winners, task, token)
  redis.call('HDEL', offers, task)
end
end_attempt(running, lease, history, token, attempt, outcome)
-- While offers remain, nothing hangs on a win, and the master reads it with the others at its next snapshot.
if answer ~= 'won' or redis.call('EXISTS', offers) == 0 then wake_master(wake) end
return answer
