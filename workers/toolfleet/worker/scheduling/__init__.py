"""When a user's code gets its turn: holds, slots, limits and memory for results."""
