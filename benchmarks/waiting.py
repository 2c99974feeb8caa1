"""The trial of what calls that wait in the ledger cost a worker that has nothing else to do."""

import asyncio

from benchmarks import topics
from benchmarks.contenders import WITH_STEPS
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import Rig
from benchmarks.trial import Trial
from toolfleet.admin.connections import Connections
from toolfleet.admin.status import Fleet
from toolfleet.settings import Settings

_SETTLING_SECONDS, _TIMED_SECONDS = 3, 15


async def idle(rig: Rig, calls: int) -> Figures:
    """One worker leaves the calls waiting for a day, and a new one is measured."""
    async with rig.trial("noop", calls) as trial:
        await topics.fill(trial, lambda n: topics.request(n, f"tenant-{n % 100}"))
        with rig.workers(WITH_STEPS, trial) as workers:
            await rig.joined(trial, workers)
            async with asyncio.timeout(10 * topics.STALL_SECONDS):
                while await _waiting_and_backlog(trial) != (calls, 0):
                    workers.look()
                    await asyncio.sleep(1)
            workers.drain()
        stored = await rig.redis_bytes()
        with rig.workers(WITH_STEPS, trial) as workers:
            await rig.joined(trial, workers)
            await asyncio.sleep(_SETTLING_SECONDS)
            before = rig.sample(0, workers)
            await asyncio.sleep(_TIMED_SECONDS)
            after = rig.sample(0, workers)
            workers.look()
            if (found := await _waiting_and_backlog(trial)) != (calls, 0):
                raise BenchError(f"{found[0]:,} of {calls:,} calls were still waiting")
    busy_ms = (after.worker_cpu_seconds - before.worker_cpu_seconds) / (after.seconds - before.seconds) * 1000
    return {"busy_ms": busy_ms, "megabytes": workers.peak_bytes / 1e6, "redis_megabytes": stored / 1e6}


async def _waiting_and_backlog(trial: Trial) -> tuple[int, int]:
    async with Connections(Settings(kafka=trial.kafka, redis=trial.redis, namespace=trial.namespace)) as connections:
        status = await Fleet(connections).status()
    return status.waiting, status.backlog
