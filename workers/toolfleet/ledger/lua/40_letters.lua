-- What operators have done with dead letters, and what they ask before a replay.
-- A mark: v version, s replayed or discarded, by, at.

do
  local MARK_LIFE = 45 * 86400000 -- the topic keeps 30 days, and deletes only whole segments
  local SCAN_LIFE = 3600000

  -- Whether this copy of a letter is the first that a scan has met: {name, scan, letter, the copy's place}.
  function operations.sight_letter(key, op)
    local seen = shard_of(key) .. 'scan:' .. op[2]
    redis.call('HSETNX', seen, op[3], op[4])
    redis.call('PEXPIRE', seen, whole(SCAN_LIFE))
    return redis.call('HGET', seen, op[3]) == op[4] and 1 or 0
  end

  function operations.end_scan(key, op)
    return redis.call('UNLINK', shard_of(key) .. 'scan:' .. op[2])
  end

  function operations.read_mark(key)
    local mark = load(key)
    return mark and {mark.s, mark.by, mark.at} or {}
  end

  -- The first mark stands, except that a discard cannot hide a request that was sent.
  function operations.mark_letter(key, op)
    local mark = load(key)
    if not mark or (mark.s == 'discarded' and op[2] == 'replayed') then
      redis.call('SET', key, cjson.encode({v = VERSION, s = op[2], by = op[3], at = now}), 'PX', whole(MARK_LIFE))
    end
    return 1
  end

  -- An entry without its outcome, and how far back its shard remembers. With `keep`, the entry lasts as long from
  -- now as a request sent now counts as young: otherwise it could expire while a replay waits in the topic.
  function operations.survey(key, op)
    local entry, marker, keep = load(key), load(shard_of(key) .. 'marker'), op[2]
    if entry then
      entry.o, entry.m = nil, nil
      if keep and redis.call('PTTL', key) < retention then redis.call('PEXPIRE', key, whole(retention)) end
    end
    return {entry and cjson.encode(entry) or '', marker and marker.since or now, now - retention, now}
  end

  -- Put a forgotten call back as unknown, so that it can be resolved. Its arguments are a claim's, then the time of
  -- the entry that the operator saw, or 0.
  function operations.reinstate(key, op)
    local entry = load(key)
    if entry and not (entry.s == 'failed' and entry.at == op[8]) then return 0 end
    local reinstated = new_entry(op)
    reinstated.owed = entry and entry.owed or nil
    mark_unknown(key, reinstated, op, 'forgotten')
    return 1
  end
end
