"""Which dead letters an operator means. No I/O."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import get_args

from toolfleet.admin.letter import ID_LENGTH, UNREADABLE, Letter
from toolfleet.errors import UsageError
from toolfleet_contracts.deadletter import Reason

REASONS = (*get_args(Reason), UNREADABLE)
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_time(text: str) -> datetime:
    """An RFC 3339 time, or an age such as 2h or 1h30m."""
    try:
        if re.fullmatch(r"(\d+(\.\d+)?[smhdw])+", text):
            seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(r"([\d.]+)(\w)", text))
            return datetime.now(UTC) - timedelta(seconds=seconds)
        if (time := datetime.fromisoformat(text.upper())).tzinfo:
            return time
    except (ValueError, OverflowError):
        pass
    raise UsageError(f"{text!r} is not a time; give one with an offset (2030-01-31T12:00:00Z), or an age (90s, 2h, 7d)")


@dataclass(frozen=True, kw_only=True)
class Selection:
    """A letter must match every field that is given."""

    ids: frozenset[str] = frozenset()
    tenant: str | None = None
    call: str | None = None
    tool: str | None = None
    reason: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    ends: dict[int, int] | None = None
    """An earlier pass's `Progress.ends`, so that what was confirmed takes in no letter that came later."""

    def __post_init__(self) -> None:
        if self.reason is not None and self.reason not in REASONS:
            raise UsageError(f"{self.reason!r} is not a reason; use one of {', '.join(REASONS)}")
        for id in self.ids:
            if not re.fullmatch(f"[0-9a-f]{{{ID_LENGTH}}}", id):
                raise UsageError(
                    f"{id!r} is not a letter's id, which is {ID_LENGTH} hex digits; "
                    "`toolfleet dlq list --id CALL` finds the letters of a call"
                )

    def matches(self, letter: Letter) -> bool:
        return (
            (not self.ids or letter.id in self.ids)
            and self.tenant in (None, letter.tenant)
            and self.call in (None, letter.call)
            and self.tool in (None, letter.tool)
            and self.reason in (None, letter.reason)
            and (self.since is None or letter.time >= self.since)
            and (self.until is None or letter.time < self.until)
            and (self.ends is None or letter.record.offset < self.ends.get(letter.record.partition, 0))
        )
