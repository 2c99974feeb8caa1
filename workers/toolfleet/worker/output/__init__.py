"""Replies, audit entries and dead letters."""
