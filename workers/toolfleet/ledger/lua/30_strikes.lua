-- Strikes count the workers that died while one request ran: each start adds one, and each end clears them all.

-- Returns the strikes so far, and adds one only if the worker already knew of them all.
function operations.strike(key, op)
  local token, known = op[2], op[3]
  local strikes = load(key) or {v = VERSION, n = 0}
  if strikes.t == token then return strikes.n - 1 end
  if strikes.n <= known then
    redis.call('SET', key, cjson.encode({v = VERSION, n = strikes.n + 1, t = token}), 'PX', whole(retention))
  end
  return strikes.n
end

function operations.clear_strikes(key)
  return redis.call('DEL', key)
end
