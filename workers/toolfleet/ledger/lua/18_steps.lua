-- Calls that wait between two steps, or for a completion. They are stored and swept as those in 17_approvals.lua are.
-- KEY:state is what the last step passed on, and KEY:completion:RUN the run's first completion.
-- The fields of an entry's z:
--   n, t     how many steps have finished, and the token of the last
--   ends     when the wait ends
--   k        the digest of the completion token, if the call waits for one
--   by       the member that runs the steps
--   sent, deadline   that member's time of sending, and its deadline
--   read     set if no step can have an effect
--   d        set if an attempt besides the finished steps may have had one
--   lost     set if Redis lacks the last step's state
--   noted    when the members were last written to the audit trail
--   remind   set until `by` has been written there again
--   out      set once a sweep has handed out the final replies
--   url      where the user must sign in before the next step can run

local WAITING = {'waiting'}
local ENDS_OF_READS = {
  cancelled = '"cancelled","retryable":false,"detail":"the call was cancelled while it waited"',
  deadline = '"timeout","retryable":true,"detail":"the deadline passed while the call waited"',
  overdue = '"timeout","retryable":true,"detail":"no completion came in time"',
  stopped = '"failed","kind":"other","retryable":true,"detail":"the call could not go on after its wait"',
}

local function stop_steps(key, entry, why)
  if not entry.z.read then return mark_unknown(key, entry, entry, why) end
  mark_failed(key, entry, with_attempts(entry, '{"ok":false,"trust":"untrusted","error":' .. ENDS_OF_READS[why] .. '}'))
end

local function stop_if_late(key, entry)
  if entry.s ~= 'waiting' then return end
  local z = entry.z
  if z.k and z.ends <= math.min(now, z.deadline or now) then
    stop_steps(key, entry, 'overdue')
  elseif z.deadline and z.deadline <= now then
    stop_steps(key, entry, 'deadline')
  end
end

local function step_is_due(entry)
  return not entry.z.k and entry.z.ends <= now
end

local function owe(key, entry, request, record, replace)
  join(entry, request)
  entry.owed = true
  redis.call(replace and 'HSET' or 'HSETNX', key .. ':owed', request, record)
  redis.call('PEXPIRE', key .. ':owed', HELD)
end

-- A request for a call that is under way only waits for its end.
local function join_steps(key, entry, ask)
  local z = entry.z
  if #entry.m >= MOST_MEMBERS and not is_member(entry, ask.request) then return {'wait'} end
  if not ask.record then
    return {'to_wait', cjson.encode({run = entry.r, step = z.n, token = z.t, ends = z.ends, completion = z.k})}
  end
  owe(key, entry, ask.request, ask.record, not (ask.refusal or ask.under_way)) -- a resend may have a new address
  if z.by == ask.request then z.remind = nil end
  save(key, entry, entry.at)
  return entry.s == 'waiting' and z.url and {'waiting', z.url} or WAITING
end

-- The step that is due cannot run for now, and no handler is running. The sweep offers it again after a lease.
local function put_off(key, entry, ask)
  local z = entry.z
  entry.s, entry.l, z.k, z.ends, z.url = 'waiting', nil, nil, math.min(z.ends, now), ask.auth_url
  save(key, entry, entry.at)
  index(key, 'wakes', math.min(now + lease, z.deadline or FAR_FUTURE))
  return {'waiting', '', 'put_off'}
end

local function take_completion(key, entry, completion)
  local z, outcome = entry.z or {}, completion.outcome
  -- A sender who says that nothing was applied knows only of its own attempt, and not of other attempts or steps.
  local only_attempt = not (entry.d or z.d) and entry.t ~= '' and (z.t or entry.t) == entry.t and (z.n or 1) == 1
  if completion.ok then
    mark_done(key, entry, with_attempts(entry, outcome))
  elseif z.read or (completion.harmless and only_attempt) then
    if entry.s == 'unknown' then entry.m = {} end -- members that were told 'unknown' keep that answer
    mark_failed(key, entry, with_attempts(entry, outcome))
  else
    mark_unknown(key, entry, entry, 'attempt', with_attempts(entry, completion.in_doubt))
  end
  spend_completion(key, entry, completion)
end

-- For a call that begins to wait. True if its completion has come already, and so has ended it.
local function take_early_completion(key, entry)
  local early = entry.z.k and load_completion(key, entry)
  if not (early and early.outcome) then return false end
  take_completion(key, entry, early)
  return true
end

-- A step has finished. `step` is {run, n, state, after, completion, deadline, read, attempts, record, unclaimed}.
function operations.wait(key, token, fingerprint, request, tenant, id, tool, sent_at, user, step)
  require_repaired(key)
  local ask = {token = token, fingerprint = fingerprint, request = request, tool = tool, user = user}
  local entry = load_call(key) or new_entry(ask)
  -- A read that ran without a claim first comes to the ledger here. It replaces the entry of a call that failed.
  if step.unclaimed and entry.s == 'failed' and entry.t ~= token and redis.call('EXISTS', key .. ':' .. request) == 0 then
    local owed = entry.owed
    entry = new_entry(ask)
    entry.owed = owed
  end
  if not (entry.t == token and (entry.s == 'running' or entry.s == 'waiting')) then return {'stale'} end

  local before = entry.z or {}
  entry.z = {
    n = step.n, t = token, ends = entry.s == 'waiting' and before.ends or now + step.after, k = step.completion,
    by = request, sent = sent_at, deadline = step.deadline, read = step.read, noted = before.noted or now,
    d = before.d or (not before.lost and entry.d) or nil,
  }
  entry.f, entry.u, entry.w, entry.tenant, entry.id = fingerprint, user, nil, tenant, id
  entry.s, entry.l, entry.d, entry.r, entry.n = 'waiting', nil, nil, step.run, math.max(entry.n, step.attempts)
  join(entry, request)
  if take_early_completion(key, entry) then
    return entry.s == 'unknown' and tell_unknown(key, entry, request) or {'completed', entry.o}
  end

  if step.state then redis.call('SET', key .. ':state', step.state) end
  local update = redis.call('GET', key .. ':progress:' .. token)
  if update then redis.call('SET', key .. ':progress', update) end
  for _, part in ipairs({':state', ':progress', ':completion:' .. entry.r}) do redis.call('PEXPIRE', key .. part, HELD) end
  give_to_pool(key, own_pool)
  owe(key, entry, request, step.record, false)
  unindex(key, 'due')
  save(key, entry)
  return WAITING
end

-- `completion` is {id, ok, outcome, and for a failure: harmless, in_doubt}. `genuine` says that the token's signature
-- is right. The digest stands in for that if the signing key has been lost.
-- Returns the verdict and, if the completion has ended the call, its id, tool and state.
function operations.complete(key, run, genuine, digest, completion)
  require_repaired(key)
  local entry = load_call(key)
  local own = entry and entry.r == run and entry
  if not (genuine or (own and own.z and own.z.k == digest)) then return {'unknown_token'} end
  local first = load_completion(key, {r = run})
  if first then
    if first.id ~= completion.id then return {'used'} end
  elseif own and (own.s == 'unknown' or (own.s == 'waiting' and own.z.k)) then
    if own.s == 'unknown' and (completion.ok or completion.harmless) then own.by = 'a completion' end
    take_completion(key, own, completion)
  elseif (own and own.s ~= 'done' and own.s ~= 'failed') or (not own and string.sub(run, 1, 6) == 'plain.') then
    completion.v = VERSION -- early: it counts once the handler waits for it
    local kept = own and own.z and HELD or whole(math.max(retention, 86400000))
    redis.call('SET', key .. ':completion:' .. run, cjson.encode(completion), 'PX', kept)
  else
    return {entry and 'used' or 'unknown_token'}
  end
  if not (own and own.id) or is_active(own) or own.s == 'waiting' then return {'taken'} end
  return {'taken', own.id, own.tool, own.s}
end

-- The fleet's keys for completion tokens, with spaces between. The first signs. Workers put back those that they know,
-- and in front: after a loss, a worker that has just started may have got here first with a `new` one.
function operations.signing_keys(key, known, new)
  local stored, keys = redis.call('GET', key), {}
  for _, one in ipairs(known) do
    if not string.find(stored or '', one, 1, true) then table.insert(keys, one) end
  end
  if stored then table.insert(keys, stored) end
  local all = #keys > 0 and table.concat(keys, ' ') or new
  redis.call('SET', key, all, 'PX', HELD)
  return all
end
