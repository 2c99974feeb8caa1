"""What a handler returns to end one step of a call that goes on."""

from dataclasses import dataclass, field
from typing import Any, Self

from toolfleet.tools.errors import ToolError
from toolfleet_contracts import jsontext

LONGEST_SECONDS = 30 * 86_400


class InvalidWait(ToolError, ValueError):
    """The step may have done its work, so unless the handler catches this, an effectful call is `outcome_unknown`."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "backend")


@dataclass(frozen=True, slots=True)
class Pause:
    seconds: float
    state: bytes | None = field(default=None, repr=False)
    """As JSON. None if the call waits for a completion."""
    token: str = field(default="", repr=False)

    @classmethod
    def until_next_step(cls, state: Any, after: float) -> Self:
        try:
            return cls(_seconds("after", after), jsontext.dumps_plain(state))
        except jsontext.JsonError as error:
            raise InvalidWait(f"the state for the next step {error}") from None

    @classmethod
    def until_completion(cls, token: str, timeout: float) -> Self:
        return cls(_seconds("timeout", timeout), None, token)


def _seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= LONGEST_SECONDS:
        raise InvalidWait(f"{name} must be a number of seconds from 0 to {LONGEST_SECONDS}, which is 30 days")
    return float(value)
