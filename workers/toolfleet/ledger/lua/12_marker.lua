-- A shard's marker says how far the shard can be trusted. Times are Redis' own.
--   since   the shard knows of every attempt that started from this time on
--   seen    the last heartbeat
--   server  the replication id of the server that stored that heartbeat
--   repair  while the shard is being rebuilt from the audit topic: see 22_repair.lua
--   doubted, lost   when a repair was last asked for, and when writes were last certain to be missing
--   forked  the time from which the last change of server may have lost writes
--   slow    how far a worker's clock is behind ours
--   kept    for each retention that workers have used, their last heartbeat
--   ours, old   the last heartbeat of a worker that names tokens in the audit trail, and of one that does not

local markers = {}
local replication

-- Read inside the script, so that no claim can reach a new server ahead of the check. '' if Redis does not say.
local function replication_info()
  if not replication then
    local said, info = pcall(redis.call, 'INFO', 'replication')
    replication = said and info or ''
  end
  return replication
end

local function this_server()
  return string.match(replication_info(), 'master_replid:(%x%x%x%x%x%x%x%x%x%x%x%x)') or ''
end

local function save_marker(shard, marker)
  redis.call('SET', shard .. 'marker', cjson.encode(marker), 'PX', HELD)
end

-- Starts a repair, or starts it again: what the last one wrote may be lost too.
local function doubt(marker, from)
  local before = marker.repair or {from = from, since = marker.since}
  marker.repair, marker.doubted = {from = math.min(from, before.from), since = before.since}, now
end

-- Workers of release 3087a57 share the marker, and know only `since` and `seen`.
local function note_older_workers(shard, marker)
  if marker.ours == marker.seen then return end
  local their_retention = redis.call('PTTL', shard .. 'marker') + now - marker.seen - UNSETTLED
  marker.old, marker.ours, marker.kept = marker.seen, marker.seen, marker.kept or {}
  marker.kept[whole(math.floor(their_retention / 1000 + 0.5) * 1000)] = marker.seen
end

-- Returns whether it changed the marker.
local function examine(marker, server)
  local rolled_back = marker.seen < last_seen
  local moved = marker.server and server ~= '' and marker.server ~= server
  -- A marker with no server is new, or was made by release 3087a57, which repairs nothing after a loss.
  local unrepaired = not marker.server and marker.since > now - retention
  if not (rolled_back or moved or unrepaired) then return false end
  local from = unrepaired and 0 or math.min(marker.seen, now) - (marker.slow or 0)
  doubt(marker, from)
  if moved or unrepaired then marker.forked = from end
  if unrepaired then marker.repair.since = 0 end
  if rolled_back then marker.since = now end -- at once, since workers of 3087a57 do not wait for a repair
  if rolled_back or unrepaired then marker.lost = marker.since end
  marker.seen = math.max(now, last_seen)
  marker.ours, marker.server = marker.seen, server
  return true
end

local function marker_of(shard, first_ledger)
  local marker = markers[shard]
  if marker then return marker end
  marker = load(shard .. 'marker')
  if marker then note_older_workers(shard, marker) end
  marker = marker or {v = VERSION, since = first_ledger and 0 or now, seen = math.max(now, last_seen)}
  if examine(marker, this_server()) then save_marker(shard, marker) end
  markers[shard] = marker
  return marker
end

local function require_repaired(key)
  local marker = marker_of(shard_of(key))
  if marker.repair then error('repairing: the ledger is being rebuilt from the audit topic', 0) end
  return marker
end

-- For operators, who only look: a repair is under way, or will be once a worker comes.
local function awaits_repair(marker)
  local server = this_server()
  return marker.repair ~= nil or (server ~= '' and (marker.server or server) ~= server)
end

function operations.awaits_repair(key)
  return awaits_repair(load(shard_of(key) .. 'marker') or {}) and 1 or 0
end

local LAST_WRITE = 5000 -- how long after its last heartbeat a worker may have written

-- What ended before this time may have expired. Raising the retention brings nothing back.
local function expired_before(marker)
  local time = now - retention
  for used, last in pairs(marker.kept or {}) do
    if used ~= RETENTION then time = math.max(time, math.min(last + LAST_WRITE, now - tonumber(used))) end
  end
  return time
end

local function longest_retention(marker)
  local longest = retention
  for used in pairs(marker.kept or {}) do longest = math.max(longest, tonumber(used)) end
  return longest
end

local function pulse(shard, marker)
  local oldest, repair = redis.call('ZRANGE', shard .. 'parked', 0, 0, 'WITHSCORES')[2], marker.repair
  local due = redis.call('ZCOUNT', set_of_pool(shard, 'due', own_pool), '-inf', whole(now))
    + redis.call('ZCOUNT', set_of_pool(shard, 'wakes', own_pool), '-inf', whole(now))
  return {
    marker.since, marker.seen, redis.call('ZCARD', shard .. 'unknown'), redis.call('ZCARD', shard .. 'parked'),
    oldest and now - tonumber(oldest) or 0, due,
    out_of_memory and 1 or 0, this_server(), select(2, string.gsub(replication_info(), 'state=online', '')),
    marker.doubted or 0, marker.lost or 0, repair and 1 or 0, repair and repair.read or 0, repair and repair.total or 0,
    redis.call('ZCARD', shard .. 'waiting'),
  }
end

function operations.pulse(key)
  return pulse(shard_of(key), load(key) or {since = 0, seen = 0})
end

-- `last_server` is the one that this worker's last heartbeat reached.
function operations.heartbeat(key, first_ledger, last_server, worker_time)
  local shard, server = shard_of(key), this_server()
  local marker = marker_of(shard, first_ledger)
  -- The old primary may have granted this worker claims after another worker's repair read the trail, so repair again.
  if last_server ~= '' and server ~= '' and last_server ~= server then doubt(marker, marker.forked or 0) end
  marker.slow = math.max(0, now - worker_time, (marker.slow or 0) - math.max(0, now - marker.seen))
  marker.seen = math.max(marker.seen, now)
  marker.ours, marker.server, marker.kept = marker.seen, server ~= '' and server or marker.server or '', marker.kept or {}
  for used, last in pairs(marker.kept) do
    if last + LAST_WRITE < now - retention then marker.kept[used] = nil end
  end
  marker.kept[RETENTION] = now
  save_marker(shard, marker)
  redis.call('ZREMRANGEBYSCORE', shard .. 'unknown', '-inf', whole(now - held))
  return pulse(shard, marker)
end
