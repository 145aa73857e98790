-- Offer attempts. Each comes as its task, number, the winner that it replaces, the offer, and its lanes' keys.
-- An offer made on old news is dropped: the attempt has begun, or the task has another winner.
local job, offers, attempts, winners, lanes = unpack(KEYS)
local token, reads = ARGV[1], ARGV[2]

if not is_master(job, token, reads) then return false end
for at = 3, #ARGV, 5 do
  local task, number, replaces, offer, lane_keys = unpack(ARGV, at, at + 4)
  local claimed = tonumber(redis.call('HGET', attempts, task) or 0)
  if claimed + 1 == tonumber(number) and (redis.call('HGET', winners, task) or '') == replaces then
    redis.call('HSET', offers, task, offer)
    for lane in string.gmatch(lane_keys, '[^\n]+') do
      if redis.call('RPUSH', lane, task) == 1 then redis.call('SADD', lanes, lane) end
    end
  end
end
return 1
