-- A call's states: parked (waiting for a person), approved, running, retrying (between attempts, with no handler
-- running), waiting (between steps), done, failed (no effect) and unknown. Here are the transitions between them.

local STATES = {parked = 1, approved = 1, running = 1, retrying = 1, waiting = 1, done = 1, failed = 1, unknown = 1}

-- A state that a later release added may mean that the call has run, so nothing here acts on it.
local function parse_call(text)
  local entry = parse(text)
  if not entry then return nil end
  if entry.z and entry.z.s then entry.s, entry.l, entry.z.s, entry.z.l = entry.z.s, entry.z.l, nil, nil end -- see `save`
  entry.r = entry.r or (entry.t ~= '' and entry.t or nil)
  if not STATES[entry.s] then
    error('unreadable: a ledger entry has the state ' .. tostring(entry.s) .. '; upgrade toolfleet', 0)
  end
  return entry
end

local function load_call(key)
  return parse_call(redis.call('GET', key))
end

local function new_entry(ask)
  return {
    v = VERSION, s = 'running', f = ask.fingerprint, u = ask.user, tool = ask.tool, t = ask.token, n = 0,
    m = {ask.request},
  }
end

-- The tokens of a read that is kept in the ledger end in .read. Its attempts have no effect, so none is ever in doubt.
local function is_read(token)
  return string.sub(token, -5) == '.read'
end

-- `shown` is the fingerprint that the call has in the audit trail, if that differs from its own.
local function is_same_call(entry, fingerprint, shown)
  return entry.f == fingerprint or (entry.w and (entry.f == '' or entry.f == shown))
end

local function is_active(entry)
  return entry.s == 'running' or entry.s == 'retrying' or entry.s == 'approved'
end

-- The call has finished a step, and has not ended.
local function is_stepping(entry)
  return entry.z ~= nil and (entry.s == 'waiting' or is_active(entry))
end

-- A repair reads back a retention and an hour, so a longer wait is put in the audit trail again this often.
local REMINDER = math.floor((retention + 3600000) / 3)
local FAR_FUTURE = 9000000000000

local function wake_time(entry)
  if entry.s ~= 'waiting' then return entry.l end
  return math.min(entry.z.ends, entry.z.deadline or FAR_FUTURE, entry.z.noted + REMINDER)
end

-- `wakes` is to these calls what `due` is to approvals. They are apart because release 3087a57 sweeps all of `due`.
local function index_steps(key, entry)
  local waited = redis.call('ZREM', shard_of(key) .. 'waiting', key) == 1
  if entry.s == 'waiting' then index(key, 'waiting', entry.at) end
  if is_stepping(entry) then return index(key, 'wakes', wake_time(entry)) end
  if waited then index(key, 'wakes', now) end
  redis.call('DEL', key .. ':progress')
  if entry.s == 'unknown' then return end -- an idempotent call may go on from its state
  redis.call('DEL', key .. ':state')
  if entry.r then redis.call('PEXPIRE', key .. ':completion:' .. entry.r, life) end
end

-- Release 3087a57 would start a call with steps from the beginning. So such a call is stored as running under a lease
-- that never ends, which that release leaves alone, and its true state and lease are in z.
local function save(key, entry, at)
  local state, lease_ends, run, z = entry.s, entry.l, entry.r, entry.z
  local settled = (state == 'done' or state == 'failed') and not entry.owed
  entry.at = at or now
  if z then index_steps(key, entry) end
  if z and is_stepping(entry) then z.s, z.l, entry.s, entry.l = state, lease_ends, 'running', FAR_FUTURE end
  if run == entry.t then entry.r = nil end
  redis.call('SET', key, cjson.encode(entry), 'PX', settled and life or HELD)
  entry.s, entry.l, entry.r = state, lease_ends, run
  if z then z.s, z.l = nil, nil end
end

local function is_member(entry, request)
  for _, member in ipairs(entry.m) do
    if member == request then return true end
  end
  return false
end

local function join(entry, request)
  if not is_member(entry, request) then table.insert(entry.m, request) end
end

local function leave_unknown(key, entry)
  if entry.s == 'unknown' then redis.call('ZREM', shard_of(key) .. 'unknown', key) end
end

local function mark_done(key, entry, outcome)
  leave_unknown(key, entry)
  entry.s, entry.o, entry.l, entry.m, entry.d = 'done', outcome, nil, nil, nil
  save(key, entry)
end

local function mark_failed(key, entry, outcome)
  leave_unknown(key, entry)
  for _, member in ipairs(entry.m) do answer(key, member, outcome, entry.owed) end
  entry.s, entry.o, entry.l = 'failed', outcome, nil
  save(key, entry)
end

local function mark_unknown(key, entry, ask, why, outcome)
  local index = shard_of(key) .. 'unknown'
  for _, member in ipairs(entry.m) do answer(key, member, TOLD_UNKNOWN, entry.owed) end
  entry.s, entry.o, entry.l, entry.why, entry.tenant, entry.id = 'unknown', outcome, nil, why, ask.tenant, ask.id
  save(key, entry)
  redis.call('ZADD', index, whole(now), key)
  redis.call('PEXPIRE', index, whole(held))
end

local function with_attempts(entry, outcome)
  return string.sub(outcome, 1, -2) .. ',"attempts":' .. whole(entry.n) .. '}'
end

local function load_completion(key, entry)
  return entry.r and load(key .. ':completion:' .. entry.r)
end

-- Keeps only the completion's id. That marks the token as used, and tells a repeat of this completion from another.
local function spend_completion(key, entry, completion)
  local text = cjson.encode({v = VERSION, id = completion.id})
  redis.call('SET', key .. ':completion:' .. entry.r, text, 'PX', entry.s == 'unknown' and HELD or life)
end

local function tell_unknown(key, entry, request)
  local early = load_completion(key, entry)
  if early and early.ok then -- it settles the call as a late one would
    mark_done(key, entry, with_attempts(entry, early.outcome))
    spend_completion(key, entry, early)
    return {'completed', entry.o}
  end
  answer(key, request, TOLD_UNKNOWN)
  return {'unknown', entry.o or '', entry.why, entry.t}
end

-- End the current attempt as one that had no effect, which says nothing of the attempts before it.
local function fail(key, entry, ask, outcome)
  if entry.z and not entry.z.read then
    mark_unknown(key, entry, ask, 'stopped')
    return tell_unknown(key, entry, ask.request)
  end
  if entry.d or (ask.idempotent and not is_read(ask.token) and ask.sent_at < marker_of(shard_of(key)).since) then
    mark_unknown(key, entry, ask, 'earlier')
    return tell_unknown(key, entry, ask.request)
  end
  mark_failed(key, entry, outcome)
  return {'recorded'}
end

-- The attempt never began, or had no effect. Its token is cleared: it may yet be claimed, and a repair takes
-- the token of a retrying entry for an attempt that has ended.
local function free_unstarted(key, entry)
  entry.s, entry.t, entry.l = 'retrying', '', 0
  save(key, entry)
end

-- The attempt's number. Unless it is a run's first, also the run, the count of finished steps and the last state.
local function granted(key, entry)
  if not entry.z and (entry.r or entry.t) == entry.t then return entry.n end
  local state = entry.z and redis.call('GET', key .. ':state')
  return {'step', entry.n, entry.r or entry.t, entry.z and entry.z.n or 0, state or ''}
end

local function start(key, entry, token)
  entry.s, entry.t, entry.l, entry.n, entry.o, entry.x = 'running', token, now + lease, entry.n + 1, nil, nil
  save(key, entry)
  return granted(key, entry)
end

-- Nearly every call is claimed once and then done, and cjson would cost Redis more than the rest of that. So these two
-- write the same entries as `start` and `mark_done`, as text. The space marks a first claim that nothing has changed
-- since, because cjson writes none. Tokens, fingerprints, requests and users are digests, and need no escaping.
local FIRST_CLAIM = '{ "v":1,"s":"running","n":1,"t":"'
local LEASED, AT = ',"l":' .. whole(now + lease), ',"at":' .. whole(now) .. '}'

local function start_first(key, token, fingerprint, request, tool, user)
  local text = FIRST_CLAIM .. token .. '","f":"' .. fingerprint .. '","m":["' .. request .. '"],"u":"' .. user
    .. '","tool":' .. cjson.encode(tool) .. LEASED .. AT
  redis.call('SET', key, text, 'PX', HELD)
  return 1
end

-- Returns nothing unless `stored` is this token's unchanged first claim.
local function finish_first(key, stored, token, fingerprint, tool, outcome, user)
  if not (stored and string.find(stored, FIRST_CLAIM .. token .. '"', 1, true) == 1) then return nil end
  local text = '{"v":1,"s":"done","n":1,"t":"' .. token .. '","f":"' .. fingerprint .. '","u":"' .. user
    .. '","tool":' .. cjson.encode(tool) .. ',"o":' .. cjson.encode(outcome) .. AT
  redis.call('SET', key, text, 'PX', life)
  return RECORDED
end
