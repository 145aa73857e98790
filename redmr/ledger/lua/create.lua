-- Enter a job. With a token, its submitter is its first master.
local job, master, jobs, unfinished, demand = unpack(KEYS)
local id, run, status, queue, protocol, private, need, token, lease_ms = unpack(ARGV)

if redis.call('EXISTS', job) == 1 then return end
redis.call('HSET', job, 'state', 'running', 'run', run, 'status', status, 'queue', queue, 'protocol', protocol,
  'private', private, 'started', now())
if token ~= '' then redis.call('SET', master, token, 'PX', lease_ms) end
redis.call('ZADD', jobs, '+inf', id)
redis.call('PERSIST', jobs)
redis.call('HSET', unfinished, id, need)
match_demand(unfinished, demand)
