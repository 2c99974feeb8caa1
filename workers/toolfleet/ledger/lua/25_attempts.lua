-- How an attempt goes on and ends.

-- A caller that is no longer the owner gets 'stale', and must ask again what to say.
function operations.record(
  key, token, fingerprint, request, tenant, id, tool, status, outcome, idempotent, sent_at, user
)
  outlive(sent_at)
  local stored = redis.call('GET', key)
  local finished = status == 'success' and finish_first(key, stored, token, fingerprint, tool, outcome, user)
  if finished then return finished end
  local ask = {
    token = token, fingerprint = fingerprint, request = request, tenant = tenant, id = id, tool = tool,
    idempotent = idempotent, sent_at = sent_at, user = user,
  }
  local entry = parse_call(stored) or new_entry(ask) -- Redis lost the claim, but its owner knows what happened
  if status == 'success' and (marker_of(shard_of(key)).repair or (entry.w and entry.s == 'done')) then
    -- The entry may be out of date, and a success is true whatever it says.
    restore_success(key, entry, ask, outcome)
    return {entry.o == outcome and 'recorded' or 'stale'}
  end
  require_repaired(key)
  if not (entry.t == token or (entry.t == '' and status == 'success')) or (entry.f ~= fingerprint and not entry.w) then
    return {'stale'}
  end
  if entry.s == 'running' then join(entry, request) end
  entry.f, entry.u, entry.w = fingerprint, user, nil
  if entry.s == 'done' or entry.s == 'failed' then
    if entry.o == outcome then return {'recorded'} end
    -- A person said "not applied", nobody has claimed since, and the owner knows better.
    if not (entry.s == 'failed' and entry.by and status == 'success') then return {'stale'} end
  end
  if status == 'success' then
    entry.by, entry.note = nil, nil
    mark_done(key, entry, outcome)
    return {'recorded'}
  end
  if status == 'unknown' then
    mark_unknown(key, entry, ask, 'attempt', outcome)
    return tell_unknown(key, entry, request)
  end
  return fail(key, entry, ask, outcome)
end

-- `coming` is the owner's next token, whose claim may have been granted without the owner hearing of it.
function operations.renew(key, token, coming)
  local entry = load_call(key)
  if not (entry and is_active(entry)) then return {'stale'} end
  if entry.t ~= token and entry.t ~= coming and not (entry.t == '' and entry.s == 'running') then return {'stale'} end
  entry.l = entry.l > 0 and now + lease or 0 -- a renewal that was under way must not undo a hand-over
  save(key, entry, entry.at)
  return {'recorded'}
end

-- The attempt is over and another is to come: by this owner or, if it hands over or dies, by anyone.
function operations.rest(key, token, may_have_applied, hand_over)
  require_repaired(key)
  local entry = load_call(key)
  if not (entry and entry.t == token and is_active(entry)) then return {'stale'} end
  entry.s, entry.d, entry.l = 'retrying', entry.d or may_have_applied or nil, hand_over and 0 or now + lease
  save(key, entry)
  return {'recorded'}
end

-- The attempt never began, so it does not count. Its owner will claim again.
function operations.unstart(key, token)
  require_repaired(key)
  local entry = load_call(key)
  if not (entry and entry.t == token and is_active(entry)) then return {'stale'} end
  if entry.s == 'running' then
    entry.s, entry.n, entry.l = 'retrying', entry.n - 1, now + lease
    save(key, entry)
  end
  return {'recorded'}
end

-- An operator settles one unknown attempt. `outcome` is false for "not applied".
function operations.resolve(key, token, outcome, by, note)
  keep_for(longest_retention(require_repaired(key))) -- the workers' retention may be longer than the operator's
  local entry = load_call(key)
  if not entry or entry.t ~= token then return {'stale'} end
  if entry.s ~= 'unknown' then
    return {entry.by == by and entry.s == (outcome and 'done' or 'failed') and 'recorded' or 'stale'}
  end
  entry.by, entry.note = by, note or nil
  if outcome then
    mark_done(key, entry, outcome)
  else
    for _, member in ipairs(entry.m) do answer(key, member, TOLD_UNKNOWN, entry.owed) end
    leave_unknown(key, entry)
    entry.s, entry.o, entry.d = 'failed', nil, nil
    save(key, entry)
  end
  return {'recorded'}
end

function operations.inspect(key)
  return {redis.call('GET', key) or '', now}
end

function operations.list_unknown(key, first, last)
  return redis.call('ZRANGE', shard_of(key) .. 'unknown', first, last)
end
