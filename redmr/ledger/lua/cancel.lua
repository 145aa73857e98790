-- Ask for a job to end. Nothing more is claimed or committed; its master does the rest.
local job, wake = unpack(KEYS)

if is_open(job) then
  redis.call('HSET', job, 'cancel', 1)
  wake_master(wake)
end
