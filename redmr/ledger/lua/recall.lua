-- Take back every offer, and the hints to them.
local token, reads = unpack(ARGV)

if not is_master(token, reads) then return false end
for _, ready_list in ipairs(redis.call('SMEMBERS', keys.ready_lists)) do redis.call('UNLINK', ready_list) end
redis.call('UNLINK', keys.offers, keys.ready_lists)
return 1
