"""Which dead letters, or which unknown outcomes, an operator means. No I/O."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from toolfleet.admin import matching
from toolfleet.admin.letter import ID_LENGTH, UNREADABLE, Letter
from toolfleet.admin.query import finds
from toolfleet.errors import UsageError
from toolfleet_contracts.deadletter import Reason

REASONS = (*get_args(Reason), UNREADABLE)


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A letter or a call must match every field that is given."""

    ids: frozenset[str] = frozenset()
    tenant: str | None = None
    call: str | None = None
    tool: str | None = None
    reason: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    cause: str | None = None
    text: str | None = None
    """Part of an id, or an idempotency key."""
    keys: frozenset[str] = frozenset()
    """Idempotency keys. They pick single calls, as `ids` picks single letters."""
    tenants: frozenset[str] | None = None
    """None is all. Only then is a letter included whose tenant could not be read."""
    tools: frozenset[str] | None = None
    loose: bool = False
    """`tenant` and `tool` need only be similar. An action first narrows it to the names that it means."""

    def __post_init__(self) -> None:
        if self.reason is not None and self.reason not in REASONS:
            raise UsageError(f"{self.reason!r} is not a reason; use one of {', '.join(REASONS)}")
        for id in self.ids:
            if not re.fullmatch(f"[0-9a-f]{{{ID_LENGTH}}}", id):
                raise UsageError(
                    f"{id!r} is not a letter's id, which is {ID_LENGTH} hex digits; "
                    "`toolfleet dlq list --id CALL` finds the letters of a call"
                )

    def sees(self, tenant: str) -> bool:
        return self.tenants is None or tenant in self.tenants

    def names(self, tenant: str, tool: str) -> bool:
        if not (self.sees(tenant) and (self.tools is None or tool in self.tools)):
            return False
        if self.loose:
            return matching.matches(self.tenant, tenant) and matching.matches(self.tool, tool)
        return self.tenant in (None, tenant) and self.tool in (None, tool)

    def covers(self, tenant: str, call: str, tool: str, time: datetime, *other_ids: str) -> bool:
        return (
            self.names(tenant, tool)
            and self.call in (None, call)
            and (self.since is None or time >= self.since)
            and (self.until is None or time < self.until)
            and finds(self.text, tenant, call, *other_ids)
        )

    def matches(self, letter: Letter) -> bool:
        return (
            (not self.ids or letter.id in self.ids)
            and self.covers(letter.tenant, letter.call, letter.tool, letter.time, letter.id)
            and self.reason in (None, letter.reason)
            and (self.cause is None or self.cause == letter.cause)
            and not letter.is_echo
        )
