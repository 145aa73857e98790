-- Give tasks their first record. Each comes as its id and that record; one that has a record keeps it.
local token, reads = ARGV[1], ARGV[2]

if not is_master(token, reads) then return false end
for at = 3, #ARGV, 2 do redis.call('HSETNX', keys.tasks, ARGV[at], ARGV[at + 1]) end
return 1
