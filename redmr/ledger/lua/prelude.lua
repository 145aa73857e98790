-- Put before every script. A script's first `local ... = unpack(KEYS)` names the keys that it gets, from keys.py.

-- Redis's clock, in seconds, as text: no worker's clock is trusted.
local function now()
  local time = redis.call('TIME')
  return string.format('%s.%03d', time[1], math.floor(tonumber(time[2]) / 1000))
end

local function is_open(job)
  local fields = redis.call('HMGET', job, 'state', 'cancel')
  return fields[1] == 'running' and not fields[2]
end

-- A master's writes count only while it holds the role and Redis has not been rolled back past its last read.
local function is_master(job, token, reads)
  local fields = redis.call('HMGET', job, 'master', 'reads', 'state')
  return fields[1] == token and fields[2] == reads and fields[3] == 'running'
end

local function wake_master(wake)
  if redis.call('LLEN', wake) == 0 then redis.call('RPUSH', wake, '') end
end

-- Tells one idle slot that its job has ended. That one tells the next.
local function wake_slot(any_ready_list)
  redis.call('RPUSH', any_ready_list, 'ended')
  redis.call('EXPIRE', any_ready_list, 1)
end

local function end_attempt(running, lease, history, token, attempt, outcome)
  redis.call('HDEL', running, token)
  redis.call('DEL', lease)
  redis.call('RPUSH', history, '[' .. attempt .. ',' .. now() .. ',' .. outcome .. ']')
end

-- Autoscalers read a length, so `demand` is a list as long as the sum of the unfinished jobs' needs.
local function match_demand(unfinished, demand)
  local total = 0
  for _, need in ipairs(redis.call('HVALS', unfinished)) do total = total + tonumber(need) end
  local missing = total - redis.call('LLEN', demand)
  if total == 0 then
    redis.call('DEL', demand)
  elseif missing < 0 then
    redis.call('LTRIM', demand, 0, total - 1)
  end
  while missing > 0 do
    local ones = {}
    for index = 1, math.min(missing, 1000) do ones[index] = '1' end
    redis.call('RPUSH', demand, unpack(ones))
    missing = missing - #ones
  end
end
