-- End an attempt on the master's word. One that is thought lost is spared if it has renewed its lease meanwhile.
local token, reads, attempt_token, ending, outcome = unpack(ARGV)

if not is_master(token, reads) then return false end
local attempt = redis.call('HGET', keys.running, attempt_token)
if attempt and (ending ~= 'lost' or redis.call('EXISTS', keys.lease) == 0) then
  end_attempt(attempt, outcome, ending)
  redis.call('DEL', keys.lease)
  wake_master()
end
return 1
