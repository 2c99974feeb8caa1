"""The trial with tracing, a check, a policy function and a quota on, and the proof that they were."""

import asyncio
import contextlib
import time
from dataclasses import replace
from functools import partial

import orjson

from benchmarks import spans, topics
from benchmarks.contenders import Contender
from benchmarks.drain import throughput
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import QUIET_REPLIES, Rig
from benchmarks.trial import Trial

SAMPLED = 0.01
EXPORT_SECONDS = 10


async def production(rig: Rig, contender: Contender) -> Figures:
    """The tool itself fails unless the check and the policy function ran."""
    with spans.collecting() as collector:
        variables = {
            "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
            "OTEL_TRACES_SAMPLER_ARG": str(SAMPLED),
            "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": collector.url,
            "OTEL_BSP_SCHEDULE_DELAY": "500",  # At the default of 5 s, a trial could end before it paid for an export.
            "no_proxy": "127.0.0.1",
        }
        return await throughput(rig, replace(contender, variables=variables), "production", partial(_verify, collector))


def check_sampling(traces: int, calls: int) -> None:
    """Chance alone stays far inside these bounds."""
    if not SAMPLED / 3 <= traces / calls <= SAMPLED * 3:
        raise BenchError(f"{traces} of {calls} calls were traced, which is not about {SAMPLED:.0%}")


async def _verify(collector: spans.Collector, trial: Trial) -> None:
    await _verify_quota(trial)
    deadline = time.monotonic() + EXPORT_SECONDS
    while collector.traces() < SAMPLED / 2 * trial.calls and time.monotonic() < deadline:
        await asyncio.sleep(0.1)
    check_sampling(collector.traces(), trial.calls)


async def _verify_quota(trial: Trial) -> None:
    """The probe's quota allows one call."""
    reply_to = trial.topic(QUIET_REPLIES)
    await topics.fill(replace(trial, calls=2), lambda n: topics.request(n, "probe", 0, reply_to=reply_to))
    async with contextlib.aclosing(topics.read(trial, QUIET_REPLIES)) as replies:
        errors = [orjson.loads(await anext(replies)).get("error") for _ in range(2)]
    if "rate_limited" not in errors:
        raise BenchError("a tenant went over its quota and was not refused")
