"""Trials of what surviving a failover costs: the wait for a replica, and a repair of the ledger."""

import asyncio
import time
from dataclasses import replace
from datetime import datetime

import orjson
from redis.asyncio import Redis

from benchmarks import answers, topics
from benchmarks.contenders import TOOLFLEET
from benchmarks.drain import throughput
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import Rig
from benchmarks.roundtrip import round_trip


async def with_replica(rig: Rig, *, waits: bool) -> Figures:
    """The replica runs either way, on the same cores, so that only the waiting differs."""
    contender = replace(TOOLFLEET, variables={"TOOLFLEET_REPLICA_WAIT_SECONDS": "5" if waits else "0"})
    with rig.replica():
        return await round_trip(rig, contender, "work") | await throughput(rig, contender, "noop")


async def repair(rig: Rig, calls: int) -> Figures:
    """A worker serves the calls, Redis is emptied, and a new worker rebuilds all of it from the audit topic."""
    async with rig.trial("noop", calls) as trial, Redis.from_url(trial.redis, socket_timeout=None) as redis:
        await topics.fill(trial, lambda n: topics.request(n, f"tenant-{n % 100}"))
        with rig.workers(TOOLFLEET, trial) as workers:
            async with answers.counting(TOOLFLEET, trial) as count:
                while await count() < calls:
                    workers.look()
                    await asyncio.sleep(0.2)
            await asyncio.sleep(1)  # for the last audit entries
        await redis.flushall()
        with rig.workers(TOOLFLEET, trial, "--log-level info") as workers:
            ended = await _logged(rig, "the ledger is repaired")
            began = await _logged(rig, "repairing the ledger from the audit topic")
            workers.look()
        rebuilt = len([key async for key in redis.scan_iter("*:call:*", count=10_000)])
        if rebuilt != calls:
            raise BenchError(f"the repair rebuilt {rebuilt:,} of {calls:,} calls")
    seconds = (datetime.fromisoformat(str(ended["time"])) - datetime.fromisoformat(str(began["time"]))).total_seconds()
    return {"rate": int(str(ended["entries"])) / seconds, "megabytes": workers.peak_bytes / 1e6}


async def _logged(rig: Rig, event: str) -> dict[str, object]:
    deadline = time.monotonic() + 10 * topics.STALL_SECONDS
    while time.monotonic() < deadline:
        for line in rig.log_lines():
            if f'"event": "{event}"' in line and line.endswith("}"):
                return dict(orjson.loads(line))
        await asyncio.sleep(0.2)
    raise BenchError(f"no worker logged {event!r}")
