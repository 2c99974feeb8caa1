"""What the console, the gateway and the MCP server share: who may come in, reading a body, and errors."""
