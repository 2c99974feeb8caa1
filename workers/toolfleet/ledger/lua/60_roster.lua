-- Who is serving, and with which tools. Workers that run the same code share one catalog.

-- {name, worker, its report or false to leave, its catalog's hash, the catalog or false}. 0 asks for the catalog.
function operations.report(key, op)
  local roster, catalog = shard_of(key) .. 'workers', shard_of(key) .. 'catalog:' .. op[4]
  if not op[3] then return 1 + redis.call('HDEL', roster, op[2]) end
  local life = math.max(lease, 5000)
  if op[5] then redis.call('SET', catalog, op[5], 'PX', 3600000) end
  if redis.call('PEXPIRE', catalog, 3600000) == 0 then return 0 end
  redis.call('HSET', roster, op[2], whole(now + life) .. ' ' .. op[3])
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

function operations.catalog(key, op)
  return redis.call('GET', shard_of(key) .. 'catalog:' .. op[2]) or '[]'
end
