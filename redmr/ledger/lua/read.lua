-- The master's one read: the history from `cursor` on and, if asked and the history is all read, a snapshot.
-- Returns nil to a master that is fenced out, else
-- {now, cancelled, tickets queued, history} and perhaps {running attempts, workers, hints queued}.
local token, reads, cursor, limit, snapshot, lease_prefix, alive_for = unpack(ARGV)

if not is_master(token, reads) then return false end
redis.call('HINCRBY', keys.job, 'reads', 1)
redis.call('DEL', keys.wake)
local queued = 0
for _, ticket in ipairs(redis.call('SMEMBERS', keys.tickets)) do
  if redis.call('LPOS', keys.queue, ticket) then queued = queued + 1 else redis.call('SREM', keys.tickets, ticket) end
end
local entries = redis.call('LRANGE', keys.history, cursor, tonumber(cursor) + tonumber(limit) - 1)
local answer = {now(), redis.call('HEXISTS', keys.job, 'cancel'), queued, '[' .. table.concat(entries, ',') .. ']'}
if snapshot == '' or #entries == tonumber(limit) then return answer end

local attempts, alive = {}, {}
for index, attempt_token in ipairs(redis.call('HKEYS', keys.running)) do
  attempts[index] = '{"attempt":' .. redis.call('HGET', keys.running, attempt_token)
    .. ',"progress":' .. (redis.call('GET', lease_prefix .. attempt_token) or 'null') .. '}'
end
for _, name in ipairs(redis.call('ZRANGEBYSCORE', keys.seen, tonumber(now()) - tonumber(alive_for), '+inf')) do
  if redis.call('HEXISTS', keys.job, 'unreadable:' .. name) == 0 then  -- or a retry might be kept for it
    alive[#alive + 1] = redis.call('HGET', keys.workers, name) or nil
  end
end
answer[5] = '[' .. table.concat(attempts, ',') .. ']'
answer[6] = '[' .. table.concat(alive, ',') .. ']'
answer[7] = redis.call('LLEN', keys.any_ready_list)
return answer
