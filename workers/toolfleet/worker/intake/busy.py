"""For how long the event loop has had work to do."""

import time
from pathlib import Path

_SCHEDULER = Path("/proc/thread-self/schedstat")


def busy_seconds() -> float:
    """This thread's CPU time and, on Linux, the time that it has waited for a CPU.

    A worker on a crowded machine, or under a CPU limit, may get half a core however much work it has.
    """
    try:
        waited = int(_SCHEDULER.read_bytes().split()[1]) / 1e9
    except OSError:
        waited = 0
    return time.thread_time() + waited
