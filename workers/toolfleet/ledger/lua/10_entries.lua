-- The files of this folder are joined, in order, into one script that applies a batch of operations.
-- KEYS[i] is the key of operation i. Any other key that it touches has the same {shard}, so lies in the same slot.
-- An operation is a list: its name, then the arguments that its function takes after the key.
-- Every operation is safe to send twice. Results and requests are opaque text here: cjson would round their numbers.

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local lease = tonumber(ARGV[2])
local retention = tonumber(ARGV[3])
local last_seen = tonumber(ARGV[4]) -- the latest heartbeat that this client knows Redis to have stored
local held = retention + 30 * 86400000 -- for entries that somebody has yet to settle

local VERSION = 1
local operations = {}
local RECORDED, FREE = {'recorded'}, {'free'}

local function whole(number)
  return string.format('%.0f', number)
end

local RETENTION, HELD = whole(retention), whole(held)

-- What pcall caught: Redis' own errors are tables.
local function cause_of(caught)
  return type(caught) == 'table' and caught.err or tostring(caught)
end

local function shard_of(key)
  return string.sub(key, 1, string.find(key, '}', 1, true) + 1)
end

-- An entry: v version, s state, f fingerprint, tool, t the attempt's token, l its lease's end, n attempts,
-- m members, d an earlier attempt may have had an effect, o the outcome, at the last change,
-- while unknown or after a resolve: why, tenant, id, by, note; and for approvals: tenant, id, p the parking,
-- a the decision, x the members that may no longer run, owed that a reply or announcement is still to be sent.
local function parse(text)
  if not text then return nil end
  local ok, entry = pcall(cjson.decode, text)
  if not (ok and type(entry) == 'table') then error('unreadable: a ledger entry is not a JSON object', 0) end
  if entry.v ~= VERSION then
    error('unreadable: a ledger entry has version ' .. tostring(entry.v) .. '; upgrade toolfleet', 0)
  end
  return entry
end

local function load(key)
  return parse(redis.call('GET', key))
end

local function save(key, entry, at)
  local settled = (entry.s == 'done' or entry.s == 'failed') and not entry.owed
  entry.at = at or now
  redis.call('SET', key, cjson.encode(entry), 'PX', settled and RETENTION or HELD)
end

-- Each request's answer has a key and a life of its own, so that no number of retries can swell an entry.
local TOLD_UNKNOWN, TOLD_CONFLICT = '?', '!'

local function answer(key, request, outcome, owed)
  redis.call('SET', key .. ':' .. request, outcome, 'PX', owed and HELD or RETENTION)
end

-- A shard's marker holds the time since which it has lost nothing, and its last heartbeat.
-- No marker, or a heartbeat older than one that we saw, means that Redis lost writes.
local markers = {}

local function save_marker(shard, marker)
  redis.call('SET', shard .. 'marker', cjson.encode(marker), 'PX', whole(held))
end

local function marker_of(shard, since_if_new)
  local marker = markers[shard]
  if not marker then
    marker = load(shard .. 'marker')
    if not marker or marker.seen < last_seen then
      marker = {v = VERSION, since = (not marker and since_if_new) or now, seen = math.max(now, last_seen)}
      save_marker(shard, marker)
    end
    markers[shard] = marker
  end
  return marker
end

local function pulse(shard, marker)
  local oldest = redis.call('ZRANGE', shard .. 'parked', 0, 0, 'WITHSCORES')[2]
  return {
    marker.since, marker.seen, redis.call('ZCARD', shard .. 'unknown'), redis.call('ZCARD', shard .. 'parked'),
    oldest and now - tonumber(oldest) or 0, redis.call('ZCOUNT', shard .. 'due', '-inf', whole(now)),
  }
end

function operations.pulse(key)
  return pulse(shard_of(key), load(key) or {since = 0, seen = 0})
end

function operations.heartbeat(key, first_ledger)
  local shard = shard_of(key)
  local marker = marker_of(shard, first_ledger and 0)
  marker.seen = math.max(marker.seen, now)
  save_marker(shard, marker)
  redis.call('ZREMRANGEBYSCORE', shard .. 'unknown', '-inf', whole(now - held))
  return pulse(shard, marker)
end
