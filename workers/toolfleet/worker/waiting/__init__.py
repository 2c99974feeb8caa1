"""Calls that wait in the ledger: storing them, resuming them, and the webhook."""
