-- Enter a job. With a token, its submitter is its first master.
local id, run, status, queue, protocol, private, need, token, lease_ms = unpack(ARGV)

if redis.call('EXISTS', keys.job) == 1 then return end
redis.call('HSET', keys.job, 'state', 'running', 'run', run, 'status', status, 'queue', queue, 'protocol', protocol,
  'private', private, 'started', now())
if token ~= '' then redis.call('SET', keys.master, token, 'PX', lease_ms) end
redis.call('ZADD', keys.jobs, '+inf', id)
redis.call('PERSIST', keys.jobs)
redis.call('HSET', keys.unfinished, id, need)
match_demand()
