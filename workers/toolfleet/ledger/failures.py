"""The ways in which an operation of the ledger fails. No I/O."""

import re

# Errors that one damaged entry causes: the script's own, Redis' for a key of the wrong type, Lua's for a missing field.
_ABOUT_ONE_ENTRY = re.compile(r"unreadable: |WRONGTYPE|attempt to |bad argument")


class LedgerError(Exception):
    """The operation may or may not have been applied, and is safe to send again."""


class LedgerDown(LedgerError):
    """Redis does not answer, or takes no writes. Other operations would fail too."""


class NotYet(LedgerError):
    """Redis answers, but this shard is being repaired, or replicas have yet to confirm the claim."""


class UnreadableEntry(LedgerError):
    """One entry is damaged, or of a later release. Operations on other entries go on."""


def failure_of(cause: str) -> LedgerError:
    if _ABOUT_ONE_ENTRY.search(cause):
        return UnreadableEntry(cause.rpartition("unreadable: ")[2])
    if "repairing: " in cause:
        return NotYet(cause.rpartition("repairing: ")[2])
    return LedgerDown(cause)
