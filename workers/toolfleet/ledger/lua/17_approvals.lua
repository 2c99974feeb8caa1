-- Calls that wait for a person. Their offsets are finished, so the ledger keeps each member's record under KEY:owed
-- until its final reply is in Kafka, and lists the call in the shard's `due` set for a sweep to find.
-- KEY:ask is what the approver is shown. A claim's parking is {record, ask, window, deadline, announce, crowded}.
-- The fields of an entry's p:
--   level, scope   whose approval is needed, and for which scope's handler
--   at, ends       when the wait began and ends
--   window         the longest that it may last
--   sent           when each member was sent
--   offered        set once a sweep has handed the approved call to a worker

local MOST_MEMBERS = 100
local TURN_LIFE = 5000
local LONGEST_PAUSE = 3600000

local function due_in(key, name, most)
  return redis.call('ZRANGEBYSCORE', shard_of(key) .. name, '-inf', whole(now), 'LIMIT', 0, most)
end

local function due_by(key, time)
  local due = tonumber(redis.call('ZSCORE', set_for(key, 'due'), key))
  index(key, 'due', math.min(due or time, time))
end

local function is_open(entry)
  return entry and entry.s == 'parked' and now < entry.p.ends
end

-- Redis has lost writes since this was parked, so it may have been approved and run in between.
local function predates_loss(key, entry)
  return entry.p ~= nil and entry.p.at < marker_of(shard_of(key)).since
end

local function join_parking(key, entry, ask)
  local request, parking, p = ask.request, ask.parking, entry.p
  if not parking then return {'to_join'} end
  if #entry.m >= MOST_MEMBERS and not is_member(entry, request) then
    answer(key, request, parking.crowded)
    return {'crowded'}
  end
  join(entry, request)
  p.sent[request] = math.max(p.sent[request] or 0, ask.sent_at)
  -- It waits while any member could still run, but never beyond the window.
  p.ends = math.max(p.ends, math.min(p.at + p.window, parking.deadline or math.huge))
  entry.owed = true
  save(key, entry, p.at)
  redis.call('HSET', key .. ':owed', request, parking.record)
  redis.call('PEXPIRE', key .. ':owed', whole(held))
  due_by(key, p.ends)
  return {'parked'}
end

local function park(key, entry, ask)
  local parking = ask.parking
  if not parking then return {'to_park'} end
  entry.s, entry.t, entry.tenant, entry.id = 'parked', ask.token, ask.tenant, ask.id
  entry.l, entry.a, entry.x = nil, nil, nil
  entry.p = {
    level = ask.level_needed, scope = ask.scope or nil, at = now, window = parking.window, ends = now,
    sent = entry.p and entry.p.sent or {},
  }
  give_to_pool(key, own_pool)
  redis.call('SET', key .. ':ask', parking.ask, 'PX', whole(held))
  index(key, 'parked', now)
  if parking.announce then index(key, 'unannounced', now) end
  return join_parking(key, entry, ask)
end

local function leave_parking(key)
  redis.call('DEL', key .. ':ask', key .. ':turn')
  redis.call('ZREM', shard_of(key) .. 'parked', key)
  redis.call('ZREM', shard_of(key) .. 'unannounced', key)
  due_by(key, now)
end

local function refuse_parked(key, entry, refusal)
  if predates_loss(key, entry) then
    entry.t = ''
    mark_unknown(key, entry, entry, 'forgotten')
  else
    mark_failed(key, entry, refusal)
  end
  leave_parking(key)
end

-- A person's "no" has a key of its own too, since another call may take the id and fail in between.
local function denial_of(key, entry, fingerprint)
  if not (entry and entry.s == 'failed') then return nil end
  if entry.f == fingerprint and entry.a and entry.a.level == 0 and entry.o then return entry.o end
  return redis.call('GET', key .. ':denied:' .. fingerprint)
end

-- Several requests can wait on one approval. If one of them may no longer run, as when it has expired, it gets no
-- answer yet, because another may still run the call. They are refused together, once none of them may run.
local function decline(key, entry, request, refusal)
  if not is_member(entry, request) then return {'wait'} end
  entry.x = entry.x or {}
  entry.x[request] = true
  for _, member in ipairs(entry.m) do
    if not entry.x[member] then
      save(key, entry, entry.at)
      return {'wait'}
    end
  end
  mark_failed(key, entry, refusal)
  return {'recorded'}
end

-- `decider` is this decision's own id. The turn keeps two people from deciding at once. `decide` does not check it.
function operations.take_turn(key, token, decider)
  local entry = load_call(key)
  if not (is_open(entry) and entry.t == token) then return {'stale'} end
  redis.call('SET', key .. ':turn', decider, 'NX', 'PX', TURN_LIFE)
  return {redis.call('GET', key .. ':turn') == decider and 'recorded' or 'wait'}
end

-- `token` names the parking. `level` is the one granted, or 0 to deny.
function operations.decide(key, token, decider, level, by, note, denial)
  if level == 0 then require_repaired(key) end -- a denial says that it has not run. An approval can go ahead
  local entry = load_call(key)
  if entry and entry.a and entry.a.id == decider then return {'recorded'} end
  if not (is_open(entry) and entry.t == token) then return {'stale'} end
  if level > 0 and level < entry.p.level then return {'stale'} end
  entry.a = {id = decider, level = level, by = by, note = note or nil, at = now}
  if level > 0 then
    entry.s, entry.l = 'approved', 0
    save(key, entry)
    leave_parking(key)
  else
    answer(key, 'denied:' .. entry.f, denial)
    refuse_parked(key, entry, denial)
  end
  return {'recorded'}
end

-- Takes the shard's next announcement, as {key, the parking's token, the ask}. They have a set of their own, so that a
-- receiver that is slow or down delays no reply. One that keeps failing is offered less and less often.
function operations.next_announcement(key)
  for _, call in ipairs(due_in(key, 'unannounced', 10)) do
    index(call, 'unannounced', now + lease)
    local readable, entry = pcall(load_call, call)
    if readable and is_open(entry) then
      index(call, 'unannounced', now + math.max(lease, math.min((now - entry.p.at) / 2, LONGEST_PAUSE)))
      return {call, entry.t, redis.call('GET', call .. ':ask')}
    end
    if not entry then redis.call('ZREM', shard_of(key) .. 'unannounced', call) end
  end
  return {}
end

function operations.announced(key, token)
  local entry = load_call(key)
  return entry and entry.t == token and redis.call('ZREM', shard_of(key) .. 'unannounced', key) or 0
end

-- Returns {since, key, tenant, tool, level} for each call that can be decided. `tenants` is false for all.
function operations.list_parked(key, tenants)
  local wanted, found = {}, {}
  for _, tenant in ipairs(tenants or {}) do wanted[tenant] = true end
  for _, call in ipairs(redis.call('ZRANGE', shard_of(key) .. 'parked', 0, -1)) do
    local readable, entry = pcall(load_call, call)
    if readable and is_open(entry) and (not tenants or wanted[entry.tenant]) then
      table.insert(found, {entry.p.at, call, entry.tenant, entry.tool, entry.p.level})
    end
  end
  return found
end

-- What the approver is shown, since when and until when. Nothing, if there is nothing to decide.
function operations.inspect_parked(key)
  local entry = load_call(key)
  return is_open(entry) and {redis.call('GET', key .. ':ask'), entry.p.at, entry.p.ends} or {}
end
