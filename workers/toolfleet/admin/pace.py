"""Keeps an action to a number of items a second."""

import asyncio
import math
import time

from toolfleet.errors import UsageError

_LARGEST_STEP = 200


class Pace:
    def __init__(self, rate: float | None) -> None:
        if rate is not None and not 0 < rate < math.inf:
            raise UsageError("the rate must be a number above 0")
        self._rate = rate or math.inf
        self._began = self._not_before = 0.0
        self.step = math.ceil(min(_LARGEST_STEP, self._rate / 10))
        """How many to take at once."""

    async def wait(self) -> None:
        await asyncio.sleep(max(0, self._not_before - time.monotonic()))
        self._began = time.monotonic()

    def took(self, count: int) -> None:
        self._not_before = self._began + count / self._rate
