-- What operators have done with dead letters, and what they ask before a replay.
-- A mark: v version, s replayed or discarded, by, at.

do
  local MARK_LIFE = 45 * 86400000 -- the topic keeps 30 days, and deletes only whole segments
  local SCAN_LIFE = 3600000

  -- Whether this copy of a letter is the first that a scan has met.
  function operations.sight_letter(key, scan, letter, place)
    local seen = shard_of(key) .. 'scan:' .. scan
    redis.call('HSETNX', seen, letter, place)
    redis.call('PEXPIRE', seen, whole(SCAN_LIFE))
    return redis.call('HGET', seen, letter) == place and 1 or 0
  end

  function operations.end_scan(key, scan)
    return redis.call('UNLINK', shard_of(key) .. 'scan:' .. scan)
  end

  function operations.read_mark(key)
    local mark = load(key)
    return mark and {mark.s, mark.by, mark.at} or {}
  end

  -- The first mark stands, except that a discard cannot hide a request that was sent.
  function operations.mark_letter(key, state, by)
    local mark = load(key)
    if not mark or (mark.s == 'discarded' and state == 'replayed') then
      redis.call('SET', key, cjson.encode({v = VERSION, s = state, by = by, at = now}), 'PX', whole(MARK_LIFE))
    end
    return 1
  end

  -- An entry without its outcome, and how far back its shard remembers. With `keep`, the entry lasts as long from
  -- now as a request sent now counts as young: otherwise it could expire while a replay waits in the topic.
  function operations.survey(key, keep)
    local entry, marker = load(key), load(shard_of(key) .. 'marker')
    if entry then
      entry.o, entry.m = nil, nil
      if keep and redis.call('PTTL', key) < retention then redis.call('PEXPIRE', key, whole(retention)) end
    end
    local trusted = marker and not awaits_repair(marker)
    return {entry and cjson.encode(entry) or '', trusted and marker.since or now, expired_before(marker or {}), now}
  end

  -- Put a forgotten call back as unknown, so that it can be resolved. `seen_at` is the time of the entry that the
  -- operator saw, or 0.
  function operations.reinstate(key, fingerprint, request, tenant, id, tool, seen_at)
    require_repaired(key)
    local entry = load(key)
    if entry and not (entry.s == 'failed' and entry.at == seen_at) then return 0 end
    local ask = {token = '', fingerprint = fingerprint, request = request, tenant = tenant, id = id, tool = tool}
    local reinstated = new_entry(ask)
    reinstated.owed = entry and entry.owed or nil
    mark_unknown(key, reinstated, ask, 'forgotten')
    return 1
  end
end
