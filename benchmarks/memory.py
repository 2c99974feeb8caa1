"""The trial of a worker's memory while its results are large."""

import asyncio
import contextlib
import time

import orjson

from benchmarks import answers, topics
from benchmarks.contenders import TOOLFLEET
from benchmarks.drain import POLL_SECONDS
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import Rig
from benchmarks.trial import Trial
from benchmarks.workloads import LARGE_BYTES

LONGEST_SECONDS = 90
MOST_BYTES = 2e9  # Far past the target. Going on could exhaust a small machine.


async def large_results(rig: Rig, calls: int) -> Figures:
    """Peak memory at default settings, for a backlog that is there before the worker starts."""
    async with rig.trial("noop", calls) as trial:
        await topics.fill(trial, lambda n: topics.request(n, tool="large"))
        with rig.workers(TOOLFLEET, trial) as workers:
            deadline = time.monotonic() + LONGEST_SECONDS
            async with answers.counting(TOOLFLEET, trial) as count:
                while await count() < calls:
                    await asyncio.sleep(POLL_SECONDS)
                    workers.look()
                    if workers.peak_bytes > MOST_BYTES or time.monotonic() > deadline:
                        return {"megabytes": workers.peak_bytes / 1e6, "cut_short": True}
            await _verify(trial)
            workers.look()
    return {"megabytes": workers.peak_bytes / 1e6, "cut_short": False}


async def _verify(trial: Trial) -> None:
    unanswered = {f"call-{n}" for n in range(trial.calls)}
    async with contextlib.aclosing(topics.read(trial, "replies")) as replies:
        while unanswered:
            reply = await anext(replies)
            if (answer := orjson.loads(reply))["final"]:
                if not answer["ok"] or len(answer["content"]) != LARGE_BYTES:
                    raise BenchError(f"a wrong answer: {reply[:500]!r}")
                unanswered.discard(answer["id"])
