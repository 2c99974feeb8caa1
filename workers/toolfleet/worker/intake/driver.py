"""Runs the coroutines of calls, for less than a task each costs.

A hundred calls wait for the same batch of Kafka's or Redis'. As tasks they would need a hundred callbacks; here they
share one. The price is that they have no current task, so `asyncio.timeout` cannot be used in them. A user's async
function always has a task of its own.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextvars import Context, copy_context
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Driver(Generic[T]):
    """`ended` is told each coroutine's name, and what it raised, if anything."""

    def __init__(self, ended: Callable[[T, BaseException | None], None]) -> None:
        self._ended = ended
        self._waiting: dict[asyncio.Future[Any], list[tuple[Coroutine[Any, Any, object], Context, T]]] = {}
        self._soon: asyncio.Future[None] | None = None
        self._context = Context()
        self._cancelled = False

    def start(self, name: T, coroutine: Coroutine[Any, Any, object]) -> None:
        """From the next tick on, with context variables of its own."""
        self._waiting[self._soon or self._next_tick()].append((coroutine, copy_context(), name))

    def cancel(self) -> None:
        """Cancel whatever the coroutines wait for, now and from now on."""
        self._cancelled = True
        for future in self._waiting:
            future.cancel()

    def _next_tick(self) -> asyncio.Future[None]:
        if self._soon is None:
            self._soon = asyncio.get_running_loop().create_future()
            self._soon.set_result(None)
            self._watch(self._soon)
        return self._soon

    def _watch(self, future: asyncio.Future[Any]) -> None:
        self._waiting[future] = []
        future.add_done_callback(self._step, context=self._context)
        if self._cancelled:
            future.cancel()

    def _step(self, done: asyncio.Future[Any]) -> None:
        if done is self._soon:
            self._soon = None
        waiting = self._waiting
        for driven in waiting.pop(done):
            coroutine, context, name = driven
            try:
                future = context.run(coroutine.send, None) or self._next_tick()  # asyncio.sleep(0) yields nothing
            except StopIteration:
                self._ended(name, None)
            except BaseException as error:
                self._ended(name, error)
            else:
                future._asyncio_future_blocking = False  # noqa: SLF001 - asyncio asks this of whoever drives a wait
                if future not in waiting:
                    self._watch(future)
                waiting[future].append(driven)
