"""MCP both ways: serving the fleet to MCP clients, and mounting MCP servers. Needs the `mcp` extra."""
