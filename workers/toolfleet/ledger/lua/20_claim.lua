-- What a delivery is told when it asks to run a call. Each function here is a row of the table in docs/ledger.md,
-- and the first that returns something applies: the attempt's number when the handler may start, else a response.
-- `ask` holds the claim's arguments, and what was found: `entry`, `answered`, and `same`, the entry if it is this call's.

local LARGE_ANSWER = 20000

local function replay(ask, outcome)
  -- A thousand large results at once would not fit the worker, so it first makes room for each.
  if #outcome > LARGE_ANSWER and not ask.has_room then return {'large', tostring(#outcome)} end
  return {'answer', outcome}
end

local function older_than_ledger(key, sent_at)
  return sent_at < marker_of(shard_of(key)).since
end

local function too_old(key, sent_at)
  return sent_at < now - retention or older_than_ledger(key, sent_at)
end

-- An approval serves one run of a call, with its retries. It ends when the call has failed.
-- And it is for the handler that the approver was shown, not another scope's.
local function lacks_approval(ask)
  local entry = ask.same
  if ask.level_needed == 0 then return false end
  if entry and entry.p and entry.p.scope ~= (ask.scope or nil) then return true end
  return ask.level_needed > (entry and entry.s ~= 'failed' and entry.a and entry.a.level or 0)
end

local function may_run_again(ask)
  return ask.idempotent and not ask.refusal and not lacks_approval(ask)
end

local function answered_before(key, ask)
  if ask.answered and ask.answered ~= TOLD_UNKNOWN then
    redis.call('PEXPIRE', key .. ':' .. ask.request, RETENTION)
    return ask.answered == TOLD_CONFLICT and {'conflict'} or replay(ask, ask.answered)
  end
end

local function done(key, ask)
  if ask.same and ask.same.s == 'done' then
    -- Remembered from the latest request on, or that one could be redelivered young and find nothing.
    if not ask.same.owed then redis.call('PEXPIRE', key, RETENTION) end
    return replay(ask, ask.same.o)
  end
end

-- Told unknown once, a request never starts an attempt: only a deliberate retry may.
local function told_unknown_before(key, ask)
  if not ask.answered then return nil end
  if ask.same and ask.same.s == 'unknown' then return tell_unknown(key, ask.same, ask.request) end
  return {'unknown', '', 'told', ''}
end

local function parked_member(key, ask)
  if ask.same and ask.same.s == 'parked' and is_member(ask.same, ask.request) then
    return join_parking(key, ask.same, ask)
  end
end

local function id_in_use(key, ask)
  local parked, denial = ask.same and ask.same.s == 'parked', denial_of(key, ask.entry, ask.fingerprint)
  if not (parked or denial or (ask.entry and not ask.same and ask.entry.s ~= 'failed')) then return nil end
  if too_old(key, ask.sent_at) then
    answer(key, ask.request, TOLD_UNKNOWN) -- it may have run before the id was used again
    return {'unknown', '', 'told', ''}
  end
  if parked then return join_parking(key, ask.same, ask) end
  answer(key, ask.request, denial or TOLD_CONFLICT) -- a person's "no" is not asked about again
  return denial and {'answer', denial} or {'conflict'}
end

-- Sent again before the handler started.
local function own_claim(key, ask)
  local entry = ask.same
  if not (entry and entry.s == 'running' and entry.t == ask.token) then return nil end
  if ask.refusal then return fail(key, entry, ask, ask.refusal) end
  if ask.only_look then return {'free'} end
  entry.l = now + lease
  save(key, entry)
  return entry.n
end

local function leased_to_another(_, ask)
  local entry = ask.same
  if not (entry and is_active(entry) and entry.l > now) then return nil end
  if not (entry.s == 'retrying' and entry.t == ask.earlier_token) then return {'wait'} end
end

local function in_doubt(key, ask)
  local entry = ask.same
  if not (entry and (entry.s == 'running' or entry.s == 'unknown' or (is_active(entry) and entry.d))) then return nil end
  if not may_run_again(ask) then
    if is_active(entry) then mark_unknown(key, entry, ask, 'lapsed') end
    return tell_unknown(key, entry, ask.request)
  end
  if ask.only_look then return {'free'} end
  if entry.s == 'unknown' then entry.m = {ask.request} else join(entry, ask.request) end
  leave_unknown(key, entry)
  entry.d = true
  return start(key, entry, ask.token)
end

-- From here on, as far as the ledger knows, no attempt has had an effect.

local function active_entry(ask)
  return ask.same and is_active(ask.same) and ask.same
end

-- The entry that this request would run under, with the request as a member.
local function entry_to_run(ask)
  local entry = active_entry(ask)
  if entry then
    join(entry, ask.request)
  else
    entry = new_entry(ask)
    entry.n, entry.owed = ask.same and ask.same.n or 0, ask.entry and ask.entry.owed or nil
  end
  return entry
end

local function perhaps_forgotten(key, ask)
  local active = active_entry(ask)
  if active then
    if not (older_than_ledger(key, ask.sent_at) or predates_loss(key, active)) then return nil end
  elseif not too_old(key, ask.sent_at) then
    return nil
  end
  local may_run, entry = may_run_again(ask), entry_to_run(ask)
  if not may_run then
    entry.t = '' -- whichever owner is still out there may settle it
    mark_unknown(key, entry, ask, 'forgotten')
    return tell_unknown(key, entry, ask.request)
  end
  if ask.only_look then return {'free'} end
  entry.d = true
  return start(key, entry, ask.token)
end

local function refused(key, ask)
  if not ask.refusal then return nil end
  local active = active_entry(ask)
  if active and active.s == 'approved' then return decline(key, active, ask.request, ask.refusal) end
  if active and is_member(active, ask.request) then return fail(key, active, ask, ask.refusal) end
  answer(key, ask.request, ask.refusal)
  return {'recorded'}
end

local function unapproved(key, ask)
  if lacks_approval(ask) then return park(key, entry_to_run(ask), ask) end
end

local function free(key, ask)
  if ask.only_look then return {'free'} end
  local entry = entry_to_run(ask)
  entry.d = nil
  return start(key, entry, ask.token)
end

local ROWS = {
  answered_before, done, told_unknown_before, parked_member, id_in_use, own_claim, leased_to_another, in_doubt,
  perhaps_forgotten, refused, unapproved, free,
}

function operations.claim(key, token, fingerprint, request, tenant, id, tool, sent_at, only_look, terms)
  local found = redis.call('MGET', key, key .. ':' .. request)
  -- Where nothing is stored, only the last four rows can apply, and `terms` holds what two of them need.
  if not (found[1] or found[2] or terms.refusal or terms.level_needed or too_old(key, sent_at)) then
    return only_look and FREE or start_first(key, token, fingerprint, request, tool)
  end
  local entry = parse_call(found[1])
  local ask = {
    token = token, fingerprint = fingerprint, request = request, tenant = tenant, id = id, tool = tool,
    sent_at = sent_at, only_look = only_look, idempotent = terms.idempotent, refusal = terms.refusal,
    earlier_token = terms.earlier_token, has_room = terms.has_room, level_needed = terms.level_needed or 0,
    scope = terms.scope, parking = terms.parking,
    entry = entry, answered = found[2], same = entry and entry.f == fingerprint and entry,
  }
  for _, row in ipairs(ROWS) do
    local response = row(key, ask)
    if response then return response end
  end
end
