-- Start an attempt: of the task that was popped, if any, or else of the first on the worker's ready_lists that is on offer.
-- Returns the attempt, or 'idle', 'aside' or 'ended'.
local job, offers, attempts, running, aside, any_ready_list, lease = unpack(KEYS)
local token, worker, worker_json, slot, lease_ms, popped = unpack(ARGV, 1, 6)

local attempt = redis.call('HGET', running, token)
if attempt then return attempt end
if redis.call('HGET', job, 'state') ~= 'running' then
  if popped == 'ended' then wake_slot(any_ready_list) end
  return 'ended'
end
if not is_open(job) or redis.call('SISMEMBER', aside, worker) == 1 then return 'aside' end

redis.call('HDEL', job, 'unreadable:' .. worker)
local task, offer = popped, redis.call('HGET', offers, popped)
local ready_list, budget = 7, 500  -- stale hints are dropped a bounded number at a time
while not offer and ready_list <= #ARGV and budget > 0 do
  task = redis.call('LPOP', ARGV[ready_list])
  if task then offer, budget = redis.call('HGET', offers, task), budget - 1 else ready_list = ready_list + 1 end
end
if not offer then return 'idle' end

attempt = '["' .. token .. '",' .. worker_json .. ',' .. slot .. ',' .. now() .. ',' .. offer .. ']'
redis.call('HDEL', job, 'stalled_since', 'stalled_by')
redis.call('HDEL', offers, task)
redis.call('HINCRBY', attempts, task, 1)
redis.call('HSET', running, token, attempt)
redis.call('SET', lease, '[]', 'PX', lease_ms)
return attempt
