-- Strikes count the workers that died while one request ran: each start adds one, and each end clears them all.

local function save_strikes(key, count, token)
  redis.call('SET', key, cjson.encode({v = VERSION, n = count, t = token, l = now + lease}), 'PX', RETENTION)
end

-- Returns the strikes so far, and adds one only if the worker already knew of them all.
function operations.strike(key, token, known)
  local strikes = load(key) or {v = VERSION, n = 0}
  if strikes.t == token then return strikes.n - 1 end
  if strikes.n <= known then save_strikes(key, strikes.n + 1, token) end
  return strikes.n
end

function operations.renew_strike(key, token)
  local strikes = load(key)
  if strikes and strikes.t == token then save_strikes(key, strikes.n, token) end
  return 0
end

-- The strikes, without the last while its start may still be running.
function operations.deaths(key)
  local strikes = load(key) or {n = 0}
  return (strikes.l or 0) > now and strikes.n - 1 or strikes.n
end

function operations.clear_strikes(key)
  return redis.call('DEL', key)
end

-- A partition's start mark: no worker has started a record at or beyond it. Returns the mark before, or -1.
function operations.raise_mark(key, offset)
  local before = load(key) or {n = '-1'} -- as text, because cjson keeps 14 digits
  local highest = tonumber(offset) > tonumber(before.n) and offset or before.n
  redis.call('SET', key, cjson.encode({v = VERSION, n = highest}), 'PX', HELD)
  return before.n
end
