"""Why an outcome is unknown, in one word, for grouping. No I/O."""

_OF_THE_LEDGER = ("lapsed", "forgotten", "earlier", "stopped", "cancelled", "deadline", "overdue")
# A dead letter stores no cause, and the ledger stores one only if it gave up on the call, as when a lease lapsed.
# The other causes can be told only from the outcome's text.
_PHRASES = {
    "took effect: the tool did not finish within": "timeout",
    "took effect: the tool failed unexpectedly": "exception",
    "took effect: the tool's process": "crashed",
    "took effect: the call was cancelled": "cancelled",
    "took effect: ": "tool_error",
    "was cut off before its end was recorded": "lapsed",
    "older than the ledger remembers": "forgotten",
    "an earlier one was cut off": "earlier",
    "steps had run when it was stopped": "stopped",
    "was cancelled while it waited": "cancelled",
    "its deadline passed while it waited": "deadline",
    "no completion came in time": "overdue",
}
CAUSES = (*dict.fromkeys(_PHRASES.values()), "other")


def cause_in(detail: str, why: str | None = None) -> str:
    if why in _OF_THE_LEDGER:
        return why
    return next((cause for phrase, cause in _PHRASES.items() if phrase in detail), "other")
