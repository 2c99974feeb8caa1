"""Running handlers so that the answer comes on time, whatever they do."""

import asyncio
import inspect
import time
from collections.abc import Callable
from functools import cached_property, partial
from itertools import islice
from types import CoroutineType
from typing import Any, Generic, TypeVar

import structlog

from toolfleet.tools.arguments.validation import Checked
from toolfleet.tools.context import ToolContext
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.errors import ToolError
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Cancelled, Crashed, Ending, Raised, Returned, TimedOut, outcome_of, verdict_of
from toolfleet.tools.run.isolation.messages import Call
from toolfleet.tools.run.isolation.pool import SubprocessCall
from toolfleet.tools.run.isolation.pools import Pools
from toolfleet.tools.run.threads import Job, Threads
from toolfleet.tools.run.timeouts import Timeouts
from toolfleet.tools.toolbox import Toolbox

log = structlog.get_logger()
T = TypeVar("T")


class Runner:
    """Starts attempts on the running loop.

    A tool takes no new attempts while `max_stuck` of its handlers still run `grace` seconds after they were told to
    stop. The grace keeps a burst of timeouts that are cleaning up properly from closing the tool.
    """

    def __init__(self, max_threads: int, *, max_stuck: int = 100, grace: float = 1.0) -> None:
        self._threads = Threads(max_threads)
        self._pools = Pools()
        self._max_stuck = max_stuck
        self._grace = grace
        self._live: set[_Run[Any]] = set()  # also keeps their tasks from being collected
        self._stuck: dict[str, dict[_Run[Any], float]] = {}  # by tool, oldest first
        self._alarms: Timeouts[_Run[Any]] = Timeouts(_Run._time_out)
        self._closed = False

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # a system call each time, on Python 3.11

    @property
    def stuck(self) -> int:
        """How many handlers still run after their timeout or cancellation."""
        return sum(map(len, self._stuck.values()))

    async def warm(self, tools: Toolbox | list[Tool]) -> None:
        """Start the subprocesses of isolated tools that lack them. Raises SetupError if one cannot start."""
        await self._pools.warm(tools.registry.tools() if isinstance(tools, Toolbox) else tools)

    def retire(self, tool: Tool) -> None:
        """End a replaced or removed tool's subprocesses, once they have served the calls that they were given."""
        self._pools.retire(tool)

    async def check(self, tool: Tool, checked: Checked, ctx: ToolContext) -> Outcome | None:
        """Run the tool's own check. None means that the call may go on."""
        if tool.check is None:
            return None
        run = _Check(self, tool, ctx, tool.timeout)
        run._launch(tool.check, checked.bound)
        try:
            return await run.outcome
        finally:
            run.cancel()

    def start(self, tool: Tool, checked: Checked, ctx: ToolContext, timeout: float, max_bytes: int) -> "Attempt":
        attempt = Attempt(self, tool, ctx, timeout)
        attempt._max_bytes = max_bytes
        if tool.origin is None:
            attempt._launch(tool.handler, checked.bound)
        elif attempt._begin():
            attempt._errand = SubprocessCall(Call(ctx, checked.value, attempt._began, max_bytes), attempt._ended)
            self._pools.submit(tool, attempt._errand)
        return attempt

    async def reconcile(self, tool: Tool, checked: Checked, ctx: ToolContext, max_bytes: int) -> Outcome | None:
        """The ok outcome, if the tool's own hook finds that the effect happened. It can confirm nothing else."""
        if tool.reconcile is None:
            return None
        run = _Reconcile(self, tool, ctx, tool.timeout)
        run._max_bytes = max_bytes
        run._launch(tool.reconcile, checked.bound)
        try:
            return await run.outcome
        finally:
            run.cancel()

    async def close(self) -> None:
        """Cancel what still runs and give async handlers the grace to clean up. Threads are not waited for."""
        self._closed = True
        self._threads.close()  # first, so that cancelling one job does not start the next
        for run in list(self._live):
            run.cancel()
        if tasks := [run._task for run in self._live if run._task is not None]:
            await asyncio.wait(tasks, timeout=self._grace)
        await self._pools.close()

    def _why_not(self, tool: Tool) -> str | None:
        if self._closed:
            return "the worker is shutting down"
        stuck = self._stuck.get(tool.name)
        if stuck is not None and len(stuck) >= self._max_stuck:
            since = next(islice(stuck.values(), self._max_stuck - 1, None))
            if time.monotonic() - since >= self._grace:
                return "too many earlier calls of this tool are stuck; try again later"
        return None


class _Run(Generic[T]):
    """One start of a user's function. Every method runs on the event loop."""

    __slots__ = (
        "_alarm",
        "_began",
        "_ctx",
        "_errand",
        "_interruption",
        "_job",
        "_runner",
        "_started",
        "_task",
        "_timeout",
        "_tool",
        "late",
        "outcome",
    )

    def __init__(self, runner: Runner, tool: Tool, ctx: ToolContext, timeout: float) -> None:
        self.outcome: asyncio.Future[T] = runner._loop.create_future()
        self.late: asyncio.Future[T] | None = None
        self._runner = runner
        self._tool = tool
        self._ctx = ctx
        self._timeout = timeout
        self._began = time.monotonic()
        self._started = False
        self._interruption: Ending | None = None
        self._alarm: int | None = None  # set for as long as `outcome` is open
        self._task: asyncio.Task[None] | None = None
        self._job: Job | None = None
        self._errand: SubprocessCall | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self._began

    def cancel(self) -> None:
        """Resolve `outcome` as a cancellation, unless it is resolved already."""
        self._interrupt(Cancelled)

    def _judge(self, ending: Ending) -> T:
        raise NotImplementedError

    def _begin(self) -> bool:
        """Start the clock, or resolve `outcome` and return False."""
        if (reason := self._runner._why_not(self._tool)) is not None:
            self._resolve(self.outcome, Raised(ToolError(reason, "transport", applied=False)))
            return False
        if self._timeout <= 0:
            self._resolve(self.outcome, TimedOut(0, started=False))
            return False
        self._ctx._ends = self._began + self._timeout
        self._runner._live.add(self)
        self._alarm = self._runner._alarms.set(self, self._ctx._ends)
        return True

    def _launch(self, handler: Handler, bound: Any) -> None:
        if not self._begin():
            return
        if handler.is_async:
            self._task = self._runner._loop.create_task(self._await(handler.call, bound))
        else:
            self._job = Job(partial(handler.call, self._ctx, bound), self._thread_ended)
            self._runner._threads.submit(self._job)

    async def _await(self, call: Callable[[ToolContext, Any], Any], bound: Any) -> None:
        if self._interruption is not None and not self._started:
            return
        self._started = True
        ending: Ending
        try:
            value = await call(self._ctx, bound)
            while type(value) is CoroutineType:  # a forgotten `await`: its work has not been done yet
                value = await value
            ending = Returned(value)
        except GeneratorExit:
            raise  # the loop is gone
        except BaseException as error:  # SystemExit would otherwise stop the whole loop
            ending = Raised(error)
        self._ended(ending)

    def _thread_ended(self, ending: Ending) -> None:
        self._job = None
        if not (isinstance(ending, Returned) and inspect.isawaitable(awaitable := ending.value)):
            self._ended(ending)
        elif self._interruption is None:
            # A plain decorator around an async function: the work is still to do.
            self._started = True
            self._task = self._runner._loop.create_task(self._await(lambda *_: awaitable, None))
        else:
            if inspect.iscoroutine(awaitable):
                awaitable.close()
            self._ended(self._interruption)

    def _time_out(self) -> None:
        self._interrupt(partial(TimedOut, self._timeout))

    def _interrupt(self, how: Callable[[bool], Ending]) -> None:
        if self._alarm is None:
            return
        self._runner._alarms.clear(self, self._alarm)
        self._alarm = None
        if self._errand is not None:
            started = self._runner._pools.abandon(self._tool, self._errand)
        else:
            started = self._started if self._job is None else self._runner._threads.abandon(self._job)
        self._interruption = how(started)
        self._ctx._cancel()
        if started:
            self.late = self._runner._loop.create_future()
            self._runner._stuck.setdefault(self._tool.name, {})[self] = time.monotonic()
            if self._task is not None:
                # Deferred, because a task cancelled before its first step never reports its end.
                self._runner._loop.call_soon(self._task.cancel)
        else:
            self._runner._live.discard(self)
        self._resolve(self.outcome, self._interruption)

    def _ended(self, ending: Ending) -> None:
        self._runner._live.discard(self)
        if self._alarm is not None:
            self._runner._alarms.clear(self, self._alarm)
            self._alarm = None
            self._resolve(self.outcome, ending)
        elif self.late is not None and self._interruption is not None:
            stuck = self._runner._stuck[self._tool.name]
            del stuck[self]
            if not stuck:
                del self._runner._stuck[self._tool.name]
            obeyed = isinstance(ending, Raised) and isinstance(ending.error, asyncio.CancelledError)
            killed = isinstance(ending, Crashed) and ending.started
            self._resolve(self.late, self._interruption if obeyed or killed else ending)

    def _resolve(self, future: "asyncio.Future[T]", ending: Ending) -> None:
        try:
            judged = self._judge(ending)
        except BaseException as error:  # results and exceptions are users' objects, with code of their own
            self._log(error)
            judged = self._judge(_stand_in(ending))
        if not future.done():  # whoever awaited it may have been cancelled
            future.set_result(judged)
        if isinstance(ending, Raised):
            self._log(ending.error)

    def _log(self, error: BaseException) -> None:
        call = {"tool": self._tool.name, "tenant": self._ctx.tenant, "id": self._ctx.id}
        if not isinstance(error, ToolError):
            log.error("tool raised an unexpected exception", **call, exc_info=error)
        elif error.__cause__ is not None or error.__context__ is not None:
            log.warning("tool failed", **call, exc_info=error)


def _stand_in(ending: Ending) -> Ending:
    if isinstance(ending, Returned):
        return Returned(object())  # described in the reply, which stays ok
    return Raised(RuntimeError())


class Attempt(_Run[Outcome]):
    """One start of a tool's handler.

    `outcome` is resolved on time. If that was by timeout or cancellation while the handler still ran, `late` is set
    first, and is resolved with how the handler really ended.
    """

    __slots__ = ("_max_bytes",)
    _max_bytes: int

    def _judge(self, ending: Ending) -> Outcome:
        duration_ms = int((time.monotonic() - self._began) * 1e6) / 1000
        return outcome_of(self._tool, ending, self._ctx.attempt, duration_ms, self._max_bytes)


class _Reconcile(_Run[Outcome | None]):
    __slots__ = ("_max_bytes",)
    _max_bytes: int

    def _judge(self, ending: Ending) -> Outcome | None:
        if not isinstance(ending, Returned) or ending.value is None or ending.value is False:
            return None
        return outcome_of(self._tool, ending, self._ctx.attempt, 0, self._max_bytes)


class _Check(_Run[Outcome | None]):
    __slots__ = ()

    def _judge(self, ending: Ending) -> Outcome | None:
        verdict = verdict_of(ending)
        if verdict is not None and verdict.unexpected and isinstance(ending, Returned):
            self._log(TypeError(f"a check returns None, a bool or a message, not {type(ending.value).__name__}"))
        return verdict
