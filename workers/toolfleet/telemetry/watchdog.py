"""Notices that the event loop is blocked, and names the call and the line that block it."""

import asyncio
import gc
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextvars import Context
from typing import Any

import structlog

from toolfleet.telemetry.frames import is_app_file
from toolfleet.telemetry.logs import current_request

log = structlog.get_logger()

_STACK_DEPTH = 12


class LoopWatchdog:
    """The loop sets a heartbeat, and a thread logs the loop's stack when that is overdue. It costs calls nothing.

    `on_lag` is called on the loop at each heartbeat, with how many seconds late it was.
    """

    def __init__(self, on_lag: Callable[[float], None], *, stall_seconds: float = 0.5) -> None:
        self._on_lag = on_lag
        self._stall = stall_seconds
        self._interval = stall_seconds / 5
        self._due = 0.0

    async def run(self) -> None:
        """Watch the running loop until cancelled."""
        stop = threading.Event()
        self._due = time.monotonic() + self._interval
        watched = (asyncio.get_running_loop(), threading.get_ident(), stop)
        threading.Thread(target=self._watch, args=watched, name="toolfleet-watchdog", daemon=True).start()
        try:
            while True:
                await asyncio.sleep(self._interval)
                now = time.monotonic()
                lag, self._due = max(now - self._due, 0.0), now + self._interval
                self._on_lag(lag)
        finally:
            stop.set()

    def _watch(self, loop: asyncio.AbstractEventLoop, thread: int, stop: threading.Event) -> None:
        reported = resumed = 0.0
        while True:
            slept, worked = time.monotonic(), time.process_time()
            if stop.wait(self._interval):
                return
            now, due = time.monotonic(), self._due
            # Waking late with no CPU used means that the whole process was suspended, which is no call's fault.
            if now - slept > self._stall and time.process_time() - worked < (now - slept) / 10:
                resumed = now
            if due != reported and now - max(due, resumed) >= self._stall:
                culprit = _culprit(loop, thread)
                if self._due == due:  # otherwise the loop has moved on, and the stack is other code's
                    reported = due
                    log.warning("the event loop is blocked", seconds=round(now - due, 2), **culprit)


def _culprit(loop: asyncio.AbstractEventLoop, thread: int) -> dict[str, Any]:
    task, innermost = asyncio.current_task(loop), sys._current_frames().get(thread)  # noqa: SLF001
    if innermost is None:
        return {}
    outermost = getattr(task.get_coro(), "cr_frame", None) if task else None
    places = []
    for frame, line in traceback.walk_stack(innermost):
        places.append((frame.f_code.co_filename, line, frame.f_code.co_name))
        if frame is outermost:
            break
    # The app's own line is the one to change, however deep in a library the wait is.
    file, line, _ = next((place for place in places if is_app_file(place[0])), places[0])
    frames = [f"{file}:{line} in {function}" for file, line, function in places[:_STACK_DEPTH]]
    # Task.get_context() needs Python 3.12.
    context = next((held for held in gc.get_referents(task) if isinstance(held, Context)), Context())
    request = context.get(current_request)
    call = {"tool": request.tool, "tenant": request.tenant, "id": request.id} if request else {}
    return {**call, "file": file, "line": line, "frames": frames}
