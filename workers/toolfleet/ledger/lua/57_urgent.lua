-- The tenants and priorities of calls that were lately moved to an overflow topic. Losing this only delays those calls.

function operations.urgent(key, topic, names, lasts)
  local urgent = shard_of(key) .. 'urgent:' .. topic
  redis.call('ZREMRANGEBYSCORE', urgent, '-inf', whole(now))
  for _, name in ipairs(names) do redis.call('ZADD', urgent, whole(now + lasts), name) end
  if #names > 0 then redis.call('PEXPIRE', urgent, whole(lasts)) end
  return redis.call('ZRANGE', urgent, -1000, -1)
end
