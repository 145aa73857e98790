-- Offer attempts. Each comes as its task, number, the winner that it replaces, the offer, and its ready_lists' keys.
-- An offer made on old news is dropped: the attempt has begun, or the task has another winner.
local job, offers, attempts, winners, ready_lists = unpack(KEYS)
local token, reads = ARGV[1], ARGV[2]

if not is_master(job, token, reads) then return false end
for at = 3, #ARGV, 5 do
  local task, number, replaces, offer, ready_list_keys = unpack(ARGV, at, at + 4)
  local claimed = tonumber(redis.call('HGET', attempts, task) or 0)
  if claimed + 1 == tonumber(number) and (redis.call('HGET', winners, task) or '') == replaces then
    redis.call('HSET', offers, task, offer)
    for ready_list in string.gmatch(ready_list_keys, '[^\n]+') do
      if redis.call('RPUSH', ready_list, task) == 1 then redis.call('SADD', ready_lists, ready_list) end
    end
  end
end
return 1
