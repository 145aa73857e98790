-- Take back every offer, and the hints to them.
local job, offers, lanes = unpack(KEYS)
local token, reads = unpack(ARGV)

if not is_master(job, token, reads) then return false end
for _, lane in ipairs(redis.call('SMEMBERS', lanes)) do redis.call('UNLINK', lane) end
redis.call('UNLINK', offers, lanes)
return 1
