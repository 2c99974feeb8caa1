local results = {}
for index, op in ipairs(cjson.decode(ARGV[1])) do
  if out_of_memory and WAIT_FOR_MEMORY[op[1]] then
    results[index] = {'error', out_of_memory}
  else
    life = RETENTION
    -- One entry that cannot be read must not fail its neighbours.
    local ok, result = pcall(operations[op[1]], KEYS[index], unpack(op, 2))
    results[index] = ok and result or {'error', cause_of(result)}
  end
end
return results
