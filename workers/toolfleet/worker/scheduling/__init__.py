"""When a user's code gets its turn: slots, limits and memory for results."""
