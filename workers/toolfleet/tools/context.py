"""What a handler may know about the call that it serves."""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from toolfleet_contracts.identity import call_key


@dataclass(slots=True, kw_only=True, eq=False)
class ToolContext:
    """One attempt of one call. It comes from the request's envelope, never from the model's arguments."""

    tenant: str
    id: str
    request_id: str
    session_id: str | None = None
    user_id: str | None = None
    context: dict[str, Any] | None = None
    deadline: datetime | None = None
    attempt: int = 1
    _ends: float = field(default=math.inf, init=False, repr=False)
    _cancelled: bool = field(default=False, init=False, repr=False)
    _wakers: list[Callable[[], object]] = field(default_factory=list, init=False, repr=False)

    @property
    def idempotency_key(self) -> str:
        """32 hex characters, the same for every attempt of this call. Pass it to services that deduplicate."""
        return call_key(self.tenant, self.id)

    @property
    def remaining(self) -> float:
        """Seconds until this attempt times out."""
        seconds = self._ends - time.monotonic()
        if self.deadline is not None:
            seconds = min(seconds, (self.deadline - datetime.now(UTC)).total_seconds())
        return max(seconds, 0.0)

    @property
    def cancelled(self) -> bool:
        """Whether this attempt has timed out or been cancelled."""
        return self._cancelled

    def sleep(self, seconds: float) -> bool:
        """Sleep in a plain handler, waking early on timeout or cancellation. Returns `cancelled`."""
        event = threading.Event()
        # The waker goes in before the flag is read, so a signal between the two is not missed.
        self._wakers.append(event.set)
        try:
            return self._cancelled or event.wait(seconds)
        finally:
            self._wakers.remove(event.set)

    async def wait_cancelled(self) -> None:
        """Return once this attempt has timed out or been cancelled."""
        event, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            with suppress(RuntimeError):  # a plain handler's own loop may have closed
                loop.call_soon_threadsafe(event.set)

        self._wakers.append(wake)
        try:
            if not self._cancelled:
                await event.wait()
        finally:
            self._wakers.remove(wake)


# For the runner. As methods, these two would be part of what a tool's author sees.
def set_end(ctx: ToolContext, moment: float) -> None:
    ctx._ends = moment


def cancel(ctx: ToolContext) -> None:
    ctx._cancelled = True
    for wake in ctx._wakers.copy():
        wake()
