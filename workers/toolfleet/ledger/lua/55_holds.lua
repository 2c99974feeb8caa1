-- Holds, which keep a tool's calls waiting. Each is stored as `VERSION FORGET_AT JSON`, and the higher version wins.
-- One that has ended is stored too, so that a worker which writes back what it knows cannot revive it.

local function head_of_hold(text)
  local version, forget_at = string.match(text or '', '^(%d+) (%d+) ')
  return tonumber(version) or 0, tonumber(forget_at) or math.huge
end

local function keep_holds(shard)
  redis.call('PEXPIRE', shard .. 'holds', HELD)
  redis.call('PEXPIRE', shard .. 'holds:changed', HELD)
end

-- Returns what is stored under this name afterwards.
function operations.put_hold(key, name, text)
  local shard = shard_of(key)
  local stored = redis.call('HGET', shard .. 'holds', name)
  if stored and head_of_hold(stored) >= head_of_hold(text) then return stored end
  redis.call('HSET', shard .. 'holds', name, text)
  redis.call('ZADD', shard .. 'holds:changed', whole(now), name)
  keep_holds(shard)
  return text
end

-- Both of these return the time, then each name and its hold.
function operations.changed_holds(key, since)
  local shard, found = shard_of(key), {now}
  for _, name in ipairs(redis.call('ZRANGEBYSCORE', shard .. 'holds:changed', whole(since), '+inf')) do
    table.insert(found, name)
    table.insert(found, redis.call('HGET', shard .. 'holds', name) or '')
  end
  return found
end

function operations.all_holds(key)
  local shard, found = shard_of(key), {now}
  local stored = redis.call('HGETALL', shard .. 'holds')
  for i = 1, #stored, 2 do
    if select(2, head_of_hold(stored[i + 1])) > now then
      table.insert(found, stored[i])
      table.insert(found, stored[i + 1])
    else
      redis.call('HDEL', shard .. 'holds', stored[i])
      redis.call('ZREM', shard .. 'holds:changed', stored[i])
    end
  end
  if #found > 1 then keep_holds(shard) end
  return found
end
