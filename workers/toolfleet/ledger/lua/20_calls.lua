-- The life of a call. An operation is {name, token, fingerprint, request, tenant, id, tool, ...}.

-- Returns the attempt's number when the handler may start, else a verdict. The first case that matches applies.
function operations.claim(key, op)
  local token, fingerprint, request = op[2], op[3], op[4]
  local idempotent, sent_at, refusal, earlier_token, only_look = op[8], op[9], op[10], op[11], op[12]
  local level_needed, parking = op[13], op[14]
  local found = redis.call('MGET', key, key .. ':' .. request)
  local entry, answered = parse(found[1]), found[2]
  local same = entry and entry.f == fingerprint

  if answered and answered ~= TOLD_UNKNOWN then
    redis.call('PEXPIRE', key .. ':' .. request, whole(retention))
    return answered == TOLD_CONFLICT and {'conflict'} or {'answer', answered}
  end
  if same and entry.s == 'done' then
    -- Remembered from the latest request on, or that one could be redelivered young and find nothing.
    if not entry.owed then redis.call('PEXPIRE', key, whole(retention)) end
    return {'answer', entry.o}
  end
  if answered then
    -- Told unknown once, a request never starts an attempt: only a deliberate retry may.
    if same and entry.s == 'unknown' then return tell_unknown(key, entry, request) end
    return {'unknown', '', 'told', ''}
  end
  local parked, denial = same and entry.s == 'parked', denial_of(key, entry, fingerprint)
  if parked and is_member(entry, request) then return join_parking(key, entry, op) end
  if parked or denial or (entry and not same and entry.s ~= 'failed') then
    if sent_at < marker_of(shard_of(key)).since or sent_at < now - retention then
      answer(key, request, TOLD_UNKNOWN) -- it may have run before the id was used again
      return {'unknown', '', 'told', ''}
    end
    if parked then return join_parking(key, entry, op) end
    answer(key, request, denial or TOLD_CONFLICT) -- a person's "no" is not asked about again
    return denial and {'answer', denial} or {'conflict'}
  end

  if same and entry.s == 'running' and entry.t == token then -- our own claim, sent again before the handler started
    if refusal then return fail(key, entry, op, refusal, idempotent, sent_at) end
    if only_look then return {'free'} end
    entry.l = now + lease
    save(key, entry)
    return entry.n
  end
  local active = same and is_active(entry)
  if active and entry.l > now and not (entry.s == 'retrying' and entry.t == earlier_token) then return {'wait'} end
  -- An approval serves one run of a call, with its retries. It ends when the call has failed.
  local unapproved = level_needed > (same and entry.s ~= 'failed' and entry.a and entry.a.level or 0)
  -- And it is for the handler that the approver was shown, not another scope's.
  if parking and same and entry.p and entry.p.scope ~= (parking.scope or nil) then unapproved = true end
  if same and (entry.s == 'running' or entry.s == 'unknown' or (active and entry.d)) then
    if refusal or unapproved or not idempotent then
      if active then mark_unknown(key, entry, op, 'lapsed') end
      return tell_unknown(key, entry, request)
    end
    if only_look then return {'free'} end
    if entry.s == 'unknown' then entry.m = {request} else join(entry, request) end
    leave_unknown(key, entry)
    entry.d = true
    return start(key, entry, token)
  end

  -- As far as the ledger knows, no attempt has had an effect. But it may have forgotten one.
  local forgotten = sent_at < marker_of(shard_of(key)).since or (not active and sent_at < now - retention)
    or (active and predates_loss(key, entry))
  if refusal and not forgotten and active and entry.s == 'approved' then return decline(key, entry, request, refusal) end
  if refusal and not forgotten and not (active and is_member(entry, request)) then
    answer(key, request, refusal)
    return {'recorded'}
  end
  if active then
    join(entry, request)
  else
    local attempts, owed = same and entry.n or 0, entry and entry.owed or nil
    entry = new_entry(op)
    entry.n, entry.owed = attempts, owed
  end
  if forgotten and (refusal or unapproved or not idempotent) then
    entry.t = '' -- whichever owner is still out there may settle it
    mark_unknown(key, entry, op, 'forgotten')
    return tell_unknown(key, entry, request)
  end
  if refusal then return fail(key, entry, op, refusal, idempotent, sent_at) end
  if unapproved then return park(key, entry, op, parking) end
  if only_look then return {'free'} end
  entry.d = forgotten or nil
  return start(key, entry, token)
end

-- Ends an attempt. A caller that is no longer the owner gets 'stale', and must ask again what to say.
function operations.record(key, op)
  local token, status, outcome = op[2], op[8], op[9]
  local entry = load(key) or new_entry(op) -- Redis lost the claim, but its owner knows what happened
  if entry.f ~= op[3] or not (entry.t == token or (entry.t == '' and status == 'success')) then return {'stale'} end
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
    mark_unknown(key, entry, op, 'attempt', outcome)
    return tell_unknown(key, entry, op[4])
  end
  return fail(key, entry, op, outcome, op[10], op[11])
end

function operations.renew(key, op)
  local entry = load(key)
  if not (entry and entry.t == op[2] and is_active(entry)) then return {'stale'} end
  entry.l = entry.l > 0 and now + lease or 0 -- a renewal that was under way must not undo a hand-over
  save(key, entry)
  return {'recorded'}
end

-- The attempt is over and another is to come: by this owner or, if it hands over or dies, by anyone.
function operations.rest(key, op)
  local may_have_applied, hand_over = op[8], op[9]
  local entry = load(key)
  if not (entry and entry.t == op[2] and is_active(entry)) then return {'stale'} end
  entry.s, entry.d, entry.l = 'retrying', entry.d or may_have_applied or nil, hand_over and 0 or now + lease
  save(key, entry)
  return {'recorded'}
end

-- A person's word on one attempt: {name, token, outcome or false for "not applied", by, note}.
function operations.resolve(key, op)
  local entry, outcome = load(key), op[3]
  if not entry or entry.t ~= op[2] then return {'stale'} end
  if entry.s ~= 'unknown' then
    return {entry.by == op[4] and entry.s == (outcome and 'done' or 'failed') and 'recorded' or 'stale'}
  end
  entry.by, entry.note = op[4], op[5] or nil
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

function operations.list_unknown(key, op)
  return redis.call('ZRANGE', shard_of(key) .. 'unknown', op[2], op[3])
end
