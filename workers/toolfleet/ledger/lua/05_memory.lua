-- At maxmemory, Redis refuses a script's first write if that write may need memory, and allows all that follow one
-- which it let through. That would make each operation depend on its neighbours in the batch, so the choice is made
-- here: operations that add data for each call wait, and those that operators and a starting worker need go on.

local WAIT_FOR_MEMORY = {
  claim = true, record = true, strike = true, restore_outcome = true, keep_update = true, wait = true, complete = true,
  add_activity = true, keep_open_calls = true,
}

local function probe_memory()
  local absent = string.match(KEYS[1], '^.-}:') .. 'absent'
  local reply = redis.pcall('SET', absent, '', 'XX') -- writes nothing
  local refusal = type(reply) == 'table' and reply.err
  if not (refusal and string.find(refusal, 'OOM', 1, true)) then return nil end
  redis.call('DEL', absent) -- the write that is let through
  return refusal
end

local out_of_memory = probe_memory()
