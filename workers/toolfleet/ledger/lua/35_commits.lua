-- A second copy of the consumer group's commit for one partition, for when Kafka has lost its own.

do
  -- It must outlive the topic's records, and workers may not ask how long those are kept.
  local COPY_LIFE = whole(3650 * 86400000)

  -- `offset` is text, because cjson keeps 14 digits.
  function operations.copy_commit(key, topic_id, offset, metadata)
    redis.call('SET', key, cjson.encode({v = VERSION, id = topic_id, n = offset, m = metadata}), 'PX', COPY_LIFE)
    return 1
  end

  -- Nothing, if the copy is of an earlier topic of this name.
  function operations.read_commit(key, topic_id)
    local copy = load(key)
    return copy and copy.id == topic_id and {whole(tonumber(copy.n)), copy.m or ''} or {}
  end
end
