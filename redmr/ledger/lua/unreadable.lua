-- A worker cannot read the job's files. Once no other has worked on the job for a while, its status says so.
-- Returns for how long none has, or nil if the job has ended or is cancelled.
local worker, message, tell_after = unpack(ARGV)

if not is_open() then return false end
redis.call('HSET', keys.job, 'unreadable:' .. worker, 1)
redis.call('HSETNX', keys.job, 'stalled_since', now())
local waited = tonumber(now()) - tonumber(redis.call('HGET', keys.job, 'stalled_since'))
if waited >= tonumber(tell_after) then redis.call('HSET', keys.job, 'stalled_by', message) end
return tostring(waited)
