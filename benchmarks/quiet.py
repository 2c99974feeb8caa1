"""Trials of how long a quiet tenant waits while the fleet is busy with something else."""

import asyncio
import os
import signal
from contextlib import AbstractAsyncContextManager, aclosing
from dataclasses import replace

import orjson
from redis.asyncio import Redis

from benchmarks import answers, topics
from benchmarks.contenders import TOOLFLEET, WITH_MANY_TOOLS
from benchmarks.figures import BenchError, Figures, percentile
from benchmarks.rig import QUIET_REPLIES, Rig
from benchmarks.roundtrip import Caller, calling
from benchmarks.trial import PARTITIONS, Trial
from benchmarks.workloads import LINGERING, MANY_TOOLS

PATIENCE_SECONDS = 15


async def behind_flood(rig: Rig) -> Figures:
    """The flood takes 25 s at this concurrency, so it outlasts the quiet calls unless they had to wait for it."""
    async with rig.trial("sleep", 50_000) as trial, _quiet_caller(trial) as caller:
        with rig.workers(TOOLFLEET, trial, "--concurrency 200") as workers:
            await rig.joined(trial, workers)
            await topics.fill(trial, lambda n: topics.request(n, "flood", 0))
            [first] = await caller.call(1, per_second=50)
            later = await caller.call(200, per_second=50)
    return {"first_ms": first, "p50_ms": percentile(later, 50), "p99_ms": percentile(later, 99)}


async def behind_many_tools(rig: Rig) -> Figures:
    """The flood takes 75 s at this concurrency, and has only a few calls of each tool."""
    async with rig.trial("noop", 15_000) as trial, _quiet_caller(trial) as caller:
        with rig.workers(WITH_MANY_TOOLS, trial, "--concurrency 200") as workers:
            await rig.joined(trial, workers)
            await topics.fill(trial, lambda n: topics.request(n, "flood", 0, tool=MANY_TOOLS[n % len(MANY_TOOLS)]))
            figures = await _worst_wait(caller, 1, per_second=50)
            await answers.verify(TOOLFLEET, trial, 200)  # A flood that was refused would hold nobody up.
            workers.look()
    return figures


async def during_drain(rig: Rig) -> Figures:
    """For 5 s after the signal, new tenants keep calling on every partition, so that some meet the hand-over."""
    async with rig.trial("noop", 0) as trial:
        reply_to = trial.topic(QUIET_REPLIES)
        async with calling(
            trial, QUIET_REPLIES, lambda n: topics.request(n, f"quiet-{n}", n % PARTITIONS, reply_to=reply_to)
        ) as caller:
            with rig.workers(TOOLFLEET, trial, "--drain-seconds 90", count=2) as workers:
                await rig.joined(trial, workers)
                await topics.fill(replace(trial, calls=1), lambda n: topics.request(n, "slow", tool="linger"))
                os.kill(await _lingering(trial), signal.SIGTERM)
                figures = await _worst_wait(caller, 100, per_second=20)
                workers.look()
                await _require_no_final_reply(trial)
    return figures


async def _require_no_final_reply(trial: Trial) -> None:
    """The partition's new owner says that the long call is in progress, and nothing more may have been said."""
    async with answers.counting(TOOLFLEET, trial) as count, aclosing(topics.read(trial, "replies")) as replies:
        for _ in range(await count()):
            if orjson.loads(await anext(replies))["final"]:
                raise BenchError("the long call was answered, so the drain did not wait for it")


def _quiet_caller(trial: Trial) -> AbstractAsyncContextManager[Caller]:
    reply_to = trial.topic(QUIET_REPLIES)  # So that the caller need not read the flood's replies.
    return calling(trial, QUIET_REPLIES, lambda n: topics.request(n, "quiet", 0, reply_to=reply_to))


async def _worst_wait(caller: Caller, calls: int, per_second: float) -> Figures:
    trips, unanswered = await caller.try_calls(calls, per_second, PATIENCE_SECONDS)
    return {"first_ms": max(trips + unanswered), "cut_short": bool(unanswered)}


async def _lingering(trial: Trial) -> int:
    """The process that runs the long call, once it has started."""
    async with Redis.from_url(trial.results) as redis:
        for _ in range(topics.STALL_SECONDS * 20):
            if pid := await redis.get(LINGERING):
                return int(pid)
            await asyncio.sleep(0.05)
    raise BenchError(f"the long call had not started after {topics.STALL_SECONDS} s")
