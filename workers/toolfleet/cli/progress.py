"""Shows a call's updates on standard error."""

import shutil
import sys
import unicodedata

from toolfleet.telemetry.logs import printable
from toolfleet_contracts import Progress

_BAR = 20
_ERASE_LINE = "\r\x1b[K"


class ProgressDisplay:
    """On a terminal, the output scrolls above a bar. Elsewhere each change of the bar is a line."""

    def __init__(self) -> None:
        self._terminal = sys.stderr.isatty()
        self._bar = ""
        self._mid_line = False

    def show(self, update: Progress) -> None:
        lines = update.output.replace("\r\n", "\n").expandtabs().split("\n")
        text, bar = "\n".join(map(printable, lines)), _bar(update)
        if self._terminal:
            text = ("" if self._mid_line else _ERASE_LINE) + text
        self._mid_line = bool(lines[-1]) if update.output else self._mid_line
        if not self._mid_line:  # the bar would break a line of the output
            if self._terminal:
                text += _fitted(bar, shutil.get_terminal_size().columns - 1)
            elif bar != self._bar:
                text += bar + "\n"
            self._bar = bar
        print(text, end="", file=sys.stderr, flush=True)

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        if self._mid_line or (self._terminal and self._bar):
            print(file=sys.stderr, flush=True)


def _bar(update: Progress) -> str:
    parts = []
    if update.done is not None and update.total:
        filled = int(_BAR * min(update.done / update.total, 1))
        parts.append(f"[{'#' * filled:-<{_BAR}}] {update.done:.10g}/{update.total:.10g}")
    elif update.done is not None:
        parts.append(f"{update.done:.10g}")
    if update.message:
        parts.append(printable(update.message))
    return " ".join(parts)


def _fitted(text: str, columns: int) -> str:
    """A line that wraps could not be erased."""
    for place, character in enumerate(text):
        columns -= 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if columns < 0:
            return text[:place]
    return text
