-- Limits across the fleet. A limit is {name, kind, size, waits}: a 'rate' allows `size` starts a second, in
-- bursts of up to a second's worth, and a 'count' allows `size` holders at once.
-- They all live in one shard, so that a call takes all its limits or none.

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

local function hold_places(holders, tokens)
  local words, ends = {}, whole(now + lease)
  for place, token in ipairs(tokens) do words[2 * place - 1], words[2 * place] = ends, token end
  redis.call('ZADD', holders, unpack(words))
  redis.call('PEXPIRE', holders, HELD)
end

-- A limit as it stands: how many it has `room` for, and the milliseconds to `wait` for one more than that.
local function examine(name, kind, size, worker, tokens)
  local state = load(name) or {v = VERSION}
  local ahead, waiters = waiting_ahead(state, worker)
  local limit = {name = name, state = state, waiters = waiters, wait = 20}
  if kind == 'rate' then
    -- `due` is when the starts so far would have been spent at the steady rate. `part` is its fraction of a
    -- millisecond, kept apart because cjson keeps 14 digits.
    limit.gap, limit.spent = 1000 / size, math.max((state.due or now) - now + (state.part or 0), 0)
    local left = math.max(1000, limit.gap) - limit.spent - ahead * limit.gap
    limit.room = math.max(math.floor((left + 0.001) / limit.gap), 0)
    limit.wait = (limit.room + 1) * limit.gap - left
  else
    redis.call('ZREMRANGEBYSCORE', name .. ':holders', '-inf', whole(now))
    redis.call('ZREM', name .. ':holders', unpack(tokens)) -- places from an answer that was lost
    limit.room = math.max(size - redis.call('ZCARD', name .. ':holders') - ahead, 0)
  end
  return limit
end

local function take_from(limit, worker, tokens)
  local others = {}
  for _, waiter in ipairs(limit.waiters) do
    if waiter[1] ~= worker then table.insert(others, waiter) end
  end
  if limit.gap then
    local due = limit.spent + #tokens * limit.gap
    limit.state.due, limit.state.part = now + math.floor(due), due % 1
  else
    hold_places(limit.name .. ':holders', tokens)
  end
  if limit.gap or limit.state.w then save_limit(limit.name, limit.state, others) end
end

-- Grants the same limits to as many of the tokens as it can. Returns how many and, if not all, the number of the
-- first limit in the way and the milliseconds to wait.
function operations.acquire(key, tokens, worker, limits)
  local found, granted, in_the_way = {}, #tokens, nil
  for number, limit in ipairs(limits) do
    found[number] = examine(shard_of(key) .. 'limit:' .. limit[1], limit[2], limit[3], worker, tokens)
    if found[number].room < granted then granted, in_the_way = found[number].room, number end
  end
  if granted > 0 then
    for _, limit in ipairs(found) do take_from(limit, worker, {unpack(tokens, 1, granted)}) end
  end
  if not in_the_way then return {granted} end
  local limit, waits = found[in_the_way], limits[in_the_way][4]
  if waits then save_limit(limit.name, limit.state, select(2, waiting_ahead(limit.state, worker))) end
  return {granted, in_the_way, math.ceil(limit.wait)}
end

-- Renews or releases places. A renewal also restores a place that has lapsed, since its handler is still running.
function operations.hold(key, name, tokens, keep)
  local holders = shard_of(key) .. 'limit:' .. name .. ':holders'
  if keep then hold_places(holders, tokens) else redis.call('ZREM', holders, unpack(tokens)) end
  return 0
end

-- A place among a tenant's waiting calls, for `life` milliseconds at most. Returns 0 if there are `size` others.
function operations.enter_waiting(key, call, size, life)
  redis.call('ZREMRANGEBYSCORE', key, '-inf', whole(now))
  if not redis.call('ZSCORE', key, call) and redis.call('ZCARD', key) >= size then return 0 end
  redis.call('ZADD', key, whole(now + life), call)
  redis.call('PEXPIRE', key, HELD)
  return 1
end

function operations.leave_waiting(key, call)
  return redis.call('ZREM', key, call)
end
