"""The warm subprocesses of one tool, and the calls that wait for them. Everything runs on the event loop."""

import asyncio
import contextvars
import sys
from collections.abc import Callable
from dataclasses import dataclass

import structlog

from toolfleet.tools.define.tool import Tool
from toolfleet.tools.errors import AuthRequired, ToolError
from toolfleet.tools.pause import Pause
from toolfleet.tools.reports import Report, Reports
from toolfleet.tools.results.fault import SubprocessError
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.ending import Crashed, Ending, Judged, NotStarted, Raised, Returned
from toolfleet.tools.run.isolation.messages import Draining, Failed, Ready, Setup, Start, Started, Unable
from toolfleet.tools.run.isolation.process import Process

log = structlog.get_logger()

NO_PROCESS = "the tool's process could not start"
REPLACED = "the tool was replaced; try again"
_START_SECONDS = 60
_SHUTDOWN_SECONDS = 2  # for a dismissed process's shutdown hooks


@dataclass(slots=True, eq=False)
class SubprocessCall:
    call: Start
    done: Callable[[Ending], None]
    reports: Reports | None = None
    process: Process | None = None
    started: bool = False
    resent: bool = False


class Pool:
    def __init__(self, tool: Tool) -> None:
        """Raises DefinitionError if a subprocess could not find the tool."""
        assert tool.origin is not None
        self._tool = tool
        self._directions = tool.origin.directions()
        self._tasks: set[asyncio.Task[None]] = set()
        self._starting: set[asyncio.Future[str | None]] = set()
        self._serving: dict[Process, SubprocessCall | None] = {}  # None while idle
        self._processes: set[Process] = set()
        self._waiting: dict[SubprocessCall, None] = {}  # oldest first
        self._retired = False

    @property
    def finished(self) -> bool:
        return self._retired and not self._tasks

    async def warm(self) -> str | None:
        """Start every process, and wait for them. Returns why not, if one could not start."""
        self._fill()
        reasons = await asyncio.gather(*map(asyncio.shield, self._starting))
        return next(filter(None, reasons), None)

    def submit(self, job: SubprocessCall) -> None:
        self._waiting[job] = None
        self._fill()
        self._dispatch()

    def abandon(self, job: SubprocessCall) -> bool:
        """Withdraw a call, or kill its process. True means that it may have started, and `done` will follow."""
        if job.process is None:
            self._waiting.pop(job, None)
            return False
        job.process.kill()
        return True

    def drain(self) -> None:
        for process, job in self._serving.items():
            if job and not process.killed:
                process.send(Draining())

    def retire(self) -> None:
        """Start no more processes, since they would import newer code, and dismiss each once no call needs it."""
        self._retired = True
        self._dispatch()

    async def close(self) -> None:
        self.retire()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_SHUTDOWN_SECONDS)
        for process in self._processes:
            process.kill()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=1)

    def _fill(self) -> None:
        loop = asyncio.get_running_loop()
        while not self._retired and len(self._tasks) < self._tool.processes:
            ready: asyncio.Future[str | None] = loop.create_future()
            self._starting.add(ready)
            # A context of its own, or its log lines would name the call that happened to start it.
            self._tasks.add(loop.create_task(self._run_process(ready), context=contextvars.Context()))

    def _dispatch(self) -> None:
        for process in [process for process, job in self._serving.items() if not job and not process.killed]:
            if self._waiting:
                job = self._serving[process] = next(iter(self._waiting))
                del self._waiting[job]
                job.process = process
                process.send(job.call)
            elif self._retired:
                del self._serving[process]
                process.dismiss()
                asyncio.get_running_loop().call_later(_SHUTDOWN_SECONDS, process.kill)
        while self._waiting and not self._tasks:
            job = next(iter(self._waiting))
            del self._waiting[job]
            job.done(NotStarted(REPLACED if self._retired else NO_PROCESS))

    async def _run_process(self, ready: "asyncio.Future[str | None]") -> None:
        """One process, from its start to the death of its last descendant."""
        replace = False
        try:
            process = Process()
        except OSError as error:
            self._report(ready, str(error))
        else:
            self._processes.add(process)
            try:
                if (reason := await self._start(process)) is None:
                    self._report(ready, None)
                    # A process that dies unused is replaced only when a call comes, so it cannot crash in a loop.
                    replace = await self._serve(process) or bool(self._waiting)
                else:
                    how = await process.gone()
                    self._report(ready, reason or f"it {how}")
            finally:
                process.kill()
                self._processes.discard(process)
        finally:
            self._tasks.discard(asyncio.current_task())
        if replace:
            self._fill()
        self._dispatch()

    async def _start(self, process: Process) -> str | None:
        """None once it is ready, or else the reason, which is empty if it died without giving one."""
        await process.connect()
        tool = self._tool
        process.send(Setup(self._directions, sys.path, tool.trust, tool.memory_mb, tool.secrets, tool.effectful))
        try:
            async with asyncio.timeout(_START_SECONDS):
                message = await process.receive()
        except TimeoutError:
            return f"its imports and startup hooks took over {_START_SECONDS} s"
        return None if isinstance(message, Ready) else message.reason if isinstance(message, Unable) else ""

    def _report(self, ready: "asyncio.Future[str | None]", reason: str | None) -> None:
        if reason is not None:
            if self._tool.memory_mb is not None:
                reason += f" (memory_mb is {self._tool.memory_mb}, and includes Python and the imports)"
            if not self._retired:
                log.error("a tool's subprocess could not start", tool=self._tool.name, reason=reason)
        self._starting.discard(ready)
        ready.set_result(reason)

    async def _serve(self, process: Process) -> bool:
        """Hand the process calls until it dies. Returns whether it was ever given one."""
        used = False
        self._serving[process] = None
        self._dispatch()
        while (message := await process.receive()) is not None:
            job, used = self._serving[process], True
            assert job is not None
            if isinstance(message, Started):
                job.started = True
                continue
            if isinstance(message, Report):
                assert job.reports is not None
                job.reports.add(message)
                continue
            assert isinstance(message, Outcome | Pause | Failed)
            if isinstance(message, Failed) and message.spent:
                process.kill()
            self._serving[process] = None
            job.done(_ending_of(message))
            self._dispatch()
        dismissed, wanted = process not in self._serving, process.killed
        job = self._serving.pop(process, None)
        how = await process.gone()  # before the answer, so that no descendant goes on working behind it
        if not dismissed and not wanted:
            call = {"tenant": job.call.ctx.tenant, "id": job.call.ctx.id} if job else {}
            log.error("a tool's subprocess died", tool=self._tool.name, **call, how=how)
        if job is None:
            return used
        if job.started or job.resent or job.call.ctx.cancelled:
            job.done(Crashed(job.started, how))
        else:  # it died while idle, and we had not noticed yet
            job.process, job.resent = None, True
            self._waiting = {job: None, **self._waiting}
        return True


def _ending_of(message: Outcome | Pause | Failed) -> Ending:
    if isinstance(message, Pause):
        return Returned(message)
    if isinstance(message, Outcome):
        return Judged(message)
    if message.auth_url and message.tool_error:
        return Raised(AuthRequired(message.auth_url, message.tool_error[0]))
    remote = SubprocessError(f"\n{message.traceback}")
    if message.tool_error is None:
        remote.fault = message.fault
        if message.network_failure:
            remote.__context__, remote.__suppress_context__ = ConnectionError(), True
        return Raised(remote)
    text, kind, applied, path = message.tool_error
    error = ToolError(text, kind, applied=applied, path=path, shared=message.shared)
    error.retry_after = message.retry_after  # type: ignore[assignment]
    if message.traceback is not None:
        error.__cause__ = remote
    return Raised(error)
