"""Daemon threads for plain handlers. The standard executor would wait for a stuck one when the process exits."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from toolfleet.tools.errors import ToolError
from toolfleet.tools.run.ending import Ending, Raised, Returned


class Job:
    __slots__ = ("call", "claim", "context", "counted", "done", "loop")

    def __init__(self, call: Callable[[], Any], done: Callable[[Ending], None]) -> None:
        self.call = call
        self.done = done
        self.loop = asyncio.get_running_loop()
        self.context = contextvars.copy_context()
        # Taken once, by the thread to start the job or by the loop to withdraw it: never both.
        self.claim = threading.Lock()
        self.counted = False


class Threads:
    """Runs up to `limit` jobs at once, not counting abandoned ones. All its counts belong to the event loop."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._busy = 0
        self._idle = 0
        self._waiting: deque[Job] = deque()
        self._handed: SimpleQueue[Job | None] = SimpleQueue()

    def submit(self, job: Job) -> None:
        self._waiting.append(job)
        self._dispatch()

    def abandon(self, job: Job) -> bool:
        """Give up on a job, and return whether it had started. If it had not, it never will."""
        started = not job.claim.acquire(blocking=False)
        self._release(job)
        return started

    def close(self) -> None:
        """End idle threads now, and the others as their jobs end."""
        self._limit = 0
        self._retire()

    def _dispatch(self) -> None:
        while self._waiting and self._busy < self._limit:
            job = self._waiting.popleft()
            if job.claim.locked():
                continue
            if self._idle:
                self._idle -= 1
            elif not self._add_thread():
                job.claim.acquire()
                job.done(Raised(ToolError("the worker could not start a thread", "transport", applied=False)))
                continue
            job.counted = True
            self._busy += 1
            self._handed.put(job)

    def _add_thread(self) -> bool:
        try:
            threading.Thread(target=self._serve, name="toolfleet-tool", daemon=True).start()
        except RuntimeError:
            return False
        return True

    def _release(self, job: Job) -> None:
        if job.counted:
            job.counted = False
            self._busy -= 1
            self._dispatch()

    def _retire(self) -> None:
        while self._idle > self._limit:
            self._idle -= 1
            self._handed.put(None)

    def _finished(self, job: Job, ending: Ending | None) -> None:
        self._idle += 1
        self._release(job)
        self._retire()
        if ending is not None:
            job.done(ending)

    def _serve(self) -> None:
        while (job := self._handed.get()) is not None:
            self._run(job)
            del job  # an idle thread must not keep the last call's arguments alive

    def _run(self, job: Job) -> None:
        ending: Ending | None = None
        if job.claim.acquire(blocking=False):
            try:
                ending = Returned(job.context.run(job.call))
            except BaseException as error:
                ending = Raised(error)
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            job.loop.call_soon_threadsafe(self._finished, job, ending, context=job.context)
