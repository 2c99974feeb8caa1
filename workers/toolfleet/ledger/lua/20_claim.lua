-- What a delivery is told when it asks to run a call. Each function here is a row of the table in docs/ledger.md,
-- and the first that returns something applies: the attempt's number when the handler may start, else a response.
-- `ask` holds the claim's arguments, and what was found: `entry`, `answered`, and `same`, the entry if it is this call's.

local LARGE_ANSWER = 20000
local CLOCKS_APART = 10000

local function replay(ask, outcome)
  -- A thousand large results at once would not fit the worker, so it first reserves memory for each.
  if #outcome > LARGE_ANSWER and not ask.has_room then return {'large', tostring(#outcome)} end
  return {'answer', outcome}
end

local function too_old(marker, sent_at)
  return sent_at < marker.since or sent_at < expired_before(marker)
end

local AUTH_REQUIRED = '{"ok":false,"error":"auth_required"'

-- A call that only lacked its user's sign-in keeps its approval, for as long as it could have waited for one.
local function awaits_sign_in(ask)
  local entry = ask.same
  if not (entry and entry.s == 'failed' and entry.a and entry.p and entry.o) then return false end
  return string.sub(entry.o, 1, #AUTH_REQUIRED) == AUTH_REQUIRED and now < entry.a.at + entry.p.window
    and entry.p.at >= ask.marker.since
end

-- An approval serves one run of a call, with its retries. It ends when the call has failed.
-- And it is for the handler that the approver was shown, not another scope's.
local function lacks_approval(ask)
  local entry = ask.same
  if ask.level_needed == 0 then return false end
  if entry and entry.p and entry.p.scope ~= (ask.scope or nil) then return true end
  return ask.level_needed > (entry and (entry.s ~= 'failed' or awaits_sign_in(ask)) and entry.a and entry.a.level or 0)
end

local function may_run_again(ask)
  return ask.idempotent and not ask.refusal and not lacks_approval(ask)
end

-- After a repair, a stored conflict may be of a request that differs only in secrets or context, or may have come back
-- with an old snapshot. It must not hide what this call has done or may yet do.
local function outranks_conflict(ask)
  local entry = ask.same
  if not (entry and ask.sent_at < (ask.marker.doubted or 0) + CLOCKS_APART) or entry.s == 'failed' then return false end
  return entry.s ~= 'retrying' or entry.z or entry.d or is_member(entry, ask.request)
end

local function answered_before(key, ask)
  if ask.answered == TOLD_CONFLICT and outranks_conflict(ask) then ask.answered = nil end
  -- The trail cannot tell apart requests that differ only in secrets or context, so this may be another's error.
  if ask.answered and ask.same and is_rebuilt_answer(ask.answered) then
    if ask.same.s == 'running' and ask.same.l > now then return {'wait'} end
    if ask.same.s == 'running' or ask.same.s == 'unknown' or ask.same.s == 'done' then return nil end
  end
  if ask.answered and ask.answered ~= TOLD_UNKNOWN then
    redis.call('PEXPIRE', key .. ':' .. ask.request, life)
    return ask.answered == TOLD_CONFLICT and {'conflict'} or replay(ask, ask.answered)
  end
end

local function done(key, ask)
  if ask.same and ask.same.s == 'done' then
    -- The retention counts from the latest request. Otherwise the entry could expire before that one is redelivered.
    if not ask.same.owed then prolong(key) end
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
  local parked = ask.same and ask.same.s == 'parked'
  local denial = denial_of(key, ask.entry, ask.same and ask.same.f or ask.fingerprint)
  if not (parked or denial or (ask.entry and not ask.same and ask.entry.s ~= 'failed')) then return nil end
  if too_old(ask.marker, ask.sent_at) and not is_read(ask.token) then
    answer(key, ask.request, TOLD_UNKNOWN) -- it may have run before the id was used again
    return {'unknown', '', 'told', ''}
  end
  if parked then return join_parking(key, ask.same, ask) end
  answer(key, ask.request, denial or TOLD_CONFLICT) -- a person's "no" is not asked about again
  return denial and {'answer', denial} or {'conflict'}
end

-- A call that has finished a step goes on only through the sweep, and under the request that began it.
local function under_way(key, ask)
  local entry = ask.same
  if not (entry and is_stepping(entry)) then return nil end
  local passing = ask.passing and now < entry.z.ends + UNSETTLED
  if entry.s ~= 'waiting' and (entry.t == ask.token or entry.t == ask.earlier_token) then
    return passing and entry.s == 'retrying' and put_off(key, entry, ask) or nil
  end
  local leads = ask.under_way and entry.z.by == ask.request
  local only_joins = entry.s == 'waiting' and (entry.z.remind or not step_is_due(entry))
  if not leads or only_joins then return join_steps(key, entry, ask) end
  if passing then
    local is_free = entry.s == 'waiting' or (entry.s == 'retrying' and entry.l <= now)
    if is_free then return put_off(key, entry, ask) end
    if entry.l > now or ask.idempotent then return WAITING end -- the sweep offers it again
  end
  if entry.s == 'waiting' then entry.s, entry.l = 'retrying', 0 end -- for the rows below, which save it if they act
end

-- This token has the claim already: it was sent twice, or a repair took its proposal for a running attempt.
local function own_claim(key, ask)
  local entry = ask.same
  if not (entry and entry.s == 'running' and entry.t == ask.token) then return nil end
  if entry.z and entry.z.lost then return nil end -- it would run a finished step again
  join(entry, ask.request)
  if ask.refusal then return fail(key, entry, ask, ask.refusal) end
  if ask.only_look then return {'unused'} end -- not freed here: a delayed look could arrive while the handler runs
  entry.l = now + lease
  save(key, entry)
  return granted(key, entry)
end

local function leased_to_another(_, ask)
  local entry = ask.same
  if not (entry and is_active(entry) and entry.l > now) then return nil end
  if not (entry.s == 'retrying' and entry.t == ask.earlier_token) then return {'wait'} end
end

local function in_doubt(key, ask)
  local entry = ask.same
  if not (entry and (entry.s == 'running' or entry.s == 'unknown' or (is_active(entry) and entry.d))) then return nil end
  if entry.s == 'running' and is_read(entry.t) and not entry.d then return nil end
  if not may_run_again(ask) then
    if is_active(entry) then mark_unknown(key, entry, ask, 'lapsed') end
    return tell_unknown(key, entry, ask.request)
  end
  if ask.only_look then return {'free'} end
  if entry.s == 'unknown' then
    entry.m = {ask.request}
    local completion = load_completion(key, entry)
    if completion and not completion.ok then entry.r = ask.token end -- its token is used, so it needs another
  end
  join(entry, ask.request)
  if entry.z then entry.z.by, entry.z.lost, entry.z.out = ask.request, nil, nil end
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
    entry.f, entry.u, entry.w = ask.fingerprint, ask.user, nil
  else
    entry = new_entry(ask)
    entry.n, entry.owed = ask.same and ask.same.n or 0, ask.entry and ask.entry.owed or nil
    if awaits_sign_in(ask) then entry.a, entry.p = ask.same.a, ask.same.p end
  end
  return entry
end

local function perhaps_forgotten(key, ask)
  local active = active_entry(ask)
  if is_read(active and active.t or ask.token) then return nil end
  if active then
    if not (ask.sent_at < ask.marker.since or predates_loss(key, active)) then return nil end
  elseif not too_old(ask.marker, ask.sent_at) then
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
  if ask.keep and not active then -- so that it can be fetched
    local entry = ask.same or entry_to_run(ask)
    entry.m = {}
    mark_failed(key, entry, ask.refusal)
  end
  return {'recorded'}
end

local function unapproved(key, ask)
  if not lacks_approval(ask) then return nil end
  local entry = entry_to_run(ask)
  if not entry.z then return park(key, entry, ask) end
  stop_steps(key, entry, 'stopped') -- its gate now leads to another handler than the one that was approved
  return entry.s == 'unknown' and tell_unknown(key, entry, ask.request) or {'answer', entry.o}
end

local function free(key, ask)
  if ask.only_look then return {'free'} end
  local entry = entry_to_run(ask)
  entry.d = nil
  return start(key, entry, ask.token)
end

local ROWS = {
  answered_before, done, told_unknown_before, parked_member, id_in_use, under_way, own_claim, leased_to_another,
  in_doubt, perhaps_forgotten, refused, unapproved, free,
}

function operations.claim(key, token, fingerprint, request, tenant, id, tool, sent_at, only_look, terms, user)
  local marker, found = require_repaired(key), redis.call('MGET', key, key .. ':' .. request)
  local answered = found[2] or (terms.shown and marker.doubted and redis.call('GET', key .. ':' .. terms.shown_request))
  -- Where nothing is stored, only the last four rows can apply, and `terms` holds what two of them need.
  if not (found[1] or answered or terms.refusal or terms.level_needed or too_old(marker, sent_at)) then
    return only_look and FREE or start_first(key, token, fingerprint, request, tool, user)
  end
  outlive(sent_at)
  local entry = parse_call(found[1])
  -- A repair took this delivery's proposal for a start. The delivery has an answer and will not run, so free the claim.
  if answered and entry and entry.s == 'running' and entry.t == token then free_unstarted(key, entry) end
  local ask = {
    token = token, fingerprint = fingerprint, request = request, tenant = tenant, id = id, tool = tool,
    sent_at = sent_at, only_look = only_look, idempotent = terms.idempotent, refusal = terms.refusal,
    earlier_token = terms.earlier_token, has_room = terms.has_room, level_needed = terms.level_needed or 0,
    scope = terms.scope, parking = terms.parking, keep = terms.keep, user = user, marker = marker,
    under_way = terms.under_way, record = terms.record, passing = terms.passing, auth_url = terms.auth_url,
    entry = entry, answered = answered, same = entry and is_same_call(entry, fingerprint, terms.shown) and entry,
  }
  if ask.keep and ask.same and not entry.u and entry.f ~= '' then -- the fingerprint proves whose it is
    entry.u = user
    save(key, entry, entry.at)
  end
  for _, row in ipairs(ROWS) do
    local response = row(key, ask)
    if response then return response end
  end
end
