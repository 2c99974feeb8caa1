-- Calls that wait for a person. Their offsets are finished, so the ledger keeps each member's record under KEY:owed
-- until its final reply is in Kafka, and lists the call in the shard's `due` set for a sweep to find.
-- KEY:ask is what the approver is shown. A claim's parking is {record, ask, window, deadline, announce, crowded}.
-- An entry's p: level needed, at and ends of the wait, window, sent by member, offered once a sweep has handed it out.

local MOST_MEMBERS = 100
local TURN_LIFE = 5000
local LONGEST_PAUSE = 3600000
local SWEPT_BYTES = 4000000

local function index(key, name, score)
  redis.call('ZADD', shard_of(key) .. name, whole(score), key)
  redis.call('PEXPIRE', shard_of(key) .. name, whole(held))
end

local function due_in(key, name, most)
  return redis.call('ZRANGEBYSCORE', shard_of(key) .. name, '-inf', whole(now), 'LIMIT', 0, most)
end

local function due_by(key, time)
  local due = tonumber(redis.call('ZSCORE', shard_of(key) .. 'due', key))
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

-- One request may no longer run an approved call. It is refused only with the last of them: until then another may
-- run it, and the refusal would hide that.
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

-- `decider` is this decision's own id. A turn is a courtesy among deciders: `decide` does not need it.
function operations.take_turn(key, token, decider)
  local entry = load_call(key)
  if not (is_open(entry) and entry.t == token) then return {'stale'} end
  redis.call('SET', key .. ':turn', decider, 'NX', 'PX', TURN_LIFE)
  return {redis.call('GET', key .. ':turn') == decider and 'recorded' or 'wait'}
end

-- `token` names the parking. `level` is the one granted, or 0 to deny.
function operations.decide(key, token, decider, level, by, note, denial)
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

-- A cancellation spares members sent later, so a resent one hits no later parking.
function operations.cancel_parked(key, cancelled_at, outcome)
  local entry, hit, spared = load_call(key), {}, {}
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

-- Adds a call's pending replies to `found`, and returns their size.
local function owed_now(key, entry, found)
  local bytes, parked = 0, entry and entry.s == 'parked' and 1 or 0
  for _, member in ipairs(redis.call('HKEYS', key .. ':owed')) do
    -- One that was answered by an earlier parking has no part in this one's wait, or its decision.
    local current = entry and (entry.m and is_member(entry, member) or redis.call('EXISTS', key .. ':' .. member) == 0)
    if not (current and entry.s == 'parked') then
      local text = redis.call('HGET', key .. ':owed', member)
      table.insert(found, {key, member, text, current and entry.a and cjson.encode(entry.a) or '', parked})
      bytes = bytes + #text
    end
  end
  return bytes
end

local function sweep_call(key, expired, found)
  local entry = load_call(key)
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
  local bytes = owed_now(key, entry, found)
  if entry and entry.s == 'parked' then
    index(key, 'due', bytes > 0 and math.min(now + lease, entry.p.ends) or entry.p.ends)
  elseif bytes > 0 then
    index(key, 'due', now + lease) -- whoever took them has a lease's time before they are offered again
  else
    redis.call('ZREM', shard_of(key) .. 'due', key)
    redis.call('ZREM', shard_of(key) .. 'parked', key)
  end
  return bytes
end

-- Returns {key, member, its record, the decision, whether the call is still parked} for each pending reply, and then
-- the error of each entry that cannot be read.
function operations.sweep(key, most, expired)
  local found, errors, bytes = {}, {}, 0
  for _, call in ipairs(due_in(key, 'due', most)) do
    index(call, 'due', now + lease) -- first, so that one that cannot be read does not stay in front
    local ok, result = pcall(sweep_call, call, expired, found)
    if ok then bytes = bytes + result else table.insert(errors, cause_of(result)) end
    if bytes > SWEPT_BYTES then break end
  end
  return {found, errors}
end

-- Kafka has acknowledged this member's final reply.
function operations.paid(key, member)
  if redis.call('HDEL', key .. ':owed', member) == 0 then return 0 end
  redis.call('PEXPIRE', key .. ':' .. member, whole(retention))
  local entry = load_call(key)
  if redis.call('EXISTS', key .. ':owed') == 0 then
    redis.call('ZREM', shard_of(key) .. 'due', key)
    if entry then
      entry.owed = nil
      save(key, entry, entry.at)
    end
  end
  return 1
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

-- `tenants` and `most` are false for all. Returns their number, then the oldest as {since, key}.
function operations.list_parked(key, tenants, most)
  local wanted, total, oldest = {}, 0, {}
  for _, tenant in ipairs(tenants or {}) do wanted[tenant] = true end
  for _, call in ipairs(redis.call('ZRANGE', shard_of(key) .. 'parked', 0, -1)) do
    local readable, entry = pcall(load_call, call)
    if readable and is_open(entry) and (not tenants or wanted[entry.tenant]) then
      total = total + 1
      if total <= (most or total) then table.insert(oldest, {entry.p.at, call}) end
    end
  end
  return {total, oldest}
end

-- What the approver is shown, since when and until when. Nothing, if there is nothing to decide.
function operations.inspect_parked(key)
  local entry = load_call(key)
  return is_open(entry) and {redis.call('GET', key .. ':ask'), entry.p.at, entry.p.ends} or {}
end
