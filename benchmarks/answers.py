"""Counting answers while a worker is timed, and checking them afterwards."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer
from redis.asyncio import Redis

from benchmarks import topics
from benchmarks.contenders import Contender
from benchmarks.figures import BenchError
from benchmarks.trial import Trial, partition_of

PEER_SAMPLE = 200
MOST_REPEATED = 0.01

Count = Callable[[], Awaitable[int]]


def number(answer: dict[str, Any]) -> int:
    """Which call a reply, or the echo's copy of a request, answers. Raises unless it is that call's right answer."""
    n: int = answer["arguments"]["n"] if "arguments" in answer else answer.get("content", -1)
    if not answer.get("ok", True) or answer["id"] != f"call-{n}":
        raise BenchError(f"a wrong answer: {answer}")
    return n


def distinct_share(distinct: int, answers: int) -> float:
    if distinct < answers * (1 - MOST_REPEATED):
        raise BenchError(f"{answers} answers were for only {distinct} calls")
    return distinct / answers


@contextlib.asynccontextmanager
async def counting(contender: Contender, trial: Trial) -> AsyncIterator[Count]:
    """Counts with one small request, without reading the answers, to leave the CPU to the worker."""
    if contender.answers == "redis":
        async with Redis.from_url(trial.results) as redis:
            yield redis.dbsize
    else:
        async with AIOKafkaConsumer(bootstrap_servers=trial.kafka) as consumer:
            yield lambda: topics.size(consumer, trial, "replies")


async def verify(contender: Contender, trial: Trial, answered: int) -> float:
    """Checks a sample of a peer's answers, or all of toolfleet's. Returns the share that were not repeats.

    A toolfleet worker must still be running: it may owe an audit entry, or an answer for which a repeat was counted.
    """
    if contender.answers == "redis":
        await _verify_stored(trial)
        return 1
    wanted = answered if contender.kind == "toolfleet" else min(answered, PEER_SAMPLE)
    calls: set[int] = set()
    seen = 0
    async with contextlib.aclosing(topics.read(trial, "replies")) as replies:
        async for reply in replies:
            answer = orjson.loads(reply)
            seen += 1
            if answer.get("final", True):
                calls.add(number(answer))
            if len(calls) == wanted:
                break
    if contender.kind == "toolfleet":
        await _verify_audit(trial, wanted)
    elif contender.same_job:
        await _verify_audit(trial, answered)
        await _verify_records(trial, answered, calls)
        await _verify_commits(trial)
    return distinct_share(wanted, seen)


async def _verify_audit(trial: Trial, calls: int) -> None:
    deadline = time.monotonic() + topics.STALL_SECONDS
    async with AIOKafkaConsumer(bootstrap_servers=trial.kafka) as consumer:
        while (entries := await topics.size(consumer, trial, "audit")) < 2 * calls:
            if time.monotonic() > deadline:
                raise BenchError(f"{calls} calls left only {entries} audit entries")
            await asyncio.sleep(0.05)


async def _verify_records(trial: Trial, answered: int, sample: set[int]) -> None:
    async with Redis.from_url(trial.results) as redis:
        if (keys := await redis.dbsize()) < answered * (1 - MOST_REPEATED):
            raise BenchError(f"{answered} calls left only {keys} keys in Redis")
        for n in sample:
            entry = await redis.get(f"tenant-{partition_of(n)}:call-{n}")
            if not entry or orjson.loads(entry)["outcome"] != {"ok": True, "content": n}:
                raise BenchError(f"call {n} was answered, and its record is {entry!r}")


async def _verify_commits(trial: Trial) -> None:
    """It must commit, and never more calls than it has answered."""
    deadline = time.monotonic() + topics.STALL_SECONDS
    calls = topics.partitions(trial, "calls")
    async with AIOKafkaConsumer(
        bootstrap_servers=trial.kafka, group_id=trial.namespace, enable_auto_commit=False
    ) as consumer:
        while not (committed := sum([await consumer.committed(partition) or 0 for partition in calls])):
            if time.monotonic() > deadline:
                raise BenchError("it committed nothing")
            await asyncio.sleep(0.05)
        if committed > (answered := await topics.size(consumer, trial, "replies")):
            raise BenchError(f"it had committed {committed} calls and answered only {answered}")


async def _verify_stored(trial: Trial) -> None:
    async with Redis.from_url(trial.results, decode_responses=True) as redis:
        for key in (await redis.scan(count=PEER_SAMPLE))[1]:
            text = await (redis.lindex(key, 0) if await redis.type(key) == "list" else redis.get(key))
            stored = orjson.loads(text or "null")
            # taskiq and Celery wrap the value; Dramatiq does not.
            value = stored.get("return_value", stored.get("result")) if isinstance(stored, dict) else stored
            if not str(key).endswith(f"call-{value}"):
                raise BenchError(f"a wrong result under {key!r}: {stored}")
