-- Hands out the stored requests of calls that need attention, whatever they waited for.

local SWEPT_BYTES = 4000000
local MOST_PASSED_OVER = 100

-- A cancellation affects only members that were sent before it. So if it is delivered again, a later retry is safe.
function operations.cancel_parked(key, cancelled_at, outcome)
  require_repaired(key)
  local entry, hit, spared = load_call(key), {}, {}
  if entry and entry.s == 'waiting' and entry.z.sent <= cancelled_at then
    stop_steps(key, entry, 'cancelled')
    return {'recorded'}
  end
  if not (entry and (entry.s == 'parked' or entry.s == 'approved')) then return {'stale'} end
  for _, member in ipairs(entry.m) do
    table.insert((entry.p.sent[member] or math.huge) <= cancelled_at and hit or spared, member)
  end
  if #hit == 0 then return {'stale'} end
  if #spared == 0 or predates_loss(key, entry) then
    refuse_parked(key, entry, outcome)
    return {'recorded'}
  end
  for _, member in ipairs(hit) do
    answer(key, member, outcome, true)
    entry.p.sent[member] = nil
  end
  entry.m = spared
  save(key, entry, entry.at)
  due_by(key, now)
  return {'recorded'}
end

-- Adds a call's pending replies to `found`, and returns their size. `wanted` chooses among the members of a call that
-- goes on.
local function owed_now(key, entry, found, wanted)
  local bytes, parked = 0, entry and entry.s == 'parked' and 1 or 0
  for _, member in ipairs(redis.call('HKEYS', key .. ':owed')) do
    -- A member of an earlier parking has its answer already. It does not wait for this one, or get its decision.
    local current = entry and (entry.m and is_member(entry, member) or redis.call('EXISTS', key .. ':' .. member) == 0)
    if not current or wanted(member) then
      local text, decision = redis.call('HGET', key .. ':owed', member), current and entry.a and cjson.encode(entry.a)
      table.insert(found, {key, member, text, decision or '', parked, current and entry.z and 1 or 0})
      bytes = bytes + #text
    end
  end
  return bytes
end

-- The member that is to run the next step.
local function lead_of(key, entry)
  local z, stored = entry.z, {}
  for _, member in ipairs(redis.call('HKEYS', key .. ':owed')) do stored[member] = true end
  if z.by and stored[z.by] then return z.by end
  for _, member in ipairs(entry.m) do
    if stored[member] then
      z.by = member
      return member
    end
  end
end

local function sweep_steps(key, entry, found)
  local z, lead = entry.z, nil
  stop_if_late(key, entry)
  if (entry.s == 'waiting' and step_is_due(entry)) or (is_active(entry) and entry.l <= now) then
    lead = lead_of(key, entry)
    if not lead and entry.s == 'waiting' then stop_steps(key, entry, 'stopped') end
  end
  local goes_on = is_stepping(entry)
  local everybody = not goes_on or (entry.s == 'waiting' and z.noted + REMINDER <= now)
  if everybody then z.noted, z.remind, z.out = now, goes_on or nil, not goes_on or nil end
  save(key, entry, entry.at)
  local bytes = owed_now(key, entry, found, function(member) return everybody or member == lead end)
  local wake = goes_on and wake_time(entry) or now
  if bytes > 0 then
    index(key, 'wakes', wake > now and math.min(wake, now + lease) or now + lease)
  elseif wake <= now then
    unindex(key, 'wakes') -- nothing is stored, so any request is still in Kafka
  end
  unindex(key, 'due')
  return bytes
end

local function sweep_call(key, expired, found)
  local entry = load_call(key)
  if entry and entry.z then return sweep_steps(key, entry, found) end
  unindex(key, 'wakes')
  redis.call('ZREM', shard_of(key) .. 'waiting', key)
  if entry and entry.s == 'parked' and entry.p.ends <= now then refuse_parked(key, entry, expired) end
  if entry and entry.p and is_active(entry) then
    -- The first time, a newer request may be running it, and then the members must be there to hear how it ends.
    if entry.p.offered and entry.l > now then
      index(key, 'due', entry.l)
      return 0
    end
    entry.p.offered = true
    save(key, entry, entry.at)
  end
  local bytes = owed_now(key, entry, found, function() return entry.s ~= 'parked' end)
  if entry and entry.s == 'parked' then
    index(key, 'due', bytes > 0 and math.min(now + lease, entry.p.ends) or entry.p.ends)
  elseif bytes > 0 then
    index(key, 'due', now + lease) -- whoever took them has a lease's time before they are offered again
  else
    unindex(key, 'due')
    redis.call('ZREM', shard_of(key) .. 'parked', key)
  end
  return bytes
end

-- The due calls in one of this pool's sets, without those for the tools that the worker is `lacking`.
local function due_here(key, set, most, lacking)
  local calls, name = {}, set_of_pool(key, set, own_pool)
  local looked_at = next(lacking) and MOST_PASSED_OVER or most
  for _, call in ipairs(redis.call('ZRANGEBYSCORE', name, '-inf', whole(now), 'LIMIT', 0, looked_at)) do
    local readable, entry = false, nil
    if next(lacking) then readable, entry = pcall(load_call, call) end
    if pool_of(call) ~= own_pool then -- a release that knows no pools has listed it here
      move_between_pools(call, own_pool, pool_of(call))
    elseif not (readable and entry and lacking[entry.tool]) then
      table.insert(calls, call)
      if #calls >= most then break end
    end
  end
  return calls
end

-- Returns {key, member, its record, the decision, whether the call is still parked, whether it has finished a step} for
-- each pending reply, and then the error of each entry that cannot be read.
function operations.sweep(key, most, expired, tools_lacking)
  require_repaired(key)
  local found, errors, bytes, lacking = {}, {}, 0, {}
  for _, tool in ipairs(tools_lacking or {}) do lacking[tool] = true end
  for _, set in ipairs({'due', 'wakes'}) do
    for _, call in ipairs(due_here(key, set, most, lacking)) do
      if bytes > SWEPT_BYTES then break end
      index(call, set, now + lease) -- first, so that one that cannot be read does not stay in front
      local ok, result = pcall(sweep_call, call, expired, found)
      if ok then bytes = bytes + result else table.insert(errors, cause_of(result)) end
    end
  end
  return {found, errors}
end

-- Kafka has acknowledged this member's final reply.
function operations.paid(key, member)
  if redis.call('HDEL', key .. ':owed', member) == 0 then return 0 end
  redis.call('PEXPIRE', key .. ':' .. member, whole(retention))
  local entry = load_call(key)
  if redis.call('EXISTS', key .. ':owed') == 0 then
    unindex(key, 'due')
    unindex(key, 'wakes')
    redis.call('DEL', key .. ':pool')
    if entry then
      entry.owed = nil
      save(key, entry, entry.at)
    end
  elseif entry and entry.z and not entry.z.out then
    index(key, 'wakes', now) -- this one ran the last step, and the others have yet to hear
  end
  return 1
end
