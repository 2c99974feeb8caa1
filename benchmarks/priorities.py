"""Trials of how long a tenant's high calls wait behind its own low ones."""

from benchmarks import answers, topics
from benchmarks.contenders import TOOLFLEET
from benchmarks.figures import Figures, percentile
from benchmarks.rig import QUIET_REPLIES, Rig
from benchmarks.roundtrip import calling

LOW_CALLS = 50_000


async def behind_low_calls(rig: Rig, workload: str, urgent: int) -> Figures:
    """All are of one tenant and one tool, in one partition."""
    async with rig.trial(workload, LOW_CALLS) as trial:
        fields = {"priority": "high", "reply_to": trial.topic(QUIET_REPLIES)}
        async with calling(trial, QUIET_REPLIES, lambda n: topics.request(n, "acme", 0, **fields)) as caller:
            with rig.workers(TOOLFLEET, trial, "--concurrency 200") as workers:
                await rig.joined(trial, workers)
                await topics.fill(trial, lambda n: topics.request(urgent + n, "acme", 0, priority="low"))
                trips = await caller.call(urgent, per_second=100_000)
                await answers.verify(TOOLFLEET, trial, 200)  # A backlog that was refused would hold nobody up.
                workers.look()
    return {"last_ms": max(trips), "p50_ms": percentile(trips, 50)}
