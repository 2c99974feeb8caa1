"""The tools that a toolfleet worker serves in every trial."""

import asyncio
import os
import secrets
import time

from redis.asyncio import Redis

from benchmarks.trial import Trial
from benchmarks.workloads import LARGE_BYTES, LINGERING, REPORTS, REPORTS_A_SECOND, perform
from toolfleet import Toolbox, ToolContext

trial = Trial.current()
tools = Toolbox()
everybody = asyncio.Barrier(max(trial.calls, 1))


@tools.tool(effect="write")
async def work(n: int) -> int:
    """Run the workload."""
    return await perform(trial.workload, n)


@tools.tool(effect="read")
async def look(n: int) -> int:
    """Run the workload without the ledger."""
    return await perform(trial.workload, n)


@tools.tool(effect="write", timeout=45)
async def meet(n: int) -> int:
    """Wait until every call of the trial is running, so that an ok reply proves that they all were at once."""
    await everybody.wait()
    await asyncio.sleep(0.5)
    return n


@tools.tool(effect="write")
async def large(n: int) -> str:
    """Return random text, which is different for each call and hardly compresses."""
    return secrets.token_urlsafe(LARGE_BYTES * 3 // 4)


@tools.tool(effect="write")
async def report(ctx: ToolContext, n: int) -> int:
    """Report progress and output at a steady rate."""
    began = time.monotonic()
    for done in range(1, REPORTS + 1):
        ctx.progress(done, REPORTS)
        ctx.output(".")
        if (ahead := began + done / REPORTS_A_SECOND - time.monotonic()) > 0:
            await asyncio.sleep(ahead)
    return n


@tools.tool(effect="write", timeout=80)
async def linger(n: int) -> int:
    """Say which process runs this call, and take a minute."""
    async with Redis.from_url(trial.results) as redis:
        await redis.set(LINGERING, os.getpid())
    await asyncio.sleep(60)
    return n
