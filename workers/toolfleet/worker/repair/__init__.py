"""Rebuilding the ledger from the audit topic, after Redis may have lost writes."""
