-- Post the job's status, and how many slots it could use.
local token, reads, id, status, need = unpack(ARGV)

if not is_master(token, reads) then return false end
redis.call('HSET', keys.job, 'status', status)
redis.call('HSET', keys.unfinished, id, need)
match_demand()
return 1
