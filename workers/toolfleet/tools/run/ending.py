"""The ways in which a user's function can end, and the outcome that each gives its call. No I/O."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from toolfleet.tools.arguments.problems import issue_at
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.define.wrappers import NEVER_RAN, unstarted_code
from toolfleet.tools.errors import AuthRequired, ToolError
from toolfleet.tools.pause import InvalidWait, Pause
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.backends import is_network_failure, wait_of


@dataclass(slots=True)
class Returned:
    value: Any


@dataclass(slots=True)
class Raised:
    error: BaseException


@dataclass(slots=True)
class TimedOut:
    seconds: float
    started: bool


@dataclass(slots=True)
class Cancelled:
    started: bool


@dataclass(slots=True)
class NotStarted:
    """The worker could not start it, which says nothing about the call."""

    reason: str


@dataclass(slots=True)
class Crashed:
    """The tool's subprocess died."""

    started: bool
    how: str


@dataclass(slots=True)
class Judged:
    """The handler returned in a subprocess, where its value was encoded."""

    outcome: Outcome


Ending = Returned | Raised | TimedOut | Cancelled | NotStarted | Crashed | Judged


def outcome_of(
    tool: Tool, ending: Ending, attempts: int, duration_ms: float, max_bytes: int, max_stored: int = 0
) -> Outcome:
    """The outcome of an attempt of `tool`. A result may have `max_stored` bytes, if that is set."""
    if isinstance(ending, Returned) and type(pause := ending.value) is Pause:
        if (size := len(pause.state or b"")) <= max_bytes:
            return Outcome.waiting(pause, duration_ms)
        ending = Raised(InvalidWait(f"the state for the next step is too large: {size} bytes, of {max_bytes} at most"))
    if isinstance(ending, Returned):
        if type(ending.value) is Judged:  # from a built-in tool
            return ending.value.outcome
        if not (tool.effectful and (unfinished := work_left_undone(ending.value))):
            return Outcome.success(ending.value, tool.trust, attempts, duration_ms, max_stored or max_bytes)
        ending = Raised(unfinished)
    error = partial(Outcome.of_error, attempts=attempts, duration_ms=duration_ms)

    def unknown(what: str, *, transient: bool = False, unexpected: bool = False) -> Outcome:
        detail = f"it is not known whether the call took effect: {what}"
        return error(
            "unknown", "outcome_unknown", detail, retryable=tool.idempotent, transient=transient, unexpected=unexpected
        )

    match ending:
        case Judged(outcome):
            return outcome
        case Raised(AuthRequired() as need):
            return Outcome.auth_required(need.url, need.message, attempts, duration_ms)
        case NotStarted(reason):
            return error("failure", "failed", reason, kind="transport", retryable=True, transient=True)
        case Crashed(started=False):
            return Outcome.failure("transport", "the tool's process died before the call started")
        case Cancelled(started=False):
            return Outcome.cancelled_before_start()
        case Cancelled():
            what = "the call was cancelled while it ran"
            return unknown(what) if tool.effectful else error("failure", "cancelled", what)
        case TimedOut(seconds, started):
            what = f"the tool did not {'finish' if started else 'start'} within {seconds:.3g} s"
            if not tool.effectful:
                return error("failure", "timeout", what, retryable=True, transient=True)
            return unknown(what, transient=True) if started else Outcome.failure("transport", what)
        case Raised(ToolError() as failure) if failure.retry_after is not None and not failure.applied:
            return _asked_to_wait(failure, error)
        case Raised(ToolError() as failure):
            kind, what = failure.kind, failure.message
            transport = kind == "transport"
            harmless = kind in ("invalid_arguments", "other") if failure.applied is None else not failure.applied
            if tool.effectful and not harmless:
                return unknown(what, transient=transport)
            if kind == "invalid_arguments":
                issue = issue_at(failure.path, what)
                return error("failure", "invalid_arguments", str(issue), issues=[issue])
            if kind == "cancelled":
                return error("failure", "cancelled", what)
            return error("failure", "failed", what, kind=kind, retryable=transport, transient=transport)
        case _:
            what = f"the tool's process {ending.how}" if isinstance(ending, Crashed) else "the tool failed unexpectedly"
            if tool.effectful:
                return unknown(what, unexpected=True)
            return error("failure", "failed", what, kind="other", unexpected=True)


def work_left_undone(returned: Any) -> ToolError | None:
    """An error if an effectful handler returned a generator that has not started: its effect may be in there."""
    return ToolError(f"what the tool returned {NEVER_RAN}", "backend") if unstarted_code(returned) else None


def _asked_to_wait(failure: ToolError, error: Callable[..., Outcome]) -> Outcome:
    failed = partial(error, "failure", "failed", kind="backend", retryable=True)
    if not isinstance(seconds := wait_of(failure.retry_after), float):
        return failed(f"the tool's {seconds}, so it is ignored: {failure.message}")
    outcome = failed(failure.message, retry_after_ms=math.ceil(seconds * 1000))
    outcome.retry_after, outcome.shared = seconds, bool(failure.shared)
    return outcome


def shows_backend_failure(tool: Tool, ending: Ending) -> bool:
    """Whether the ending counts towards the circuit breaker.

    Nothing counts that a caller could cause with its arguments, its deadline or a cancellation.
    """
    match ending:
        case TimedOut(seconds, started):
            return started and seconds >= tool.timeout
        case Raised(ToolError() as failure):
            return failure.kind in ("backend", "transport") and failure.retry_after is None
        case Raised(error):
            return is_network_failure(error)
        case _:
            return isinstance(ending, NotStarted)  # as when too many of its calls are stuck


def refusal_of(ending: Ending) -> Outcome | None:
    """What the end of a tool's own check means. None lets the call go on; a check never has an effect."""
    match ending:
        case Returned(None | True):
            return None
        case Raised(AuthRequired() as need):
            return Outcome.auth_required(need.url, need.message)
        case Returned(False):
            return Outcome.invalid_arguments([issue_at("/", "was refused by the tool's own check")])
        case Returned(str(message)):
            return Outcome.invalid_arguments([issue_at("/", message)])
        case Raised(ToolError() as failure) if failure.retry_after is not None:
            return _asked_to_wait(failure, Outcome.of_error)
        case Raised(ToolError(kind="invalid_arguments" | "other") as failure):
            return Outcome.invalid_arguments([issue_at(failure.path, failure.message)])
        case Raised(ToolError(kind="backend" | "transport") as failure):
            return Outcome.failure(failure.kind, failure.message)
        case Cancelled() | Raised(ToolError()):
            return Outcome.cancelled_before_start()
        case NotStarted(reason):
            return Outcome.failure("transport", reason)
        case TimedOut(seconds):
            return Outcome.failure("transport", f"the tool's check did not finish within {seconds:.3g} s")
        case _:
            return Outcome.of_error(
                "failure", "failed", "the tool's check failed unexpectedly", kind="other", unexpected=True
            )
