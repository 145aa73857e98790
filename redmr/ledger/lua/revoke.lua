-- End an attempt on the master's word. One that is thought lost is spared if it has renewed its lease meanwhile.
local job, running, history, wake, lease = unpack(KEYS)
local token, reads, attempt_token, outcome, only_if_expired = unpack(ARGV)

if not is_master(job, token, reads) then return false end
local attempt = redis.call('HGET', running, attempt_token)
if attempt and (only_if_expired == '' or redis.call('EXISTS', lease) == 0) then
  end_attempt(running, lease, history, attempt_token, attempt, outcome)
  wake_master(wake)
end
return 1
