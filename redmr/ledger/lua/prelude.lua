-- Put before every script, after the table `keys` that scripts.py declares for it.

-- Redis's clock, in seconds, as text: no worker's clock is trusted.
local function now()
  local time = redis.call('TIME')
  return string.format('%s.%03d', time[1], math.floor(tonumber(time[2]) / 1000))
end

local function is_open()
  local fields = redis.call('HMGET', keys.job, 'state', 'cancel')
  return fields[1] == 'running' and not fields[2]
end

-- A master's writes count only while it holds the lease and Redis has not been rolled back past its last read.
local function is_master(token, reads)
  local fields = redis.call('HMGET', keys.job, 'master', 'reads', 'state')
  return fields[1] == token and fields[2] == reads and fields[3] == 'running'
end

local function wake_master()
  if redis.call('LLEN', keys.wake) == 0 then redis.call('RPUSH', keys.wake, '') end
end

-- Tells one idle slot that its job has ended. That one tells the next.
local function wake_slot()
  redis.call('RPUSH', keys.any_ready_list, 'ended')
  redis.call('EXPIRE', keys.any_ready_list, 1)
end

-- What an operator reads with HGET. No decision rests on it.
local function describe_task(task, state, number, worker)
  redis.call('HSET', keys.tasks, task,
    '{"state":"' .. state .. '","attempt":' .. string.format('%d', number) .. ',"worker":' .. cjson.encode(worker) .. '}')
end

-- Whether no rival has won since the attempt was offered.
local function is_undecided(attempt)
  return (redis.call('HGET', keys.winners, attempt.task) or '') == attempt.replaces
end

-- Takes the attempt and its outcome as JSON, and the word for how it ended.
local function end_attempt(encoded, outcome, ending)
  local attempt = cjson.decode(encoded)
  if is_undecided(attempt) then describe_task(attempt.task, ending, attempt.number, attempt.worker) end
  redis.call('HDEL', keys.running, attempt.token)
  redis.call('RPUSH', keys.history, '{"attempt":' .. encoded .. ',"at":' .. now() .. ',"outcome":' .. outcome .. '}')
end

local STOPPED = '{"result":"stopped"}'

-- Autoscalers read a length, so `demand` is a list as long as the sum of the unfinished jobs' needs.
local function match_demand()
  local total = 0
  for _, need in ipairs(redis.call('HVALS', keys.unfinished)) do total = total + tonumber(need) end
  local missing = total - redis.call('LLEN', keys.demand)
  if total == 0 then
    redis.call('DEL', keys.demand)
  elseif missing < 0 then
    redis.call('LTRIM', keys.demand, 0, total - 1)
  end
  while missing > 0 do
    local ones = {}
    for index = 1, math.min(missing, 1000) do ones[index] = '1' end
    redis.call('RPUSH', keys.demand, unpack(ones))
    missing = missing - #ones
  end
end
