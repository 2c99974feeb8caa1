-- Limits across the fleet. A limit is {name, kind, size}: kind 'rate' is starts a second, with a second's worth at
-- once; kind 'count' is holders at once. They all live in one shard, so that a call takes all of its limits or none.

local WAITER_LIFE = 300 -- a worker that waits asks more often than this

-- The workers that wait for a limit, oldest first. Without it, the worker that frees a place would always retake it.
local function waiting_ahead(state, worker)
  local ahead, live, listed = 0, {}, false
  for _, waiter in ipairs(state.w or {}) do
    if waiter[1] == worker then
      listed = true
      table.insert(live, {worker, now})
    elseif waiter[2] > now - WAITER_LIFE then
      ahead = ahead + (listed and 0 or 1)
      table.insert(live, waiter)
    end
  end
  if not listed then table.insert(live, {worker, now}) end
  return ahead, live
end

local function save_limit(key, state, waiters)
  state.w = waiters[1] and waiters or nil
  local life = math.max((state.due or now) - now, 0) + WAITER_LIFE
  if state.w or state.due then
    redis.call('SET', key, cjson.encode(state), 'PX', whole(life))
  else
    redis.call('DEL', key)
  end
end

-- {name, token, worker, limits}. Returns 0, or the number of the first limit in the way and the milliseconds to wait.
function operations.acquire(key, op)
  local token, worker, found = op[2], op[3], {}
  for index, limit in ipairs(op[4]) do
    local name, kind, size, will_wait = shard_of(key) .. 'limit:' .. limit[1], limit[2], limit[3], limit[4]
    local state = load(name) or {v = VERSION}
    local ahead, waiters = waiting_ahead(state, worker)
    local wait, due = 0, nil
    if kind == 'rate' then
      -- `due` is when the starts so far would have been spent at the steady rate. `part` is its fraction of a
      -- millisecond, kept apart because cjson keeps 14 digits.
      local gap = 1000 / size
      due = math.max((state.due or now) - now + (state.part or 0), 0) + gap
      wait = due + ahead * gap - math.max(1000, gap)
    else
      redis.call('ZREMRANGEBYSCORE', name .. ':holders', '-inf', whole(now))
      local ours = redis.call('ZSCORE', name .. ':holders', token)
      if not ours and redis.call('ZCARD', name .. ':holders') + ahead >= size then wait = 20 end
    end
    if wait > 0.001 then
      if will_wait then save_limit(name, state, waiters) end
      return {index, math.ceil(wait)}
    end
    found[index] = {name, state, waiters, due}
  end
  for _, item in ipairs(found) do
    local name, state, due, others = item[1], item[2], item[4], {}
    for _, waiter in ipairs(item[3]) do
      if waiter[1] ~= worker then table.insert(others, waiter) end
    end
    if due then
      state.due, state.part = now + math.floor(due), due % 1
    else
      redis.call('ZADD', name .. ':holders', whole(now + lease), token)
      redis.call('PEXPIRE', name .. ':holders', whole(held))
    end
    if due or state.w then save_limit(name, state, others) end
  end
  return 0
end

-- {name, token, names, keep}. Keeping restores a place that lapsed: its handler is running all the same.
function operations.hold(key, op)
  for _, name in ipairs(op[3]) do
    local holders = shard_of(key) .. 'limit:' .. name .. ':holders'
    if op[4] then
      redis.call('ZADD', holders, whole(now + lease), op[2])
      redis.call('PEXPIRE', holders, whole(held))
    else
      redis.call('ZREM', holders, op[2])
    end
  end
  return 0
end
