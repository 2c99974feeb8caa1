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

from toolfleet.tools.pause import Pause
from toolfleet.tools.reports import Reports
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
    credentials: dict[str, str] = field(default_factory=dict, repr=False)
    """The credentials that the tool's options name. Only its handler and its reconcile hook get them."""
    state: Any = field(default=None, repr=False)
    """What the step before passed to `resume_later`. None in the first step."""
    _token: object = field(default=None, init=False, repr=False)
    _draining: bool = field(default=False, init=False, repr=False)
    _ends: float = field(default=math.inf, init=False, repr=False)
    _cancelled: bool = field(default=False, init=False, repr=False)
    _wakers: list[Callable[[], object]] = field(default_factory=list, init=False, repr=False)
    _reports: Reports | None = field(default=None, init=False, repr=False)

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

    @property
    def draining(self) -> bool:
        """Whether the worker is shutting down. A long handler should then return `resume_later`."""
        return self._draining

    @property
    def completion_token(self) -> str:
        """A secret with which somebody outside can end this call. It is the same in every attempt and step."""
        if self._token is None:
            raise RuntimeError(
                "this context has no completion token; run the handler in a worker or with toolfleet.testing.run"
            )
        self._token = str(self._token)
        return self._token

    def resume_later(self, state: Any = None, *, after: float = 0) -> Pause:
        """Return this to end a step. The handler runs again in `after` seconds, with this JSON as `ctx.state`."""
        return Pause.until_next_step(state, after)

    def wait_for_completion(self, *, timeout: float) -> Pause:
        """Return this to have the call wait, for at most `timeout` seconds, until its completion token is used."""
        return Pause.until_completion(self.completion_token, timeout)

    def progress(self, done: float | None, total: float | None = None, message: str | None = None) -> None:
        """Say how far the work is. It never blocks, and of several reports close together the latest counts."""
        if self._reports is not None:
            self._reports.progress(done, total, message)

    def output(self, text: str) -> None:
        """Stream text to the caller. It never blocks: text that comes too fast is dropped, and a mark says so."""
        if self._reports is not None:
            self._reports.output(text)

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


# For the runner. As methods, these would be part of what a tool's author sees.
def set_end(ctx: ToolContext, moment: float) -> None:
    ctx._ends = moment


def set_reports(ctx: ToolContext, reports: Reports | None) -> None:
    ctx._reports = reports


def set_token(ctx: ToolContext, token: object) -> None:
    """`str(token)` is the completion token. It is computed only if the handler asks for it."""
    ctx._token = token


def drain(ctx: ToolContext) -> None:
    ctx._draining = True


def cancel(ctx: ToolContext) -> None:
    ctx._cancelled = True
    for wake in ctx._wakers.copy():
        wake()
