-- A slot has taken one of the job's tickets, so the master should queue another.
local job, wake = unpack(KEYS)

if is_open(job) then wake_master(wake) end
