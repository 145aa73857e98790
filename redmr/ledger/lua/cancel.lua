-- Ask for a job to end. Nothing more is claimed or committed; its master does the rest.

if is_open() then
  redis.call('HSET', keys.job, 'cancel', 1)
  wake_master()
end
