"""Daemon threads for plain functions. The standard executor would wait for a stuck one when the process exits."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

from toolfleet.tools.run.ending import Ending, NotStarted, Raised, Returned


class Job:
    __slots__ = ("call", "claim", "context", "counted", "done")

    def __init__(self, call: Callable[[], Any], done: Callable[[Ending], None]) -> None:
        self.call = call
        self.done = done
        self.context = contextvars.copy_context()
        # Taken once, by the thread to start the job or by the loop to withdraw it: never both.
        self.claim = threading.Lock()
        self.counted = False


class Threads:
    """Runs up to `limit` jobs at once, not counting abandoned ones.

    Waking a thread costs more than most checks do. So the threads share a queue, and before a thread runs a job it
    makes sure that one more is waking up. A hundred quick jobs then take one thread, and none waits behind a slow one.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._busy = 0  # this and `_over_limit` belong to the event loop
        self._over_limit: deque[Job] = deque()
        self._lock = threading.Lock()  # guards the rest
        self._queue: deque[Job] = deque()
        self._ended: list[tuple[Job, Ending | None]] = []
        self._sleepers: list[threading.Lock] = []
        self._waking = 0  # threads that were started or woken, and have not yet looked at the queue

    @cached_property
    def _loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def submit(self, job: Job) -> None:
        self._over_limit.append(job)
        self._dispatch()

    def abandon(self, job: Job) -> bool:
        """Give up on a job, and return whether it had started. If it had not, it never will."""
        started = not job.claim.acquire(blocking=False)
        self._uncount(job)
        return started

    def close(self) -> None:
        """End idle threads now, and the others as their jobs end."""
        with self._lock:
            self._limit = 0
            while self._sleepers:
                self._waking += 1
                self._sleepers.pop().release()

    def _dispatch(self) -> None:
        while self._over_limit and self._busy < self._limit:
            job = self._over_limit.popleft()
            job.counted = True
            self._busy += 1
            with self._lock:
                self._queue.append(job)
            if not self._waking:  # read after the append, so a thread that has just arrived will find the job
                self._wake(self._loop, 1)

    def _uncount(self, job: Job) -> None:
        if job.counted:
            job.counted = False
            self._busy -= 1
            if self._over_limit:
                self._dispatch()

    def _wake(self, loop: asyncio.AbstractEventLoop, count: int) -> None:
        for _ in range(count):
            with self._lock:
                if self._waking >= len(self._queue):
                    return
                self._waking += 1
                if self._sleepers:
                    self._sleepers.pop().release()
                    continue
            try:
                threading.Thread(target=self._serve, args=[loop], name="toolfleet-tool", daemon=True).start()
            except RuntimeError:
                self._refuse_queued(loop)

    def _refuse_queued(self, loop: asyncio.AbstractEventLoop) -> None:
        with self._lock:
            self._waking -= 1
            jobs, self._queue = self._queue, deque()
        for job in jobs:
            ours = job.claim.acquire(blocking=False)
            self._report(loop, job, NotStarted("the worker could not start a thread") if ours else None)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        alarm, arriving = threading.Lock(), True
        alarm.acquire()
        while True:
            with self._lock:
                self._waking -= arriving
                if (job := self._queue.popleft() if self._queue else None) is None:
                    if len(self._sleepers) >= self._limit:
                        return
                    self._sleepers.append(alarm)
            if job is None:
                arriving = alarm.acquire()
                continue
            if self._queue and (arriving or not self._waking):
                self._wake(loop, 2 if arriving else 1)  # two for one, so that jobs that all block start quickly
            self._report(loop, job, _run(job))
            arriving = False

    def _report(self, loop: asyncio.AbstractEventLoop, job: Job, ending: Ending | None) -> None:
        with self._lock:
            self._ended.append((job, ending))
            if len(self._ended) > 1:
                return
        with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
            loop.call_soon_threadsafe(self._collect)

    def _collect(self) -> None:
        with self._lock:
            ended, self._ended = self._ended, []
        while ended:
            job, ending = ended.pop(0)  # each value is freed once it is encoded
            self._uncount(job)
            if ending is not None:
                job.context.run(job.done, ending)


def _run(job: Job) -> Ending | None:
    if not job.claim.acquire(blocking=False):
        return None
    try:
        return Returned(job.context.run(job.call))
    except BaseException as error:
        return Raised(error)
