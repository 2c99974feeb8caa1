"""What each call does. Every contender runs the same one, and returns the number that it is given."""

import asyncio
import time
from collections.abc import Callable

SLOW_SECONDS = 5.0
LARGE_BYTES = 800_000
MANY_TOOLS = [f"slow_{number}" for number in range(2000)]
REPORTS, REPORTS_A_SECOND = 30_000, 10_000
LINGERING = "lingering"
"""The Redis key under which a long call leaves its process id."""
HANG_TIMEOUT_SECONDS = 5
HUNG = "hung since"
"""What an attempt that hangs writes to the log, before the time."""
TITLES = {"noop": "no-op", "production": "production", "sleep": "100 ms", "mix": "mix"}
SECONDS: dict[str, Callable[[int], float]] = {
    "noop": lambda n: 0,
    "sleep": lambda n: 0.1,
    "mix": lambda n: SLOW_SECONDS if n % 100 == 50 else 0,
}


async def perform(workload: str, n: int) -> int:
    if seconds := SECONDS[workload](n):
        await asyncio.sleep(seconds)
    return n


def perform_blocking(workload: str, n: int) -> int:
    if seconds := SECONDS[workload](n):
        time.sleep(seconds)
    return n
