-- Name the workers that may claim nothing for now.
local token, reads = ARGV[1], ARGV[2]

if not is_master(token, reads) then return false end
redis.call('DEL', keys.aside)
for at = 3, #ARGV do redis.call('SADD', keys.aside, ARGV[at]) end
return 1
