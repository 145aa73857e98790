-- Name the workers that may claim nothing for now.
local job, aside = unpack(KEYS)
local token, reads = ARGV[1], ARGV[2]

if not is_master(job, token, reads) then return false end
redis.call('DEL', aside)
for at = 3, #ARGV do redis.call('SADD', aside, ARGV[at]) end
return 1
