"""Formats untrusted text, and times, for a page. No I/O."""

import json
import re
from datetime import UTC, datetime
from itertools import groupby
from typing import Any

from markupsafe import Markup, escape

from toolfleet.admin.times import moment, to_the_second
from toolfleet.telemetry.characters import hidden_places

_PREVIEW_LENGTH = 140


def visible(text: str) -> Markup:
    """Escaped, with each character that would hide or reorder text replaced by its marked code point."""
    if not (hidden := hidden_places(text)):
        return escape(text)
    parts = []
    for (marked, breaks), places in groupby(range(len(text)), lambda at: (at in hidden, text[at] == "\n")):
        run = "".join(text[place] for place in places)
        if breaks:
            parts.append("<span class=break>↵</span>\n" * len(run))
        elif marked:
            parts.append(f"<mark>{' '.join(f'U+{ord(character):04X}' for character in run)}</mark>")
        else:
            parts.append(str(escape(run)))
    return Markup("".join(parts))


def hides_text(value: Any) -> bool:
    """Whether a JSON value holds marked characters, other than tabs and line ends."""
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return any(map(hides_text, value))
    return isinstance(value, str) and bool(hidden_places(re.sub(r"\r?\n|\t", " ", value)))


def advice(text: str) -> str:
    """What to do with a letter, up to where it names a command: a page has a form for that."""
    return re.split("; find out, then run `|; replay it with --", text)[0]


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


def duration(milliseconds: float | None) -> str:
    if milliseconds is None:
        return "–"
    return f"{milliseconds:g} ms" if milliseconds < 1000 else f"{milliseconds / 1000:,g} s"


def _moment(time: datetime | str | int) -> datetime:
    if isinstance(time, int):
        return moment(time)
    return (datetime.fromisoformat(time) if isinstance(time, str) else time).astimezone(UTC)


def seconds_until(time: datetime | str | int) -> float:
    return (_moment(time) - datetime.now(UTC)).total_seconds()


def clock(time: datetime | str | int) -> str:
    return to_the_second(_moment(time))


def minute(time: datetime | str | int) -> str:
    return f"{_moment(time):%H:%M}"


def ago(time: datetime | str | int) -> Markup:
    return Markup('<time title="{}">{} ago</time>').format(clock(time), span(-seconds_until(time)))
