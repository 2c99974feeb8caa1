-- Which pool's workers resume a waiting call, and what the pools must know of each other.

-- The sweep gave a call to a worker that lacks its tool. It is due again at once, for the workers of `to`.
-- Returns 0 if that worker should go on: the id is another tool's by now, or `unless_ended` and no handler is needed.
function operations.pass_waiting(key, tool, to, unless_ended)
  local entry = load_call(key)
  if entry and entry.tool ~= tool then return 0 end
  if unless_ended and entry and not (is_active(entry) or entry.s == 'waiting') then return 0 end
  give_to_pool(key, to)
  if entry and entry.p then
    entry.p.offered = nil
    save(key, entry, entry.at)
  end
  index(key, entry and entry.z and 'wakes' or 'due', now)
  return 1
end

-- How many calls wait for a pool in this shard, and how many of those are due.
function operations.count_waiting(key, of)
  local all, due = 0, 0
  for set in pairs(SWEPT) do
    all = all + redis.call('ZCARD', set_of_pool(key, set, of))
    due = due + redis.call('ZCOUNT', set_of_pool(key, set, of), '-inf', whole(now))
  end
  return {all, due}
end

-- Gives some of a retired pool's waiting calls to the default pool, and returns how many.
function operations.release_waiting(key, of)
  local count = 0
  for set in pairs(SWEPT) do
    for _, call in ipairs(redis.call('ZRANGE', set_of_pool(key, set, of), 0, 99)) do
      move_between_pools(call, of, DEFAULT_POOL)
      if pool_of(call) == of then redis.call('DEL', call .. ':pool') end
      count = count + 1
    end
  end
  return count
end

-- Whether any worker has lately had a tool with a secret. `seen` says that the asking one knows of such a tool.
function operations.secrets_marked(key, seen)
  if seen then redis.call('SET', key, 1, 'PX', HELD) end
  return redis.call('EXISTS', key)
end
