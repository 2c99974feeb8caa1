-- A call's states: parked (waiting for a person), approved, running, retrying (between attempts, with no handler
-- running), done, failed (no effect) and unknown. Here are the steps between them.

local function new_entry(op)
  return {v = VERSION, s = 'running', f = op[3], tool = op[7], t = op[2], n = 0, m = {op[4]}}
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

local function mark_unknown(key, entry, op, why, outcome)
  local index = shard_of(key) .. 'unknown'
  for _, member in ipairs(entry.m) do answer(key, member, TOLD_UNKNOWN, entry.owed) end
  entry.s, entry.o, entry.l, entry.why, entry.tenant, entry.id = 'unknown', outcome, nil, why, op[5], op[6]
  save(key, entry)
  redis.call('ZADD', index, whole(now), key)
  redis.call('PEXPIRE', index, whole(held))
end

local function tell_unknown(key, entry, request)
  answer(key, request, TOLD_UNKNOWN)
  return {'unknown', entry.o or '', entry.why, entry.t}
end

-- End the current attempt as one that had no effect, which says nothing of the attempts before it.
local function fail(key, entry, op, outcome, idempotent, sent_at)
  if entry.d or (idempotent and sent_at < marker_of(shard_of(key)).since) then
    mark_unknown(key, entry, op, 'earlier')
    return tell_unknown(key, entry, op[4])
  end
  mark_failed(key, entry, outcome)
  return {'recorded'}
end

local function start(key, entry, token)
  entry.s, entry.t, entry.l, entry.n, entry.o, entry.x = 'running', token, now + lease, entry.n + 1, nil, nil
  save(key, entry)
  return entry.n
end
