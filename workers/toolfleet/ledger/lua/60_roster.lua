-- Who is serving, and with which tools. Workers that run the same code share one catalog.

-- `report` is false to leave. `tools`, the catalog that has this digest, is false until an answer of 0 asks for it.
function operations.report(key, worker, report, digest, tools)
  local roster, catalog = shard_of(key) .. 'workers', shard_of(key) .. 'catalog:' .. digest
  if not report then return 1 + redis.call('HDEL', roster, worker) end
  local life = math.max(lease, 5000)
  if tools then redis.call('SET', catalog, tools, 'PX', 3600000) end
  if redis.call('PEXPIRE', catalog, 3600000) == 0 then return 0 end
  redis.call('HSET', roster, worker, whole(now + life) .. ' ' .. report)
  redis.call('PEXPIRE', roster, 3600000)
  return 1
end

function operations.roster(key)
  local roster, live = shard_of(key) .. 'workers', {}
  local found = redis.call('HGETALL', roster)
  for i = 1, #found, 2 do
    local ends, report = string.match(found[i + 1], '^(%d+) (.*)$')
    if tonumber(ends) > now then table.insert(live, report) else redis.call('HDEL', roster, found[i]) end
  end
  return live
end

function operations.catalog(key, digest)
  return redis.call('GET', shard_of(key) .. 'catalog:' .. digest) or '[]'
end
