"""Logs, metrics and the HTTP endpoints that expose them."""
