"""A write with a breaker, whose backend hangs for a time."""

import asyncio
import os
import time

from benchmarks.workloads import HANG_TIMEOUT_SECONDS, HUNG
from toolfleet import Toolbox

tools = Toolbox()


@tools.tool(effect="write", breaker=True, timeout=HANG_TIMEOUT_SECONDS)
async def work(n: int, hangs_from: float, hangs_until: float) -> int:
    """Return the number or, between these times, never answer."""
    if hangs_from <= (now := time.time()) < hangs_until:
        os.write(1, f"{HUNG} {now}\n".encode())
        await asyncio.Event().wait()
    return n
