-- Take back every offer, and the hints to them.
local job, offers, ready_lists = unpack(KEYS)
local token, reads = unpack(ARGV)

if not is_master(job, token, reads) then return false end
for _, ready_list in ipairs(redis.call('SMEMBERS', ready_lists)) do redis.call('UNLINK', ready_list) end
redis.call('UNLINK', offers, ready_lists)
return 1
