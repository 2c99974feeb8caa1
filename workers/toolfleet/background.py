"""Tasks that nobody awaits: ending them, and the first unexpected exception among them."""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")

_CLEAN_UP_SECONDS = 5


async def end(*tasks: asyncio.Task[Any]) -> None:
    """Cancel the tasks, and wait for them. A library may swallow a cancellation, so one that lives on gets another."""
    while living := [task for task in tasks if task.cancel()]:
        await asyncio.wait(living, timeout=_CLEAN_UP_SECONDS)


class Background:
    """`on_failure` gets only the first exception of each type, since one that is retried would fill a log."""

    def __init__(self, on_failure: Callable[[BaseException], None] = lambda error: None) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        """Those that have not ended."""
        self._on_failure = on_failure
        self._failure: BaseException | None = None
        self._reported: set[type[BaseException]] = set()
        self._failed = asyncio.Event()

    def start(self, work: Coroutine[Any, Any, T], *, for_this_call: bool = False) -> asyncio.Task[T]:
        """Only a task that is `for_this_call` names the current call in its log lines."""
        task = asyncio.create_task(work, context=None if for_this_call else Context())
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        task.add_done_callback(self.check)
        return task

    def check(self, task: asyncio.Task[Any]) -> None:
        """Count a finished task's exception, if it has one, as a failure."""
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        if type(error) not in self._reported:
            self._reported.add(type(error))
            self._on_failure(error)
        self._failure = self._failure or error
        self._failed.set()

    async def watch(self) -> None:
        """Raises the first failure, and never returns."""
        await self._failed.wait()
        assert self._failure is not None
        raise self._failure

    def cancel(self) -> None:
        for task in self.tasks:
            task.cancel()
