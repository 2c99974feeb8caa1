"""MCP and agent frameworks. Each needs its own extra, so nothing is imported here."""
