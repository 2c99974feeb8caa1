-- What a caller may learn of a call by its id.

-- An entry that names no user is shown to nobody, since it could be anybody's.
local function load_own(key, user)
  local entry = load_call(key)
  return entry and entry.u == user and entry
end

-- Returns the state, the tool, the outcome, why it is unknown, the latest update, and where to sign in. Or nothing.
function operations.status(key, user)
  require_repaired(key)
  local entry = load_own(key, user)
  if not entry then return {} end
  local update = is_active(entry) and redis.call('GET', key .. ':progress:' .. entry.t)
  update = update or (is_stepping(entry) and redis.call('GET', key .. ':progress')) -- of an earlier step
  return {entry.s, entry.tool, entry.o or '', entry.why or '', update or '', entry.s == 'waiting' and entry.z.url or ''}
end

-- Each attempt's latest update has a key of its own, which lives about as long as the attempt can.
function operations.keep_update(key, user, attempt, update, life)
  local entry = load_own(key, user)
  if not (entry and entry.s == 'running' and entry.n == attempt) then return 0 end
  redis.call('SET', key .. ':progress:' .. entry.t, update, 'PX', whole(math.min(life + lease, held)))
  return 1
end

-- The digest of a call's user, for storing a result that comes from outside. Nothing if the ledger does not know yet.
function operations.owner(key)
  require_repaired(key)
  local entry = load_call(key)
  return entry and entry.u and {entry.u} or {}
end
