"""Tasks that nobody awaits, and the first unexpected exception among them."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import structlog

log = structlog.get_logger()

T = TypeVar("T")


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._failure: BaseException | None = None
        self._logged: set[type[BaseException]] = set()
        self._failed = asyncio.Event()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(self.check)
        return task

    def check(self, task: asyncio.Task[Any]) -> None:
        """Take note of how a finished task ended."""
        if not task.cancelled() and (error := task.exception()):
            self.fail(error)

    def fail(self, error: BaseException) -> None:
        # Logged here too, since only a worker watches. A repeat is not, as a retry would fill the log.
        if type(error) not in self._logged:
            self._logged.add(type(error))
            log.error("unexpected failure in a Kafka client", exc_info=error)
        self._failure = self._failure or error
        self._failed.set()

    async def watch(self) -> None:
        """Raises the first failure, and never returns."""
        await self._failed.wait()
        assert self._failure is not None
        raise self._failure

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()
