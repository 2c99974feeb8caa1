"""Other people's text, and times, as a page shows them. No I/O."""

import json
import re
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from markupsafe import Markup, escape

from toolfleet.admin import Report

# Python calls these printable, yet they draw nothing: fillers, variation selectors and the blank Braille cell.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U0001d159\U000e0100-\U000e01ef]"
)
_PREVIEW_LENGTH = 140


def _is_plain(text: str) -> bool:
    return text.isprintable() and not _BLANK.search(text)


def visible(text: str) -> Markup:
    """Escaped, with each character that would hide or reorder text replaced by its marked code point."""
    if _is_plain(text):
        return escape(text)
    parts = []
    for plain, run in groupby(text, _is_plain):
        if plain:
            parts.append(str(escape("".join(run))))
            continue
        for breaks, hidden in groupby(run, "\n".__eq__):
            if breaks:
                parts.append("<span class=break>↵</span>\n" * len(list(hidden)))
            else:
                parts.append(f"<mark>{' '.join(f'U+{ord(character):04X}' for character in hidden)}</mark>")
    return Markup("".join(parts))


def hides_text(value: Any) -> bool:
    """Whether a JSON value holds marked characters, other than tabs and line ends."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(hides_text, value))
    return isinstance(value, str) and not _is_plain(re.sub(r"\r?\n|\t", "", value))


def advice(report: Report) -> str:
    """What to do with a letter, up to where it names a command: a page has a form for that."""
    return re.split("; find out, then run `|; replay it with --", report.advice)[0]


def finalize(value: Any) -> Any:
    """Every value of every template passes here, so that none can be forgotten."""
    if value is None:
        return ""
    return value if isinstance(value, Markup) else visible(str(value))


def as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def preview(value: Any) -> Markup:
    """The start of a value, and how much more there is."""
    if isinstance(value, dict):
        value = ", ".join(f"{name}: {as_json(member)}" for name, member in value.items())
    text = str(value or "")
    if (more := len(text) - _PREVIEW_LENGTH) <= 0:
        return visible(text)
    return visible(text[:_PREVIEW_LENGTH]) + Markup(f' <span class="more">… {more:,} more characters</span>')


def span(seconds: float) -> str:
    minutes, rest = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours >= 48:
        return f"{hours // 24} d {hours % 24} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if minutes else f"{rest} s"


def _moment(time: datetime | str | int) -> datetime:
    if isinstance(time, int):
        return datetime.fromtimestamp(time / 1000, UTC)
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)


def seconds_until(time: datetime | str | int) -> float:
    return (_moment(time) - datetime.now(UTC)).total_seconds()


def clock(time: datetime | str | int) -> str:
    return f"{_moment(time):%Y-%m-%d %H:%M:%S} UTC"


def ago(time: datetime | str | int) -> Markup:
    return Markup('<time title="{}">{} ago</time>').format(clock(time), span(-seconds_until(time)))
