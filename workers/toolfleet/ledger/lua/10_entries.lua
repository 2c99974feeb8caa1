-- The files of this folder are joined, in order, into one script that applies a batch of operations.
-- KEYS[i] is the key of operation i. Any other key that it touches has the same {shard}, so lies in the same slot.
-- An operation is a list: its name, then the arguments that its function takes after the key.
-- Every operation is safe to send twice. Results and requests are opaque text here: cjson would round their numbers.

local clock = redis.call('TIME')
local now = tonumber(clock[1]) * 1000 + math.floor(tonumber(clock[2]) / 1000)
local lease = tonumber(ARGV[2])
local retention = tonumber(ARGV[3])
local last_seen = tonumber(ARGV[4]) -- the latest heartbeat that this client knows Redis to have stored
local DEFAULT_POOL = 'default'
local own_pool = ARGV[5] or DEFAULT_POOL
local UNSETTLED = 30 * 86400000
local held = retention + UNSETTLED -- for entries that somebody has yet to settle

local VERSION = 1
local operations = {}
local RECORDED, FREE = {'recorded'}, {'free'}

local function whole(number)
  return string.format('%.0f', number)
end

local RETENTION, HELD = whole(retention), whole(held)
local life = RETENTION -- how long the keys that the current operation settles are kept

local function keep_for(milliseconds)
  life = whole(math.min(milliseconds, held))
end

-- A request's age is judged by its caller's clock. If that clock is ahead, its keys must last that much longer,
-- or a redelivery would look recent, find nothing, and run again.
local function outlive(sent_at)
  if sent_at > now then keep_for(retention + sent_at - now) end
end

local function prolong(key)
  if redis.call('PTTL', key) < tonumber(life) then redis.call('PEXPIRE', key, life) end
end

-- What pcall caught: Redis' own errors are tables.
local function cause_of(caught)
  return type(caught) == 'table' and caught.err or tostring(caught)
end

local function shard_of(key)
  return string.sub(key, 1, string.find(key, '}', 1, true) + 1)
end

-- The fields of a call's entry:
--   v       the format's version
--   s       the state: see 15_states.lua
--   f, u    the call's fingerprint, and its user's digest
--   tool    the tool's name
--   t, l    the current attempt's token, or '' if it has no known owner, and the end of its lease
--   r       the run: the first token since the call last started anew. Stored only if that is not t
--   n       how many attempts there have been
--   m       the members: the requests that will get this attempt's answer
--   d       set if an earlier attempt may have had an effect
--   o       the outcome
--   at      the time of the last change
--   w       set if a repair rebuilt the entry. Then f leaves out secrets and context, or is '' and matches any call
--   owed    set while a stored request is still to be answered, or an announcement to be sent
--   why     why the outcome is unknown
--   by, note     who resolved it, and what they wrote
--   tenant, id   stored once the call has been unknown or has waited
--   p, a, x      for an approval: the parking, the decision, and the members that may no longer run
--   z       for a call with steps: see 18_steps.lua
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

-- Each pool has its own `due` and `wakes` sets to sweep. KEY:pool names a waiting call's pool, unless it is the default.
local SWEPT = {due = true, wakes = true}

local function pool_of(key)
  return redis.call('GET', key .. ':pool') or DEFAULT_POOL
end

local function set_of_pool(key, name, pool)
  return shard_of(key) .. name .. (pool == DEFAULT_POOL and '' or ':' .. pool)
end

local function set_for(key, name)
  return set_of_pool(key, name, SWEPT[name] and pool_of(key) or DEFAULT_POOL)
end

local function index(key, name, score)
  local set = set_for(key, name)
  redis.call('ZADD', set, whole(score), key)
  redis.call('PEXPIRE', set, HELD)
  if SWEPT[name] then redis.call('PEXPIRE', key .. ':pool', HELD) end
end

local function unindex(key, name)
  redis.call('ZREM', set_for(key, name), key)
end

local function move_between_pools(key, from, to)
  for name in pairs(SWEPT) do
    local score = redis.call('ZSCORE', set_of_pool(key, name, from), key)
    if score then
      redis.call('ZREM', set_of_pool(key, name, from), key)
      redis.call('ZADD', set_of_pool(key, name, to), score, key)
      redis.call('PEXPIRE', set_of_pool(key, name, to), HELD)
    end
  end
end

local function give_to_pool(key, pool)
  local before = pool_of(key)
  if before == pool then return end
  move_between_pools(key, before, pool)
  if pool == DEFAULT_POOL then return redis.call('DEL', key .. ':pool') end
  redis.call('SET', key .. ':pool', pool, 'PX', HELD)
end

-- Each request's answer has a key and a life of its own, so that no number of retries can swell an entry.
local TOLD_UNKNOWN, TOLD_CONFLICT = '?', '!'

-- An answer that a repair made from the audit trail is marked by a space after its opening brace.
local function is_rebuilt_answer(outcome)
  return string.sub(outcome, 1, 2) == '{ '
end

local function answer(key, request, outcome, owed)
  redis.call('SET', key .. ':' .. request, outcome, 'PX', owed and HELD or life)
end
