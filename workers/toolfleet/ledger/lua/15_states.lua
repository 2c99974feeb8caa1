-- A call's states: parked (waiting for a person), approved, running, retrying (between attempts, with no handler
-- running), done, failed (no effect) and unknown. Here are the steps between them.

local STATES = {parked = 1, approved = 1, running = 1, retrying = 1, done = 1, failed = 1, unknown = 1}

-- A state that a later release added may mean that the call has run, so nothing here acts on it.
local function parse_call(text)
  local entry = parse(text)
  if entry and not STATES[entry.s] then
    error('unreadable: a ledger entry has the state ' .. tostring(entry.s) .. '; upgrade toolfleet', 0)
  end
  return entry
end

local function load_call(key)
  return parse_call(redis.call('GET', key))
end

local function new_entry(ask)
  return {v = VERSION, s = 'running', f = ask.fingerprint, tool = ask.tool, t = ask.token, n = 0, m = {ask.request}}
end

local function is_active(entry)
  return entry.s == 'running' or entry.s == 'retrying' or entry.s == 'approved'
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

local function tell_unknown(key, entry, request)
  answer(key, request, TOLD_UNKNOWN)
  return {'unknown', entry.o or '', entry.why, entry.t}
end

-- End the current attempt as one that had no effect, which says nothing of the attempts before it.
local function fail(key, entry, ask, outcome)
  if entry.d or (ask.idempotent and ask.sent_at < marker_of(shard_of(key)).since) then
    mark_unknown(key, entry, ask, 'earlier')
    return tell_unknown(key, entry, ask.request)
  end
  mark_failed(key, entry, outcome)
  return {'recorded'}
end

local function start(key, entry, token)
  entry.s, entry.t, entry.l, entry.n, entry.o, entry.x = 'running', token, now + lease, entry.n + 1, nil, nil
  save(key, entry)
  return entry.n
end

-- Nearly every call is claimed once and then done, and cjson would cost Redis more than the rest of that. So these two
-- write the same entries as `start` and `mark_done`, as text. The space marks a first claim that nothing has changed
-- since, because cjson writes none. Tokens, fingerprints and requests are digests, and need no escaping.
local FIRST_CLAIM = '{ "v":1,"s":"running","n":1,"t":"'
local LEASED, AT = ',"l":' .. whole(now + lease), ',"at":' .. whole(now) .. '}'

local function start_first(key, token, fingerprint, request, tool)
  local text = FIRST_CLAIM .. token .. '","f":"' .. fingerprint .. '","m":["' .. request .. '"],"tool":'
    .. cjson.encode(tool) .. LEASED .. AT
  redis.call('SET', key, text, 'PX', HELD)
  return 1
end

-- Returns nothing unless `stored` is this token's unchanged first claim.
local function finish_first(key, stored, token, fingerprint, tool, outcome)
  if not (stored and string.find(stored, FIRST_CLAIM .. token .. '"', 1, true) == 1) then return nil end
  local text = '{"v":1,"s":"done","n":1,"t":"' .. token .. '","f":"' .. fingerprint .. '","tool":'
    .. cjson.encode(tool) .. ',"o":' .. cjson.encode(outcome) .. AT
  redis.call('SET', key, text, 'PX', RETENTION)
  return RECORDED
end
