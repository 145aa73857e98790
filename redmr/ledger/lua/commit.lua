-- End an attempt with its outcome. It wins if it is done, has not been revoked, and no rival has won.
-- Returns 'won', 'recorded' for a failure, or 'refused'.
local token, task, ending, outcome = unpack(ARGV)

if redis.call('HGET', keys.winners, task) == token then return 'won' end
local attempt = redis.call('HGET', keys.running, token)
if not attempt then return 'refused' end

local answer = ending == 'done' and 'won' or 'recorded'
if not (is_open() and is_undecided(cjson.decode(attempt))) then
  answer, ending, outcome = 'refused', 'stopped', STOPPED
end
end_attempt(attempt, outcome, ending)
redis.call('DEL', keys.lease)
if answer == 'won' then
  redis.call('HSET', keys.winners, task, token)
  redis.call('HDEL', keys.offers, task)
end
-- While offers remain, a win is not urgent: the master reads it with the others at its next snapshot.
if answer ~= 'won' or redis.call('EXISTS', keys.offers) == 0 then wake_master() end
return answer
