"""Starts each kind of a user's functions, and says what its ending means."""

import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

import structlog

from toolfleet.telemetry.logs import redacted
from toolfleet.tools.arguments.files import spools_of
from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.context import ToolContext, set_reports
from toolfleet.tools.define.signature import Handler, taking_one
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.errors import ToolError
from toolfleet.tools.reports import Reports
from toolfleet.tools.results.fault import fault_of
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import (
    Ending,
    NotStarted,
    Raised,
    Returned,
    TimedOut,
    outcome_of,
    refusal_of,
    shows_backend_failure,
)
from toolfleet.tools.run.runs import HookRun, Run, Runs

log = structlog.get_logger()
T = TypeVar("T")

_GATE_SECONDS = 5


class Runner:
    def __init__(self, max_threads: int, *, max_stuck: int = 100, grace: float = 1.0, max_stored: int = 0) -> None:
        """`max_stored` is the largest result in bytes when there is a store, and 0 when there is none."""
        self._max_stored = max_stored
        self._runs = Runs(max_threads, max_stuck, grace)

    @property
    def stuck(self) -> int:
        """How many functions still run after their timeout or cancellation."""
        return sum(map(len, self._runs.stuck.values()))

    async def warm(self, tools: Iterable[Tool]) -> None:
        """Start the subprocesses of isolated tools that lack them. Raises SetupError if one cannot start."""
        await self._runs.pools.warm(tools)

    def retire(self, tool: Tool) -> None:
        """End a replaced or removed tool's subprocesses, once they have served the calls that they were given."""
        self._runs.pools.retire(tool)

    def drain(self) -> None:
        """Tell what runs that the worker is shutting down."""
        for run in self._runs.live:
            run.drain()
        self._runs.pools.drain()

    async def close(self) -> None:
        await self._runs.close()

    def start(
        self,
        tool: Tool,
        checked: Checked,
        ctx: ToolContext,
        timeout: float,
        max_bytes: int,
        reports: Reports | None = None,
    ) -> Run[Outcome]:
        """An attempt: one start of the tool's handler."""
        run = Run(self._runs, tool.name, timeout, partial(_attempt_ended, tool, ctx, max_bytes, self._max_stored), ctx)
        if tool.origin is None:
            set_reports(ctx, reports)
            return run.start(tool.handler, checked.bound)
        files = spools_of(checked.bound) if tool.takes_files else None
        return run.start_isolated(tool, checked.value, self._max_stored or max_bytes, reports, files)

    def check(self, tool: Tool, checked: Checked, ctx: ToolContext) -> Run[Outcome | None]:
        """The tool's own check. None means that the call may go on."""
        assert tool.check is not None
        run = HookRun(self._runs, tool.name, tool.timeout, partial(_check_ended, tool, ctx), ctx)
        return run.start(tool.check, checked.bound)

    def reconcile(self, tool: Tool, checked: Checked, ctx: ToolContext, max_bytes: int) -> Run[Outcome | None]:
        """The ok outcome, if the tool's own hook finds that the effect happened. It can confirm nothing else."""
        assert tool.reconcile is not None
        judge = partial(_reconcile_ended, tool, ctx, self._max_stored or max_bytes)
        run = HookRun(self._runs, tool.name, tool.timeout, judge, ctx)
        return run.start(tool.reconcile, checked.bound)

    def gate(self, tool: Tool, ctx: ToolContext) -> Run[bool | Outcome]:
        """Whether this caller has the tool, or a failure if the gate could not be asked."""
        assert tool.available is not None
        name, seconds = f"the gate of {tool.name}", min(tool.timeout, _GATE_SECONDS)
        return HookRun(self._runs, name, seconds, partial(_gate_ended, tool), ctx).start(
            taking_one(tool.available), ctx
        )

    def call(
        self,
        name: str,
        function: Handler,
        argument: Any,
        timeout: float,
        judge: Callable[[Ending, float], T],
        ctx: ToolContext | None = None,
    ) -> Run[T]:
        """A function that belongs to no tool. `judge` must not raise."""
        return HookRun(self._runs, name, timeout, judge, ctx).start(function, argument)


def _attempt_ended(
    tool: Tool, ctx: ToolContext, max_bytes: int, max_stored: int, ending: Ending, seconds: float
) -> Outcome:
    duration_ms = int(seconds * 1e6) / 1000
    try:
        outcome = outcome_of(tool, ending, ctx.attempt, duration_ms, max_bytes, max_stored)
        if tool.breaker:
            outcome.backend_failed = shows_backend_failure(tool, ending)
    except BaseException as error:  # results and exceptions are users' objects, with code of their own
        _log(tool, ctx, error)
        # A result that cannot be read is described in the reply, which stays ok.
        stand_in = Returned(object()) if isinstance(ending, Returned) else Raised(RuntimeError())
        outcome = outcome_of(tool, stand_in, ctx.attempt, duration_ms, max_bytes)
    if isinstance(ending, Raised):
        _log(tool, ctx, ending.error)
        outcome.fault = fault_of(ending.error) if outcome.unexpected else None
    return outcome


def _check_ended(tool: Tool, ctx: ToolContext, ending: Ending, _: float) -> Outcome | None:
    try:
        refusal = refusal_of(ending)
    except BaseException as error:
        refusal = refusal_of(Raised(RuntimeError()))
        ending = Raised(error)
    if isinstance(ending, Raised):
        _log(tool, ctx, ending.error)
        if refusal is not None and refusal.unexpected:
            refusal.fault = fault_of(ending.error)
    elif refusal is not None and refusal.unexpected and isinstance(ending, Returned):
        _log(tool, ctx, TypeError(f"a check returns None, a bool or a message, not {type(ending.value).__name__}"))
    return refusal


def _reconcile_ended(tool: Tool, ctx: ToolContext, max_bytes: int, ending: Ending, _: float) -> Outcome | None:
    if isinstance(ending, Raised):
        _log(tool, ctx, ending.error)
    if not isinstance(ending, Returned) or ending.value is None or ending.value is False:
        return None
    return _attempt_ended(tool, ctx, max_bytes, 0, ending, 0)


def _gate_ended(tool: Tool, ending: Ending, _: float) -> bool | Outcome:
    if isinstance(ending, NotStarted):  # not False, which could send the call to another scope's handler
        return Outcome.failure("transport", ending.reason)
    if isinstance(ending, TimedOut) and not ending.started:
        return Outcome.failure("transport", "the worker was too busy to ask the tool's gate")
    if isinstance(ending, Returned):
        try:
            return bool(ending.value) and not inspect.isawaitable(ending.value)  # an awaitable is truthy
        except BaseException as error:
            ending = Raised(error)
    if isinstance(ending, Raised | TimedOut):
        cause = ending.error if isinstance(ending, Raised) else TimeoutError(f"no answer in {ending.seconds:.3g} s")
        fields = redacted(tool=tool.name, scope=tool.scope, exc_info=cause)
        log.error("a tool's gate failed, and counts as closed", **fields)
    return False


def _log(tool: Tool, ctx: ToolContext, error: BaseException) -> None:
    call = {"tool": tool.name, "tenant": ctx.tenant, "id": ctx.id}
    if not isinstance(error, ToolError):
        log.error("tool raised an unexpected exception", **redacted(**call, exc_info=error))
    elif error.__cause__ is not None or error.__context__ is not None:
        log.warning("tool failed", **redacted(**call, exc_info=error))
