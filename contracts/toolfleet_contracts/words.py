"""The small vocabularies that every message shares."""

from typing import Annotated, Literal

from pydantic import StringConstraints

Effect = Literal["read", "write", "external", "irreversible"]
Trust = Literal["trusted", "untrusted"]
ErrorCode = Literal[
    "invalid_request",
    "unknown_tool",
    "invalid_arguments",
    "not_permitted",
    "conflict",
    "failed",
    "timeout",
    "cancelled",
    "expired",
    "denied",
    "rate_limited",
    "auth_required",
    "outcome_unknown",
    "in_progress",
    "pending_approval",
]
Authorization = Literal["automatic", "user_confirmed", "admin_approved", "blocked"]
Status = Literal["not_run", "success", "failure", "unknown"]
Priority = Literal["high", "normal", "low"]
PRIORITIES: tuple[Priority, ...] = ("high", "normal", "low")
ABOVE = {priority: PRIORITIES[:rank] for rank, priority in enumerate(PRIORITIES)}

MAX_NAME_LENGTH = 256
Name = Annotated[str, StringConstraints(min_length=1, max_length=MAX_NAME_LENGTH)]
