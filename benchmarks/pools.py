"""What it costs to forward a call to a pool, beside what it costs to serve one."""

import asyncio
import time
from dataclasses import replace

from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient

from benchmarks import topics
from benchmarks.contenders import TOOLFLEET
from benchmarks.drain import POLL_SECONDS
from benchmarks.figures import BenchError, Figures, Sample, between
from benchmarks.rig import Rig, Workers
from benchmarks.trial import PARTITIONS, Trial
from toolfleet.broker.creation import create_topics
from toolfleet.settings import Settings

POOL = "team"
_FORWARDER = replace(TOOLFLEET, commands={"noop": "toolfleet worker"})
_ITS_TOPIC = f"pool.{POOL}"


async def forwarding(rig: Rig, calls: int) -> Figures:
    """A worker with no app drains a backlog of no-ops into the topic of a pool that has been stopped."""
    async with rig.trial("noop", calls) as trial:
        made = await create_topics(Settings(kafka=trial.kafka, namespace=trial.namespace, pool=POOL), PARTITIONS)
        try:
            with rig.workers(TOOLFLEET, trial, f"--pool {POOL}") as workers:
                await rig.joined(trial, workers)
            await topics.fill(trial, topics.request)
            with rig.workers(_FORWARDER, trial) as workers:
                samples = await _watch(rig, trial, workers)
                return between(samples[0], samples[-1], 1) | {"megabytes": workers.peak_bytes / 1e6}
        finally:
            admin = AIOKafkaAdminClient(bootstrap_servers=trial.kafka)
            await admin.start()
            await admin.delete_topics([name for name, new in made.items() if new])
            await admin.close()


async def _watch(rig: Rig, trial: Trial, workers: Workers) -> list[Sample]:
    """From the first copies to the last. Each call must be copied once, and none answered."""
    samples: list[Sample] = []
    copied, progressed = 0, time.monotonic()
    async with AIOKafkaConsumer(bootstrap_servers=trial.kafka) as consumer:
        while copied < trial.calls:
            await asyncio.sleep(POLL_SECONDS)
            workers.look()
            if (now_copied := await topics.size(consumer, trial, _ITS_TOPIC)) > copied:
                copied, progressed = now_copied, time.monotonic()
                samples.append(rig.sample(copied, workers))
            elif time.monotonic() - progressed > topics.STALL_SECONDS:
                raise BenchError(f"nothing was forwarded for {topics.STALL_SECONDS} s, after {copied} calls")
        if (replies := await topics.size(consumer, trial, "replies")) or copied != trial.calls:
            raise BenchError(f"{trial.calls:,} calls gave {copied:,} copies and {replies:,} replies")
    return samples
