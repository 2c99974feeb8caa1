"""Gathers a handler's progress and output from any thread, and hands them on a few times a second."""

import asyncio
import threading
from contextlib import suppress
from typing import NamedTuple, SupportsFloat

import structlog

from toolfleet.tools.text import clean, encodable

log = structlog.get_logger()

MESSAGE_CHARACTERS = 1000
REPORT_CHARACTERS = 64_000
ATTEMPT_CHARACTERS = 1_000_000
DROPPED = "\n[some output was dropped]\n"
_LARGEST_NUMBER = 2**63

Position = tuple[float | None, float | None, str | None]
"""Done, total and message."""

_lock = threading.Lock()  # shared by all attempts, since most never report and should not pay for a lock


class Report(NamedTuple):
    """What a handler has reported since the previous report."""

    position: Position | None
    output: str
    cut: bool
    """Some output was dropped after this."""


class Reports:
    """One attempt's reports. A subclass sends them. `progress` and `output` neither block nor raise."""

    seconds_apart = 0.25
    _position: Position | None = None
    _pieces: list[str] | None = None
    _unsent = 0
    _characters_left = ATTEMPT_CHARACTERS
    _cut = False
    _has_update = False
    _poll_scheduled = False
    """The event loop is going to call `_poll`."""
    _used = False
    _closed = False
    _warned = False

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def __reduce__(self) -> tuple[object, ...]:
        return type(None), ()  # so that a ToolContext can be copied or pickled. The copy reports nowhere

    def send(self, report: Report, *, last: bool) -> None:
        """Called on the loop."""
        raise NotImplementedError

    @property
    def busy(self) -> bool:
        """Whether the next report should wait, because the one before is still under way."""
        return False

    def progress(self, done: object, total: object, message: object) -> None:
        try:
            position = _number("done", done), _number("total", total), _message(message)
        except ValueError as error:
            self._ignore("progress", str(error))
        else:
            self.add(Report(position, "", False))

    def output(self, text: object) -> None:
        if not isinstance(text, str):
            self._ignore("output", f"it takes text, not {type(text).__name__}")
        elif text:
            self.add(Report(None, text, False))

    def add(self, report: Report) -> None:
        with _lock:
            if self._closed:
                return
            if report.position:
                self._position, self._has_update = report.position, True
            if (report.output or report.cut) and not self._cut and self._characters_left >= 0:
                self._add_output(report.output, report.cut)
            if self._poll_scheduled or not self._has_update:
                return
            self._poll_scheduled = self._used = True
        with suppress(RuntimeError):  # a thread may outlive the loop
            self._loop.call_soon_threadsafe(self._poll)

    def close(self) -> None:
        """Send what is left. Whatever a handler says after its attempt has ended is dropped."""
        self._closed = True
        if self._used:
            self._send(last=True)

    def _add_output(self, text: str, cut: bool) -> None:
        kept = text[: min(REPORT_CHARACTERS - self._unsent, self._characters_left)]
        self._pieces = self._pieces or []
        self._pieces.append(kept)
        self._unsent += len(kept)
        self._characters_left -= len(kept)
        self._cut, self._has_update = cut or len(kept) < len(text), True
        if self._cut and not self._characters_left:
            self._characters_left = -1  # so that one mark stands for all the rest

    def _poll(self) -> None:
        with _lock:
            self._poll_scheduled = is_due = self._has_update and not self._closed
        if is_due:
            self._loop.call_later(self.seconds_apart, self._poll)
            if not self.busy:
                self._send(last=False)

    def _send(self, *, last: bool) -> None:
        with _lock:
            position, pieces, cut = self._position, self._pieces, self._cut
            self._position, self._pieces, self._unsent, self._cut, self._has_update = None, None, 0, False, False
        try:
            self.send(Report(position, encodable("".join(pieces or ())), cut), last=last)
        except Exception as error:  # an update is not worth the call's final reply
            log.error("toolfleet failed while sending an update", cause=type(error).__name__)

    def _ignore(self, method: str, cause: str) -> None:
        # Raising would make a guarded call's outcome unknown, for the sake of a progress bar.
        if not self._warned:
            self._warned = True
            log.warning(f"ignored a call of ctx.{method}", cause=cause)


def _number(name: str, value: object) -> float | None:
    if value is None:
        return None
    if not isinstance(value, int | float | SupportsFloat):
        raise ValueError(f"{name} must be a number, not {type(value).__name__}")
    with suppress(TypeError, ValueError, OverflowError):
        if 0 <= (number := int(value) if isinstance(value, int) else float(value)) < _LARGEST_NUMBER:
            return number
    raise ValueError(f"{name} must be a number from 0 to 2**63")


def _message(text: object) -> str | None:
    if text is None:
        return None
    if not isinstance(text, str):
        raise ValueError(f"message must be text, not {type(text).__name__}")
    return clean(text, MESSAGE_CHARACTERS)
