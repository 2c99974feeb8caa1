"""Rules and quotas. No I/O."""
