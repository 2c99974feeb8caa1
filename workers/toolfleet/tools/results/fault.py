"""What operators are told of an exception that a tool did not expect. It never goes into a reply. No I/O."""

import traceback
from pathlib import PurePath
from typing import NamedTuple

from toolfleet.telemetry.frames import TOOLFLEET_FOLDER, is_app_file
from toolfleet.tools.text import clean

_LONGEST_ORIGIN = 300
_LONGEST_MESSAGE = 3000


class Fault(NamedTuple):
    origin: str
    """The exception's type and place, such as `KeyError at shop/orders.py:41 in refund`. It holds no data."""
    message: str
    """It may hold secrets. If it is cut, it ends in an ellipsis, which redaction allows for."""


class SubprocessError(Exception):
    """Carries an exception in a subprocess to the worker: its traceback for the log, and its fault."""

    fault: Fault | None = None


def fault_of(error: BaseException) -> Fault:
    if isinstance(error, SubprocessError) and error.fault:
        return error.fault
    while isinstance(error, BaseExceptionGroup):  # as from a TaskGroup, whose own message says nothing
        error = error.exceptions[0]
    try:
        message = str(error)
    except BaseException:  # it is a user's object, with code of its own
        message = ""
    return Fault(clean(f"{type(error).__name__}{_place(error)}", _LONGEST_ORIGIN), clean(message, _LONGEST_MESSAGE))


def _place(error: BaseException) -> str:
    """The innermost line of the app's own code or, if the app is installed as a library, the innermost of all."""
    lines = [(frame.f_code, number) for frame, number in traceback.walk_tb(error.__traceback__)]
    lines = [line for line in lines if not line[0].co_filename.startswith(TOOLFLEET_FOLDER)]
    lines = [line for line in lines if is_app_file(line[0].co_filename)] or lines
    if not lines:
        return ""
    code, number = lines[-1]
    return f" at {'/'.join(PurePath(code.co_filename).parts[-2:])}:{number} in {code.co_name}"
