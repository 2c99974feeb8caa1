"""Trials in which workers drain a backlog."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

from benchmarks import answers, topics
from benchmarks.contenders import TOOLFLEET, Contender
from benchmarks.figures import BenchError, Figures, Sample, TooQuick, Window, between
from benchmarks.rig import Rig, Workers
from benchmarks.trial import Trial
from benchmarks.workloads import SLOW_SECONDS

POLL_SECONDS = 0.04
# The mix lasts longer. Production is slower, and a backlog that takes over 10 s would be moved to the overflow topic.
OUR_BACKLOGS = {"mix": 120_000, "production": 12_000}

_doubled: dict[tuple[str, str], int] = {}


def window_for(contender: Contender, workload: str) -> Window:
    if workload == "mix":
        # Until the first slow calls end, a worker has free slots that it will never have again.
        # A batch's first answer has waited for them already.
        return Window(0 if contender.kind == "batch" else SLOW_SECONDS, SLOW_SECONDS, shortest=SLOW_SECONDS)
    if contender.kind == "toolfleet":
        return Window()  # It may move a backlog to the overflow topic early on, and must not get that for free.
    # By then a peer has opened its connections.
    return Window(lead_in=0.5, seconds=2, warm_calls=int(1.2 * min(contender.at_once, 1000)))


async def throughput(
    rig: Rig, contender: Contender, workload: str, verify: Callable[[Trial], Awaitable[None]] | None = None
) -> Figures:
    """One worker's steady state on a backlog that is there before it starts. It still runs during `verify`."""
    usual = OUR_BACKLOGS.get(workload, contender.calls) if contender.kind == "toolfleet" else contender.calls
    while True:
        calls = _doubled.get((contender.name, workload), usual)
        try:
            async with rig.trial(workload, calls) as trial:
                await rig.fill(contender, trial)
                with rig.workers(contender, trial) as workers:
                    figures = await _timed(rig, contender, trial, workers, window_for(contender, workload))
                    if verify:
                        await verify(trial)
                    return figures
        except TooQuick:
            _doubled[contender.name, workload] = 2 * calls


async def flood(rig: Rig, count: int, calls: int, window: Window) -> Figures:
    """One tenant's 100 ms calls, in one partition, sent once all the workers have joined."""
    async with rig.trial("sleep", calls) as trial:
        with rig.workers(TOOLFLEET, trial, "--concurrency 100", count) as workers:
            await rig.joined(trial, workers)
            await topics.fill(trial, lambda n: topics.request(n, "flood", 0))
            return await _timed(rig, TOOLFLEET, trial, workers, window)


async def whole(rig: Rig, calls: int, tenants: int = 1, tool: str = "work", options: str = "") -> Figures:
    """All that a backlog of no-ops costs, from the moment that the worker has joined to its last answer."""
    async with rig.trial("noop", calls) as trial:
        await topics.fill(trial, lambda n: topics.request(n, f"tenant-{n % tenants:05}", tool=tool))
        empty = await rig.redis_bytes()
        with rig.workers(TOOLFLEET, trial, options) as workers:
            await rig.joined(trial, workers)
            async with answers.counting(TOOLFLEET, trial) as count:
                start = rig.sample(await count(), workers)
            samples = await _watch(rig, TOOLFLEET, trial, workers, lambda samples: samples[-1].answered >= calls)
            share = await answers.verify(TOOLFLEET, trial, calls)
        return between(start, samples[-1], share) | {
            "megabytes": workers.peak_bytes / 1e6,
            "redis_bytes": (await rig.redis_bytes() - empty) / calls,
            "kafka_bytes": rig.kafka_bytes(trial) / calls,
        }


async def _timed(rig: Rig, contender: Contender, trial: Trial, workers: Workers, window: Window) -> Figures:
    samples = await _watch(rig, contender, trial, workers, lambda samples: bool(window.ends(samples, trial.calls)))
    ends = window.ends(samples, trial.calls)
    assert ends
    share = await answers.verify(contender, trial, min(samples[-1].answered, trial.calls))
    return between(*ends, share) | {"megabytes": workers.peak_bytes / 1e6}


async def _watch(
    rig: Rig, contender: Contender, trial: Trial, workers: Workers, enough: Callable[[Sequence[Sample]], bool]
) -> list[Sample]:
    samples: list[Sample] = []
    answered, progressed = 0, time.monotonic()
    async with answers.counting(contender, trial) as count:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            workers.look()
            # Sampling only on a change keeps each count close to the moment at which it was reached.
            if (now_answered := await count()) > answered:
                if not samples:
                    workers.adopt_children()
                answered, progressed = now_answered, time.monotonic()
                samples.append(rig.sample(answered, workers))
                if enough(samples):
                    return samples
            elif time.monotonic() - progressed > topics.STALL_SECONDS:
                raise BenchError(f"no answer came for {topics.STALL_SECONDS} s, after {answered} of {trial.calls}")
