"""The one way in which a user's function runs: handler, check, gate, reconcile hook or policy function.

Whatever it does, there is a result on time. Every method here runs on the event loop.
"""

import asyncio
import inspect
import time
from collections.abc import Callable
from functools import cached_property, partial
from itertools import islice
from operator import methodcaller
from types import CoroutineType
from typing import Any, Generic, TypeVar

from toolfleet.tools import context
from toolfleet.tools.context import ToolContext
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.reports import Reports
from toolfleet.tools.results.encoding import Files
from toolfleet.tools.run.ending import Cancelled, Crashed, Ending, NotStarted, Raised, Returned, TimedOut
from toolfleet.tools.run.isolation.messages import Start
from toolfleet.tools.run.isolation.pool import SubprocessCall
from toolfleet.tools.run.isolation.pools import Pools
from toolfleet.tools.run.threads import Job, Threads
from toolfleet.tools.run.timeouts import Timeouts

T = TypeVar("T")
_STALL_SECONDS = 0.25


class Runs:
    """What all runs share.

    A run is stuck if it goes on after its timeout or cancellation. A function gets no new runs while `max_stuck` of
    its runs have been stuck for `grace` seconds. The grace lets a burst of timed-out runs clean up first.
    """

    def __init__(self, max_threads: int, max_stuck: int, grace: float) -> None:
        self.threads = Threads(max_threads)
        self.pools = Pools()
        self.timeouts: Timeouts[Run[Any]] = Timeouts(methodcaller("time_out"))
        self.live: set[Run[Any]] = set()  # also keeps their tasks from being collected
        self.stuck: dict[str, dict[Run[Any], float]] = {}  # by function, oldest first
        self.closed = False
        self._max_stuck = max_stuck
        self._grace = grace

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()  # a system call each time, on Python 3.11

    def why_not(self, name: str) -> str | None:
        if self.closed:
            return "the worker is shutting down"
        if len(stuck := self.stuck.get(name, {})) >= self._max_stuck:
            since = next(islice(stuck.values(), self._max_stuck - 1, None))
            if time.monotonic() - since >= self._grace:
                return f"too many earlier calls of {name} are stuck; try again later"
        return None

    async def close(self) -> None:
        """Cancel what still runs and give async functions the grace to clean up. Threads are not waited for."""
        self.closed = True
        self.threads.close()  # first, so that cancelling one job does not start the next
        for run in list(self.live):
            run.cancel()
        if tasks := [run.task for run in self.live if run.task is not None]:
            await asyncio.wait(tasks, timeout=self._grace)
        await self.pools.close()


class Run(Generic[T]):
    """One start of a user's function. `judge` turns its ending, and the seconds that it took, into the result.

    `result` is resolved on time. If that was by timeout or cancellation while the function still ran, `late` is set
    first, and is resolved with how the function really ended.
    """

    __slots__ = (
        "_abandon", "_ctx", "_interruption", "_judge", "_name", "_on_time", "_runs", "_started", "_tick",
        "_timeout", "began", "late", "result", "task",
    )  # fmt: skip

    def __init__(
        self, runs: Runs, name: str, timeout: float, judge: Callable[[Ending, float], T], ctx: ToolContext | None
    ) -> None:
        self.result: asyncio.Future[T] = runs.loop.create_future()
        self.late: asyncio.Future[T] | None = None
        self.task: asyncio.Task[None] | None = None
        self.began = time.monotonic()
        self._runs = runs
        self._name = name
        self._timeout = timeout
        self._judge = judge
        self._ctx = ctx
        self._started = False
        self._interruption: Ending | None = None
        self._tick: int | None = None  # set for as long as `result` is open
        self._abandon: Callable[[], bool] | None = None  # gives up on its thread or subprocess

    def start(self, function: Handler, argument: Any) -> "Run[T]":
        """In a task of its own if it is async, and otherwise in a thread."""
        if self._start_clock():
            if function.is_async:
                self.task = self._runs.loop.create_task(self._await(function.call, argument))
            else:
                job = Job(partial(function.call, self._ctx, argument), self._thread_ended)  # type: ignore[arg-type]
                self._abandon = partial(self._runs.threads.abandon, job)
                self._runs.threads.submit(job)
        return self

    def start_isolated(
        self, tool: Tool, arguments: dict[str, Any], max_bytes: int, reports: Reports | None, files: Files | None
    ) -> "Run[T]":
        """In one of the tool's subprocesses."""
        if self._start_clock():
            assert self._ctx is not None
            start = Start(self._ctx, arguments, self.began, max_bytes, reports is not None, files)
            call = SubprocessCall(start, self._ended, reports)
            self._abandon = partial(self._runs.pools.abandon, tool, call)
            self._runs.pools.submit(tool, call)
        return self

    def cancel(self) -> None:
        """Resolve `result` as a cancellation, unless it is resolved already."""
        if self._tick is not None:
            self._interrupt(self._tick, Cancelled)

    def drain(self) -> None:
        if self._ctx is not None:
            context.drain(self._ctx)

    def time_out(self) -> None:
        if self._tick is not None:
            self._interrupt(self._tick, partial(TimedOut, self._timeout))

    def _start_clock(self) -> bool:
        runs = self._runs
        if (runs.stuck or runs.closed) and (reason := runs.why_not(self._name)):
            self._resolve(self.result, NotStarted(reason))
        elif self._timeout <= 0:
            self._resolve(self.result, TimedOut(0, started=False))
        else:
            runs.live.add(self)
            self._tick = runs.timeouts.set(self, ends := self.began + self._timeout)
            if self._ctx is not None:
                context.set_end(self._ctx, ends)
        return self._tick is not None

    async def _await(self, call: Callable[[Any, Any], Any], argument: Any) -> None:
        if self._interruption is not None and not self._started:
            return
        self._started = True
        ending: Ending
        try:
            value = await call(self._ctx, argument)
            while type(value) is CoroutineType:  # a forgotten `await`: its work has not been done yet
                value = await value
            ending = Returned(value)
        except GeneratorExit:
            raise  # the loop is gone
        except BaseException as error:  # SystemExit would otherwise stop the whole loop
            ending = Raised(error)
        self._ended(ending)

    def _thread_ended(self, ending: Ending) -> None:
        self._abandon = None
        if not (isinstance(ending, Returned) and inspect.isawaitable(ending.value)):
            self._ended(ending)
        elif self._interruption is None:
            # A plain decorator around an async function: the work is still to do.
            self._started = True
            self.task = self._runs.loop.create_task(self._await(lambda _, awaitable: awaitable, ending.value))
        else:
            if inspect.iscoroutine(ending.value):
                ending.value.close()
            self._ended(self._interruption)

    def _interrupt(self, tick: int, how: Callable[[bool], Ending]) -> None:
        runs, self._tick = self._runs, None
        runs.timeouts.clear(self, tick)
        started = self._abandon() if self._abandon else self._started
        self._interruption = how(started)
        if self._ctx is not None:
            context.cancel(self._ctx)
        if started:
            self.late = runs.loop.create_future()
            runs.stuck.setdefault(self._name, {})[self] = time.monotonic()
            if self.task is not None:
                # Deferred, because a task cancelled before its first step never reports its end.
                runs.loop.call_soon(self.task.cancel)
        else:
            runs.live.discard(self)
        self._on_time = self._resolve(self.result, self._interruption)

    def _ended(self, ending: Ending) -> None:
        runs, self._abandon = self._runs, None
        runs.live.discard(self)
        if self._tick is not None:
            runs.timeouts.clear(self, self._tick)
            self._tick = None
            self._resolve(self.result, ending)
        elif self.late is not None and self._interruption is not None:
            del runs.stuck[self._name][self]
            if not runs.stuck[self._name]:
                del runs.stuck[self._name]
            obeyed = isinstance(ending, Raised) and isinstance(ending.error, asyncio.CancelledError)
            killed = isinstance(ending, Crashed) and ending.started
            if not (obeyed or killed or ending is self._interruption):
                self._resolve(self.late, ending)
            elif not self.late.done():
                self.late.set_result(self._on_time)

    def _resolve(self, future: "asyncio.Future[T]", ending: Ending) -> T:
        judged = self._judge(ending, time.monotonic() - self.began)
        if not future.done():  # whoever awaited it may have been cancelled
            future.set_result(judged)
        return judged


class HookRun(Run[T]):
    """Gives a hook its time once more if the whole worker was stalled, since a timeout would refuse the call."""

    _extended = False

    def time_out(self) -> None:
        now = time.monotonic()
        if self._tick is None or now - self.began - self._timeout < _STALL_SECONDS or self._extended:
            return super().time_out()
        self._extended = True
        self._tick = self._runs.timeouts.set(self, now + self._timeout)
        return None
