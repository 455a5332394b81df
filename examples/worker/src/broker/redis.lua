-- A reliable queue on a list. A job is always in one of three lists: waiting, processing or dead.
-- While it is processing it has a lease, and when that runs out any worker puts it back.
local waiting, processing, leases, deliveries, dead = unpack(KEYS)
local action, job, seconds, max_attempts = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local clock = redis.call('TIME')
local now = clock[1] + clock[2] / 1e6

-- Takes a job out of processing, and into the list `to` if there is one.
local function settle(job, to)
  if not redis.call('LPOS', processing, job) then return redis.call('ZREM', leases, job) end
  -- An error undoes nothing, so the copy comes first.
  if to then redis.call(to == waiting and 'RPUSH' or 'LPUSH', to, job) end
  redis.call('LREM', processing, 1, job)
  -- Two equal jobs share one lease.
  if redis.call('LPOS', processing, job) then return end
  redis.call('ZREM', leases, job)
  if to ~= waiting then redis.call('HDEL', deliveries, job) end
end

if action == 'take' then
  for _, expired in ipairs(redis.call('ZRANGE', leases, 0, now, 'BYSCORE', 'LIMIT', 0, 100)) do
    local spent = max_attempts and tonumber(redis.call('HGET', deliveries, expired) or 0) >= max_attempts
    settle(expired, spent and dead or waiting)
  end
  job = redis.call('LMOVE', waiting, processing, 'RIGHT', 'LEFT')
  if not job then return false end
  redis.call('ZADD', leases, now + seconds, job)
  return {job, redis.call('HINCRBY', deliveries, job, 1)}
elseif action == 'defer' then
  redis.call('ZADD', leases, 'XX', now + seconds, job)
elseif action == 'release' then
  -- It was never started, so this delivery is no attempt.
  redis.call('HINCRBY', deliveries, job, -1)
  settle(job, waiting)
else
  settle(job, action == 'dead-letter' and dead)
end
