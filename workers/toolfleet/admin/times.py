"""Times, as operators type them and as Kafka and the ledger store them. No I/O."""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from toolfleet.errors import UsageError

_EPOCH = datetime.fromtimestamp(0, UTC)
_UNITS = {"s": 1, "min": 60, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_AGE = r"([0-9]+(?:\.[0-9]+)?) ?(min|[smhdw]) ?"
_IN_UTC = r"([0-9]{4}-[0-9]{2}-[0-9]{2}(?: [0-9:.]+)?)|(.+?) ?UTC"


def moment(milliseconds: int) -> datetime:
    return _EPOCH + timedelta(milliseconds=milliseconds)


def to_the_second(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def parse_time(text: str) -> datetime:
    """An RFC 3339 time, a date or a time as the console shows them, which are in UTC, or an age such as 1h30m."""
    typed = " ".join(text.split())
    try:
        if re.fullmatch(f"(?:{_AGE})+(?:ago)?", typed):
            seconds = sum(float(count) * _UNITS[unit] for count, unit in re.findall(_AGE, typed))
            return datetime.now(UTC) - timedelta(seconds=seconds)
        in_utc = re.fullmatch(_IN_UTC, typed.upper())
        time = datetime.fromisoformat(in_utc[1] or in_utc[2] if in_utc else typed.upper())
        if time.tzinfo or in_utc:
            return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise UsageError(
        f"{text!r} is not a time; give a date (2030-01-31), "
        "a time (2030-01-31 12:00 UTC, or 2030-01-31T13:00:00+01:00) or an age (90s, 2h, 7d)"
    )


def parse_period(since: str | None, until: str | None) -> dict[str, Any]:
    return {name: None if text is None else parse_time(text) for name, text in {"since": since, "until": until}.items()}
