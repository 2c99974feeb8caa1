"""Timeouts that fall in the same 10 ms share one timer, since a busy worker starts many attempts in that time."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_PER_SECOND = 100


class Timeouts(Generic[T]):
    """Calls `on_timeout` with each item, up to 10 ms after its time."""

    def __init__(self, on_timeout: Callable[[T], None]) -> None:
        self._on_timeout = on_timeout
        self._due: dict[int, tuple[set[T], asyncio.TimerHandle]] = {}

    def set(self, item: T, moment: float) -> int:
        """`moment` is on the monotonic clock. Returns what `clear` needs."""
        tick = int(moment * _PER_SECOND) + 1
        if (due := self._due.get(tick)) is None:
            timer = asyncio.get_running_loop().call_later(tick / _PER_SECOND - time.monotonic(), self._fire, tick)
            due = self._due[tick] = set(), timer
        due[0].add(item)
        return tick

    def clear(self, item: T, tick: int) -> None:
        if (due := self._due.get(tick)) is not None:
            due[0].discard(item)
            if not due[0]:
                self._due.pop(tick)[1].cancel()

    def _fire(self, tick: int) -> None:
        for item in self._due.pop(tick)[0]:
            self._on_timeout(item)
