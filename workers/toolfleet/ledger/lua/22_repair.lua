-- Rebuilding a shard from the audit topic, as in docs/ledger.md.
-- The fields of a marker's `repair`:
--   from          the time from which writes may be missing
--   since         the marker's `since` before the loss
--   holder, l     the worker that runs the repair, and the end of its lease
--   read, total   how many audit entries it has read, and of how many

local SETTLING = 1000 -- for live workers to reconnect, and to record their recent outcomes again
local REPAIR_LEASE = 5000
local GRACE = 3600000 -- a rebuilt entry outlasts a request whose caller's clock is ahead by this much

local function is_holder(marker, holder)
  return marker.repair ~= nil and marker.repair.holder == holder
end

local function is_settling(doubted)
  return math.abs(now - doubted) < SETTLING
end

-- Returns {from, whether workers that name no tokens ran since then, when claims stopped, now}, or nothing if it is
-- not this worker's turn. `last_doubt` is the latest `doubted` of any shard. Shards notice a loss moments apart, and
-- if each became free by itself, several workers would take some each, and all would read the whole trail.
function operations.take_repair(key, holder, last_doubt)
  local marker = marker_of(shard_of(key))
  local repair = marker.repair
  if not repair or is_settling(marker.doubted) or is_settling(last_doubt) then return {} end
  if repair.holder ~= holder and (repair.l or 0) > now then return {} end
  repair.holder, repair.l, repair.read, repair.total = holder, now + REPAIR_LEASE, 0, 0
  save_marker(shard_of(key), marker)
  return {repair.from, marker.old and marker.old >= repair.from - LAST_WRITE and 1 or 0, marker.doubted, now}
end

-- With `lets_go` the lease ends at once, so that another worker can take the repair.
function operations.renew_repair(key, holder, read, total, lets_go)
  local marker = marker_of(shard_of(key))
  if not is_holder(marker, holder) then return 0 end
  marker.repair.l, marker.repair.read, marker.repair.total = lets_go and 0 or now + REPAIR_LEASE, read, total
  save_marker(shard_of(key), marker)
  return 1
end

-- `complete_since` is the time from which the trail was whole, or false if the repair is given up.
-- `holder` is false for an operator.
function operations.end_repair(key, holder, complete_since)
  local marker = holder and marker_of(shard_of(key)) or load(key)
  if not (marker and marker.repair) or (holder and not is_holder(marker, holder)) then return 0 end
  marker.since = math.max(marker.repair.since, math.min(complete_since or marker.doubted, now))
  marker.repair = nil
  save_marker(shard_of(key), marker)
  markers[shard_of(key)] = nil
  return 1
end

-- An entry that a repair will change. A failed call gets a new one, which keeps only `n` and `owed`.
local function reopened(key, entry, ask)
  if entry and entry.s == 'parked' then leave_parking(key) end
  if entry and entry.s ~= 'failed' then return entry end
  return {
    v = VERSION, s = 'retrying', f = ask.fingerprint, u = ask.user, w = true, tool = ask.tool, t = '', l = 0,
    m = {}, n = entry and entry.n or 0, owed = entry and entry.owed or nil,
  }
end

-- `ask.rebuilt` says that the outcome comes from the trail, and lacks its content.
local function restore_success(key, entry, ask, outcome)
  if entry.s == 'done' and not (entry.w and (not ask.rebuilt or entry.f ~= ask.fingerprint)) then return prolong(key) end
  if entry.s == 'parked' then leave_parking(key) end
  if ask.fingerprint ~= '' or entry.s == 'failed' then
    entry.f, entry.u, entry.tool = ask.fingerprint, ask.user, ask.tool
  end
  entry.w, entry.n, entry.by, entry.note = ask.rebuilt or nil, math.max(entry.n, 1), nil, nil
  mark_done(key, entry, outcome)
end

local function restore_failure(key, entry, ask, outcome)
  if not entry then
    entry = reopened(key, nil, ask)
    entry.t, entry.n, entry.w = ask.token, ask.denied_by and 0 or 1, ask.rebuilt or nil
    entry.a = ask.denied_by and {level = 0, by = ask.denied_by} or nil
    if ask.status == 'failure' or ask.denied_by then mark_failed(key, entry, outcome) end
    return
  end
  if entry.d or entry.s == 'done' or entry.s == 'failed' then return end
  if entry.z and not (entry.z.read or ask.status == 'failure') then return end -- a refusal cannot undo a step
  local waited = entry.s ~= 'running' and entry.s ~= 'unknown' and #entry.m == 1 and entry.m[1] == ask.request
  if not (waited or (ask.token ~= '' and entry.t == ask.token)) then return end
  if entry.s == 'parked' or entry.s == 'approved' then leave_parking(key) end
  mark_failed(key, entry, outcome)
end

-- What a request was told, as the trail has it from `ended_at`, or else as the worker that ran it remembers.
-- That stays true, so anybody may send this at any time.
function operations.restore_outcome(key, token, fingerprint, user, request, tool, status, outcome, ended_at, denied_by)
  local entry = load_call(key)
  local ask = {
    token = token, fingerprint = fingerprint, request = request, tool = tool, status = status,
    user = user or nil, rebuilt = ended_at and true, denied_by = denied_by,
  }
  if ended_at then
    -- Past the retention an id may be used again, and then the ledger's own entry is of the later call.
    if entry and not entry.w and ended_at < now - retention then return 0 end
    keep_for(math.max(math.min(ended_at - now, 0) + retention, 0) + GRACE)
  end
  if status == 'conflict' then
    redis.call('SET', key .. ':' .. request, TOLD_CONFLICT, 'NX', 'PX', life)
    return 0
  end
  if status == 'success' then
    restore_success(key, entry or reopened(key, nil, ask), ask, outcome)
    return 0
  end
  if ended_at then outcome = '{ ' .. string.sub(outcome, 2) end
  local told = redis.call('GET', key .. ':' .. request)
  if status ~= 'unknown' then restore_failure(key, entry, ask, outcome) end
  if not told or (status ~= 'unknown' and (told == TOLD_UNKNOWN or not ended_at)) then
    answer(key, request, status == 'unknown' and TOLD_UNKNOWN or outcome)
  end
  return 0
end

local function set_of(tokens, except)
  local set = {}
  for _, token in ipairs(tokens) do set[token] = token ~= except or nil end
  return set
end

-- `step` is the last that the trail has as finished: {run, n, token, ends, completion}.
local function lacks_step(entry, step)
  if not step then return false end
  return not (entry and entry.r == step.run and (entry.s == 'failed' or (entry.z and entry.z.n >= step.n)))
end

-- Without the state, only the owner of a later step can go on, or an idempotent call from an earlier state.
local function note_lost_step(entry, ask, step)
  local z = entry.z or {sent = 0, noted = now}
  z.n, z.t, z.ends, z.k, z.d, z.lost = step.n, step.token, step.ends, step.completion, z.d or entry.d, true
  entry.z, entry.r, entry.d, entry.tenant, entry.id = z, step.run, true, ask.tenant, ask.id
end

-- A call whose trail has tokens with no outcome, finished steps, or an unknown outcome. A token that begins with ? is
-- not a real one. Only the repair's holder may send this: once claims go on, a token that the trail had as released
-- can be running.
function operations.restore_attempts(
  key, holder, fingerprint, user, tenant, id, tool, proposed, released, unsettled, step
)
  local entry = load_call(key)
  local ask = {fingerprint = fingerprint, user = user or nil, tenant = tenant, id = id, tool = tool}
  if not is_holder(marker_of(shard_of(key)), holder) or (entry and entry.s == 'done') then return 0 end
  local state = entry and entry.s
  local ended = (state == 'retrying' or state == 'failed') and entry.t
  local open, unknown = set_of(proposed, ended), state == 'unknown' or next(set_of(unsettled, ended))
  if state == 'running' and not set_of(released)[entry.t] then open[entry.t] = true end
  local lacks = lacks_step(entry, step)
  if entry and entry.z and entry.z.t then open[entry.z.t] = nil end
  local token = next(open)
  if not (unknown or token or lacks) then
    if state == 'running' and not (entry.z and entry.z.lost) then free_unstarted(key, entry) end
    return 0
  end
  if state == 'waiting' and not (unknown or lacks or step_is_due(entry)) then
    entry.z.d = true -- no step can have started, so the token is of a request that joins, or of another run
    save(key, entry, entry.at)
    return 0
  end
  -- A wait for a completion needs no state. For another wait, the step's owner may be about to store it.
  local waits_again = lacks and step.completion and not (unknown or token)
  token = token or (lacks and step.token)

  local owned = not unknown and not (open[token] and next(open, token)) and string.sub(token, 1, 1) ~= '?'
  entry = reopened(key, entry, ask)
  if entry.f ~= fingerprint and (entry.w or (state ~= 'running' and state ~= 'unknown')) then
    -- Either the fingerprints differ in secrets and context, or there are two calls and either may be in doubt.
    if entry.w or entry.tool ~= tool or entry.u ~= ask.user then entry.f, entry.u, entry.a = '', nil, nil end
    entry.w = true
  end
  entry.t = owned and token or ''
  if lacks then note_lost_step(entry, ask, step) end
  if state == 'unknown' then
    save(key, entry, entry.at)
  elseif waits_again then
    entry.s, entry.l, entry.d, entry.z.lost, entry.n = 'waiting', nil, nil, nil, math.max(entry.n, step.n)
    save(key, entry)
    take_early_completion(key, entry)
  elseif unknown then
    entry.n = math.max(entry.n, 1)
    mark_unknown(key, entry, ask, 'lapsed')
  else
    entry.s, entry.l, entry.n = 'running', now + lease, entry.n + (state == 'running' and 0 or 1)
    save(key, entry)
  end
  return 0
end

-- A request that was to wait in the ledger, and has no outcome. A sweep will take it through the whole path again.
-- `lost` is its answer if its record is gone, so that `record` only says where to send that.
function operations.restore_waiting(key, request, record, lost)
  local entry = load_call(key)
  if lost and entry and (entry.p or (entry.z and entry.owed)) then return 0 end
  if entry and is_stepping(entry) and redis.call('EXISTS', key .. ':' .. request) == 0 then
    owe(key, entry, request, record, false)
    save(key, entry, entry.at)
    return 0
  end
  if lost and (not entry or entry.s == 'failed') then redis.call('SET', key .. ':' .. request, lost, 'NX', 'PX', HELD) end
  redis.call('HSETNX', key .. ':owed', request, record)
  redis.call('PEXPIRE', key .. ':owed', HELD)
  due_by(key, now)
  return 0
end
