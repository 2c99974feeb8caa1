"""This worker among the others: registration, forwarding, cancellations and the ledger's health."""
