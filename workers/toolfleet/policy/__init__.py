"""Rules and quotas, with no I/O. A policy function takes a `ProposedCall` and returns a `Verdict` or None."""

from toolfleet.policy.decision import ProposedCall, Verdict

__all__ = ["ProposedCall", "Verdict"]
