-- What the console shows of the fleet's work. No call reads or waits for any of it.

local MINUTE = 60000
local ACTIVITY_LIFE = 62 * MINUTE

local function activity_key(key, minute, whose)
  return shard_of(key) .. 'activity:' .. whole(minute) .. ':' .. whose
end

-- `counts` is {whose: {field: count}}, where whose is a tenant's digest, or 'all'. They were taken `age` ago.
-- A worker numbers its reports, so one that is sent twice counts once.
function operations.add_activity(key, worker, number, age, counts)
  local last = shard_of(key) .. 'activity:from:' .. worker
  if tonumber(redis.call('GET', last) or 0) >= number then return 0 end
  redis.call('SET', last, whole(number), 'PX', whole(ACTIVITY_LIFE))
  for whose, fields in pairs(counts) do
    local hash = activity_key(key, math.floor((now - age) / MINUTE), whose)
    for field, count in pairs(fields) do -- not HINCRBY, which existing ACLs do not allow
      redis.call('HSET', hash, field, whole(count + tonumber(redis.call('HGET', hash, field) or 0)))
    end
    redis.call('PEXPIRE', hash, whole(ACTIVITY_LIFE))
  end
  return 1
end

function operations.time()
  return now
end

function operations.activity(key, minute, whose)
  return redis.call('HGETALL', activity_key(key, minute, whose))
end

-- A worker's open calls have a key of their own, since every worker reads the roster every second.
function operations.keep_open_calls(key, worker, calls)
  redis.call('SET', shard_of(key) .. 'open:' .. worker, calls, 'PX', 10000)
  return 1
end

function operations.open_calls(key, worker)
  return redis.call('GET', shard_of(key) .. 'open:' .. worker) or '[]'
end

-- Returns {tenant, id, tool, since, until, finished steps, what it waits for} for each call that is between two steps.
function operations.list_between_steps(key)
  local found = {}
  for _, call in ipairs(redis.call('ZRANGE', shard_of(key) .. 'waiting', 0, -1)) do
    local readable, entry = pcall(load_call, call)
    if readable and entry and entry.s == 'waiting' then
      local z = entry.z
      local awaited = z.k and 'completion' or z.url and 'sign_in' or 'time'
      table.insert(found, {entry.tenant or '', entry.id or '', entry.tool, entry.at, z.ends, z.n, awaited})
    end
  end
  return found
end

function operations.last_update(key)
  return redis.call('GET', key .. ':progress') or ''
end
