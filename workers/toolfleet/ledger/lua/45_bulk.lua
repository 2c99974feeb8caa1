-- An operator's action on many calls or letters. It is one hash: `head`, and for each item that was counted, numbered
-- from 0, i:N the item, r:N what was done with it, and o:N the outcome of its request. n:NAME is an item's number.
-- The fields of the head:
--   v           the format's version
--   s           counting, counted, running, stopped or finished
--   total, next how many items there are, and the first that is not yet done
--   runs        how often it was started
--   runner, l   who counts or runs it, and the end of that one's lease
--   results, outcomes               how many items have each result, and each outcome
--   plan, count, terms, place, why  text that is opaque here. `why` says why it stopped

do
  local LEASE, UNCONFIRMED_LIFE, LIFE = 30000, 3600000, 86400000

  local function load_head(key)
    return parse(redis.call('HGET', key, 'head'))
  end

  local function save_head(key, head)
    redis.call('HSET', key, 'head', cjson.encode(head))
    redis.call('PEXPIRE', key, whole(head.runs > 0 and LIFE or UNCONFIRMED_LIFE))
  end

  local function owned(key, runner)
    local head = load_head(key)
    return head and head.runner == runner and head
  end

  local function add(counts, word, change)
    counts[word] = (counts[word] or 0) + change
  end

  function operations.bulk_open(key, runner, plan)
    if redis.call('EXISTS', key) == 0 then
      save_head(key, {
        v = VERSION, s = 'counting', runner = runner, l = now + LEASE, plan = plan, at = now,
        total = 0, next = 0, runs = 0, results = {}, outcomes = {},
      })
    end
    return owned(key, runner) and 1 or 0
  end

  -- Each item is a name and a text. A name is taken once. Returns their numbers, or nothing if the count was stopped.
  function operations.bulk_add(key, runner, items)
    local head, numbers = owned(key, runner), {}
    if not (head and head.s == 'counting') then return {} end
    for place, item in ipairs(items) do
      if redis.call('HSETNX', key, 'n:' .. item[1], whole(head.total)) == 1 then
        redis.call('HSET', key, 'i:' .. whole(head.total), item[2])
        head.total = head.total + 1
      end
      numbers[place] = tonumber(redis.call('HGET', key, 'n:' .. item[1]))
    end
    save_head(key, head)
    return numbers
  end

  function operations.bulk_counted(key, runner, count)
    local head = owned(key, runner)
    if not (head and head.s == 'counting') then return 0 end
    head.s, head.count = 'counted', count
    save_head(key, head)
    return 1
  end

  -- `runs` is what the operator saw, so that a confirmation which comes again cannot undo a later stop.
  function operations.bulk_start(key, runner, runs, terms, place)
    local head = load_head(key)
    if not head then return 0 end
    local idle = head.s == 'counted' or head.s == 'stopped' or (head.s == 'running' and head.l < now)
    if head.count and idle and head.runs == runs then
      head.s, head.runner, head.l, head.runs, head.why = 'running', runner, now + LEASE, runs + 1, nil
      head.terms, head.place, head.at = terms, head.place or place, runs == 0 and now or head.at
      save_head(key, head)
    end
    return head.runner == runner and 1 or 0
  end

  -- Renews the lease, and records results from item `first` on: a word, a reason, and whether a request was sent.
  -- Returns whether the runner may go on.
  function operations.bulk_step(key, runner, first, results)
    local head = owned(key, runner)
    if not head then return 0 end
    for place, result in ipairs(first == head.next and results or {}) do
      local number = whole(first + place - 1)
      local early = result[3] and redis.call('HGET', key, 'o:' .. number)
      redis.call('HSET', key, 'r:' .. number, cjson.encode(result))
      add(head.results, result[1], 1)
      if early then add(head.outcomes, early, 1) end
      head.next = head.next + 1
    end
    head.l = now + LEASE
    if head.runs > 0 and head.next == head.total then head.s = 'finished' end
    save_head(key, head)
    return (head.s == 'running' or head.s == 'counting') and 1 or 0
  end

  -- With a runner, only if it is still that one's.
  function operations.bulk_stop(key, runner, why)
    local head = load_head(key)
    if head and (head.s == 'running' or head.s == 'counting') and (not runner or head.runner == runner) then
      head.s, head.why = 'stopped', why
      save_head(key, head)
    end
    return 1
  end

  -- Each is an item's name and an outcome. The first stands, unless a success follows. `place` is how far they were read.
  function operations.bulk_outcomes(key, outcomes, place)
    local head = load_head(key)
    if not head then return 0 end
    for _, outcome in ipairs(outcomes) do
      local number = redis.call('HGET', key, 'n:' .. outcome[1])
      local before = number and redis.call('HGET', key, 'o:' .. number)
      if number and (not before or outcome[2] == 'success') then
        local result = redis.call('HGET', key, 'r:' .. number)
        redis.call('HSET', key, 'o:' .. number, outcome[2])
        if result and cjson.decode(result)[3] then
          add(head.outcomes, outcome[2], 1)
          if before then add(head.outcomes, before, -1) end
        end
      end
    end
    head.place = place
    redis.call('HSET', key, 'head', cjson.encode(head))
    return 1
  end

  function operations.bulk_read(key)
    return {redis.call('HGET', key, 'head') or '', now}
  end

  function operations.bulk_items(key, first, count)
    local items = {}
    for number = first, first + count - 1 do
      local name = whole(number)
      local item = redis.call('HGET', key, 'i:' .. name)
      if not item then break end
      table.insert(items, {item, redis.call('HGET', key, 'r:' .. name) or '', redis.call('HGET', key, 'o:' .. name) or ''})
    end
    return items
  end

  function operations.bulk_forget(key)
    return redis.call('UNLINK', key)
  end

  -- The actions that were started, oldest first. With an id, it first adds that.
  function operations.bulk_recent(key, id, most)
    if id then
      redis.call('ZADD', key, whole(now), id)
      redis.call('ZREMRANGEBYSCORE', key, 0, whole(now - LIFE))
      redis.call('PEXPIRE', key, whole(LIFE))
    end
    return redis.call('ZRANGE', key, -most, -1)
  end
end

-- These two act on the unknown attempt that an operator saw, and on no later one.
do
  local TURN = 60000

  local function still_unknown(key, token, attempts)
    require_repaired(key)
    local entry = load_call(key)
    return entry and entry.s == 'unknown' and entry.t == token and entry.n == attempts
  end

  -- A repair obeys the audit entry of a resolve. So of two people who disagree, only the first may write one.
  function operations.turn_to_resolve(key, token, attempts, verdict)
    if not still_unknown(key, token, attempts) then return 'stale' end
    local turn = key .. ':resolving:' .. token .. ':' .. whole(attempts)
    if (redis.call('GET', turn) or verdict) ~= verdict then return 'wait' end
    redis.call('SET', turn, verdict, 'PX', whole(TURN))
    return 'recorded'
  end

  -- A request that was told "unknown" never starts an attempt. That must hold for as long as it can wait in a topic.
  function operations.keep_told(key, token, attempts, request)
    if not still_unknown(key, token, attempts) then return 0 end
    if (redis.call('GET', key .. ':' .. request) or TOLD_UNKNOWN) ~= TOLD_UNKNOWN then return 0 end
    answer(key, request, TOLD_UNKNOWN, true)
    return now
  end
end
