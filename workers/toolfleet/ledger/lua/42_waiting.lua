-- For checking a new version of an app against the calls that it would have to resume.

function operations.list_waiting(key)
  local calls = {}
  for _, set in ipairs({'parked', 'waiting', 'due', 'wakes'}) do
    local name = set_of_pool(key, set, SWEPT[set] and own_pool or DEFAULT_POOL)
    for _, call in ipairs(redis.call('ZRANGE', name, 0, -1)) do table.insert(calls, call) end
  end
  return calls
end

-- One of the call's stored requests, or '' if no handler will get it. A call that waits for a completion runs no more.
function operations.waiting_request(key)
  local readable, entry = pcall(load_call, key)
  if not readable then return '{}' end
  if not (entry and (entry.s == 'parked' or is_active(entry) or (entry.s == 'waiting' and not entry.z.k))) then
    return ''
  end
  for _, member in ipairs(entry.m) do
    local record = redis.call('HGET', key .. ':owed', member)
    if record then return record end
  end
  return ''
end
