"""Says how a call ended without an effect, and why. No I/O."""

from toolfleet.ledger.operators import Entry
from toolfleet_contracts import jsontext

_AGAIN = "it had no effect, and a new request may run it again"


def error_of(entry: Entry) -> tuple[str | None, str]:
    """The code and the detail of its stored reply. The detail is already without secrets."""
    stored = jsontext.loads(entry.outcome, jsontext.ANY_DEPTH) if entry.outcome else {}
    return stored.get("error"), stored.get("detail") or ""


def why_failed(entry: Entry) -> str:
    """For an entry in the state `failed`."""
    error, detail = error_of(entry)
    match error:
        case None:
            return _AGAIN
        case "expired":
            return f"it expired, since {detail}; {_AGAIN}"
        case "cancelled":
            return f"it was cancelled; {_AGAIN}"
        case "failed" | "timeout":
            return f"it failed ({detail or error}); {_AGAIN}"
    return f"it ended as {error}{f' ({detail})' if detail else ''}; {_AGAIN}"
