-- Post the job's status, and how many slots it could use.
local job, unfinished, demand = unpack(KEYS)
local token, reads, id, status, need = unpack(ARGV)

if not is_master(job, token, reads) then return false end
redis.call('HSET', job, 'status', status)
redis.call('HSET', unfinished, id, need)
match_demand(unfinished, demand)
return 1
