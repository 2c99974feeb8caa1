"""What the way a handler ended means for its call. No I/O."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from toolfleet.tools.arguments.problems import issue_at
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.errors import ToolError
from toolfleet.tools.results.outcome import Outcome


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


def outcome_of(tool: Tool, ending: Ending, attempts: int, duration_ms: float, max_bytes: int) -> Outcome:
    """The outcome of an attempt of `tool`."""
    if isinstance(ending, Returned):
        return Outcome.success(ending.value, tool.trust, attempts, duration_ms, max_bytes)
    error = partial(Outcome.of_error, attempts=attempts, duration_ms=duration_ms)

    def unknown(what: str, *, transient: bool = False, unexpected: bool = False) -> Outcome:
        detail = f"it is not known whether the call took effect: {what}"
        return error(
            "unknown", "outcome_unknown", detail, retryable=tool.idempotent, transient=transient, unexpected=unexpected
        )

    match ending:
        case Judged(outcome):
            return outcome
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


def refusal_of(ending: Ending) -> Outcome | None:
    """What the end of a tool's own check means. None lets the call go on; a check never has an effect."""
    match ending:
        case Returned(None | True):
            return None
        case Returned(False):
            return Outcome.invalid_arguments([issue_at("/", "was refused by the tool's own check")])
        case Returned(str(message)):
            return Outcome.invalid_arguments([issue_at("/", message)])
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
