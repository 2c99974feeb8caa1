"""The trial of a breaker in front of a backend that hangs."""

import asyncio
import re
import time
from collections import Counter
from contextlib import aclosing
from itertools import pairwise

import orjson
from aiokafka import AIOKafkaProducer

from benchmarks import topics
from benchmarks.contenders import BEHIND_A_BREAKER
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import Rig
from benchmarks.trial import Trial
from benchmarks.workloads import HANG_TIMEOUT_SECONDS, HUNG

PER_SECOND = 200
_WELL_SECONDS = 3


async def hanging_backend(rig: Rig, seconds: float) -> Figures:
    """Ten tenants call two workers at a steady rate: before, during and after the time in which every attempt hangs."""
    calls = round((seconds + 2 * _WELL_SECONDS) * PER_SECOND)
    async with rig.trial("noop", calls) as trial:
        with rig.workers(BEHIND_A_BREAKER, trial, "--concurrency 1000", count=2) as workers:
            await rig.joined(trial, workers)
            recovered_at = await _send(trial, seconds)
            outcomes = await _outcomes(trial)
            catching_up = time.time() - recovered_at
            workers.look()
        hung = sorted(map(float, re.findall(rf"{HUNG} ([\d.]+)", "\n".join(rig.log_lines()))))
    # A probe is an attempt that began when no other was hanging. Any other counts against the breaker.
    probes = sum(after - before >= HANG_TIMEOUT_SECONDS for before, after in pairwise(hung))
    unknown = outcomes["outcome_unknown"]
    if not hung or unknown != len(hung) or unknown + outcomes["ok"] != calls:
        raise BenchError(f"{len(hung):,} of {calls:,} calls hung, and the outcomes were {dict(outcomes)}")
    allowed = PER_SECOND * HANG_TIMEOUT_SECONDS + probes
    return {"unknown": unknown, "probes": probes, "of_allowed": unknown / allowed, "catching_up_s": catching_up}


async def _send(trial: Trial, hang_seconds: float) -> float:
    """Returns when the backend recovered."""
    async with AIOKafkaProducer(bootstrap_servers=trial.kafka, acks="all") as producer:
        began = time.time()
        hang = {"hangs_from": began + _WELL_SECONDS, "hangs_until": began + _WELL_SECONDS + hang_seconds}
        for n in range(trial.calls):
            await asyncio.sleep(began + n / PER_SECOND - time.time())
            partition, key, value = topics.request(n, f"tenant-{n % 10}", arguments={"n": n, **hang})
            await producer.send(trial.topic("calls"), value, key=key, partition=partition)
    return hang["hangs_until"]


async def _outcomes(trial: Trial) -> Counter[str]:
    finals: dict[str, str] = {}
    async with aclosing(topics.read(trial, "replies")) as replies:
        while len(finals) < trial.calls:
            if (reply := orjson.loads(await anext(replies)))["final"]:
                finals.setdefault(reply["id"], reply.get("error") or "ok")
    return Counter(finals.values())
