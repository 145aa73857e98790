-- A worker's round: say that it is alive, and forget jobs whose keys are gone.
-- Returns the demand, and the unfinished jobs that have no master.
local workers, seen, jobs, unfinished, demand = unpack(KEYS)
local name, info, forget_after, job_pattern, master_pattern = unpack(ARGV)

local time = now()
redis.call('HSET', workers, name, info)
redis.call('ZADD', seen, time, name)
for _, gone in ipairs(redis.call('ZRANGEBYSCORE', seen, 0, tonumber(time) - tonumber(forget_after), 'LIMIT', 0, 100)) do
  redis.call('ZREM', seen, gone)
  redis.call('HDEL', workers, gone)
end
redis.call('EXPIRE', workers, forget_after)
redis.call('EXPIRE', seen, forget_after)

local masterless = {}
for _, id in ipairs(redis.call('HKEYS', unfinished)) do
  if redis.call('HGET', string.format(job_pattern, id), 'state') ~= 'running' then
    redis.call('HDEL', unfinished, id)
    redis.call('ZREM', jobs, id)
  elseif redis.call('EXISTS', string.format(master_pattern, id)) == 0 then
    masterless[#masterless + 1] = id
  end
end
match_demand(unfinished, demand)
return {redis.call('LLEN', demand), masterless}
