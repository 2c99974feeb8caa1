-- Calls that wait for a person. Their offsets are finished, so the ledger keeps each member's record under KEY:owed
-- until its final reply is in Kafka, and lists the call in the shard's `due` set for a sweep to find.
-- KEY:ask is what the approver is shown. A parking is {record, ask, window, deadline, sent, announce}.

local MOST_MEMBERS = 100
local TURN_LIFE = 5000
local ANNOUNCEMENT = '@' -- owed like a reply, so that it too survives a crash

local function index(key, name, score)
  redis.call('ZADD', shard_of(key) .. name, whole(score), key)
  redis.call('PEXPIRE', shard_of(key) .. name, whole(held))
end

local function due_by(key, time)
  local due = tonumber(redis.call('ZSCORE', shard_of(key) .. 'due', key))
  index(key, 'due', math.min(due or time, time))
end

local function is_open(entry)
  return entry and entry.s == 'parked' and now < entry.p.ends
end

local function owe(key, name, text)
  redis.call('HSET', key .. ':owed', name, text)
  redis.call('PEXPIRE', key .. ':owed', whole(held))
end

local function join_parking(key, entry, request, parking)
  if not parking then return {'to_park'} end
  if #entry.m >= MOST_MEMBERS and not is_member(entry, request) then return {'crowded'} end
  local p = entry.p
  join(entry, request)
  -- It waits while any member could still run, but never beyond the window.
  p.ends = math.max(p.ends, math.min(p.at + p.window, parking.deadline or math.huge))
  entry.owed = true
  save(key, entry, p.at)
  owe(key, request, parking.record)
  due_by(key, p.ends)
  return {'parked'}
end

local function park(key, entry, op, parking)
  if not parking then return {'to_park'} end
  entry.s, entry.t, entry.tenant, entry.id, entry.l, entry.a, entry.x = 'parked', op[2], op[5], op[6], nil, nil, nil
  entry.p = {level = op[13], at = now, window = parking.window, ends = now, sent = op[9]}
  redis.call('SET', key .. ':ask', parking.ask, 'PX', whole(held))
  index(key, 'parked', now)
  if parking.announce then
    owe(key, ANNOUNCEMENT, parking.ask)
    due_by(key, now)
  end
  return join_parking(key, entry, op[4], parking)
end

local function leave_parking(key)
  redis.call('DEL', key .. ':ask', key .. ':turn')
  redis.call('HDEL', key .. ':owed', ANNOUNCEMENT)
  redis.call('ZREM', shard_of(key) .. 'parked', key)
  due_by(key, now)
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

-- {name, the parking's token, this decision's own id}. A turn is a courtesy among deciders: `decide` does not need it.
function operations.take_turn(key, op)
  local entry = load(key)
  if not (is_open(entry) and entry.t == op[2]) then return {'stale'} end
  redis.call('SET', key .. ':turn', op[3], 'NX', 'PX', TURN_LIFE)
  return {redis.call('GET', key .. ':turn') == op[3] and 'recorded' or 'wait'}
end

-- {name, the parking's token, this decision's own id, the level granted or 0 to deny, by, note, the denial}.
function operations.decide(key, op)
  local entry, level = load(key), op[4]
  if entry and entry.a and entry.a.id == op[3] then return {'recorded'} end
  if not (is_open(entry) and entry.t == op[2]) then return {'stale'} end
  if level > 0 and level < entry.p.level then return {'stale'} end
  entry.a = {id = op[3], level = level, by = op[5], note = op[6] or nil, at = now}
  if level > 0 then
    entry.s, entry.l = 'approved', 0
    save(key, entry)
  else
    mark_failed(key, entry, op[7])
  end
  leave_parking(key)
  return {'recorded'}
end

-- {name, the cancellation's time, the outcome}. The time keeps a resent one from hitting a later parking.
function operations.cancel_parked(key, op)
  local entry = load(key)
  if not (entry and (entry.s == 'parked' or entry.s == 'approved') and entry.p.sent <= op[2]) then return {'stale'} end
  mark_failed(key, entry, op[3])
  leave_parking(key)
  return {'recorded'}
end

local function owed_now(key, entry, found)
  local owed, decision, count = redis.call('HGETALL', key .. ':owed'), entry and entry.a, 0
  for i = 1, #owed, 2 do
    local name, text = owed[i], owed[i + 1]
    if not (entry and entry.s == 'parked' and is_member(entry, name)) then
      table.insert(found, {key, name, text, decision and cjson.encode(decision) or ''})
      count = count + 1
    end
  end
  return count
end

local function sweep_call(key, expired, found)
  local entry = load(key)
  if entry and entry.s == 'parked' and entry.p.ends <= now then
    mark_failed(key, entry, expired)
    leave_parking(key)
  end
  if entry and is_active(entry) and entry.l > now then return index(key, 'due', entry.l) end
  local count = owed_now(key, entry, found)
  if entry and entry.s == 'parked' then
    -- An announcement that keeps failing is tried less and less often.
    local again = now + math.max(lease, (now - entry.p.at) / 2)
    index(key, 'due', count > 0 and math.min(again, entry.p.ends) or entry.p.ends)
  elseif count > 0 then
    index(key, 'due', now + lease) -- whoever took them has a lease's time before they are offered again
  else
    redis.call('ZREM', shard_of(key) .. 'due', key)
    redis.call('ZREM', shard_of(key) .. 'parked', key)
  end
end

-- {name, how many calls, the outcome of an expiry}. Returns {key, member or '@', its text, the decision} for each debt.
function operations.sweep(key, op)
  local found = {}
  for _, call in ipairs(redis.call('ZRANGEBYSCORE', shard_of(key) .. 'due', '-inf', whole(now), 'LIMIT', 0, op[2])) do
    index(call, 'due', now + lease) -- first, so that one that cannot be read does not stay in front
    pcall(sweep_call, call, op[3], found)
  end
  return found
end

-- {name, member or '@', the text that was sent}. Kafka, or the webhook, has acknowledged it.
function operations.paid(key, op)
  if op[2] == ANNOUNCEMENT and redis.call('HGET', key .. ':owed', op[2]) ~= op[3] then return 0 end
  if redis.call('HDEL', key .. ':owed', op[2]) == 0 then return 0 end
  redis.call('PEXPIRE', key .. ':' .. op[2], whole(retention))
  local entry = load(key)
  if redis.call('EXISTS', key .. ':owed') == 0 then
    redis.call('ZREM', shard_of(key) .. 'due', key)
    if entry then
      entry.owed = nil
      save(key, entry, entry.at)
    end
  end
  return 1
end

-- {name, the tenants or false for all, how many or false}. Returns their number, then the oldest as {since, key}.
function operations.list_parked(key, op)
  local wanted, total, oldest = {}, 0, {}
  for _, tenant in ipairs(op[2] or {}) do wanted[tenant] = true end
  for _, call in ipairs(redis.call('ZRANGE', shard_of(key) .. 'parked', 0, -1)) do
    local entry = load(call)
    if is_open(entry) and (not op[2] or wanted[entry.tenant]) then
      total = total + 1
      if total <= (op[3] or total) then table.insert(oldest, {entry.p.at, call}) end
    end
  end
  return {total, oldest}
end

-- What the approver is shown, since when and until when. Nothing, if there is nothing to decide.
function operations.inspect_parked(key)
  local entry = load(key)
  return is_open(entry) and {redis.call('GET', key .. ':ask'), entry.p.at, entry.p.ends} or {}
end
