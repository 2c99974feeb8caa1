"""The two ways in which an operation of the ledger fails. No I/O."""

import re

# The script's own complaint, Redis' about a key's type, and Lua's about a field that an entry lacks.
_ABOUT_ONE_ENTRY = re.compile(r"unreadable: |WRONGTYPE|attempt to |bad argument")


class LedgerError(Exception):
    """The operation may or may not have been applied, and is safe to send again."""


class LedgerDown(LedgerError):
    """Redis does not answer, or takes no writes. Other operations would fail too."""


class UnreadableEntry(LedgerError):
    """One entry is damaged, or of a later release. Operations on other entries go on."""


def failure_of(cause: str) -> LedgerError:
    if _ABOUT_ONE_ENTRY.search(cause):
        return UnreadableEntry(cause.rpartition("unreadable: ")[2])
    return LedgerDown(cause)
