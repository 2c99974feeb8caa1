"""Trials that time single calls, with one plain aiokafka caller for every contender."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks import answers, topics
from benchmarks.contenders import TOOLFLEET, Contender
from benchmarks.figures import BenchError, Figures, between, percentile
from benchmarks.rig import QUIET_REPLIES, Rig
from benchmarks.trial import Trial


class Caller:
    def __init__(
        self,
        topic: str,
        producer: AIOKafkaProducer,
        replies: AIOKafkaConsumer,
        message: Callable[[int], topics.Message],
    ) -> None:
        self._topic, self._producer, self._replies, self._message = topic, producer, replies, message
        self._sent: list[float] = []

    async def call(self, calls: int, per_second: float) -> list[float]:
        """Sends on a fixed schedule, whether or not replies come, and returns each round trip in milliseconds."""
        numbers = range(len(self._sent), len(self._sent) + calls)
        try:
            async with asyncio.timeout(calls / per_second + topics.STALL_SECONDS):
                _, trips = await asyncio.gather(self._send(numbers, per_second), self._receive(numbers))
        except TimeoutError:
            raise BenchError(f"a call had no reply after {topics.STALL_SECONDS} s") from None
        return trips

    async def _send(self, numbers: range, per_second: float) -> None:
        start = time.perf_counter()
        for turn, n in enumerate(numbers):
            partition, key, value = self._message(n)
            await asyncio.sleep(start + turn / per_second - time.perf_counter())
            # Not the time that was due: the timer's coarseness would add the same to everybody and flatter the ratio.
            self._sent.append(time.perf_counter())
            await self._producer.send(self._topic, value, key=key, partition=partition)

    async def _receive(self, numbers: range) -> list[float]:
        trips: dict[int, float] = {}
        while len(trips) < len(numbers):
            record = await self._replies.getone()
            now, answer = time.perf_counter(), orjson.loads(record.value)
            if answer.get("final", True) and (n := answers.number(answer)) in numbers:
                trips.setdefault(n, (now - self._sent[n]) * 1000)
        return list(trips.values())


@contextlib.asynccontextmanager
async def _caller(trial: Trial, replies: str, message: Callable[[int], topics.Message]) -> AsyncIterator[Caller]:
    async with (
        AIOKafkaProducer(bootstrap_servers=trial.kafka, acks="all") as producer,
        AIOKafkaConsumer(bootstrap_servers=trial.kafka, auto_offset_reset="earliest") as consumer,
    ):
        consumer.assign(topics.partitions(trial, replies))
        yield Caller(trial.topic("calls"), producer, consumer, message)


async def round_trip(rig: Rig, contender: Contender, tool: str) -> Figures:
    async with (
        rig.trial("noop", 0) as trial,
        _caller(trial, "replies", lambda n: topics.request(n, "steady", 0, tool=tool)) as caller,
    ):
        with rig.workers(contender, trial) as workers:
            await rig.joined(trial, workers)
            await caller.call(100, per_second=200)
            start = rig.sample(0, workers)
            trips = await caller.call(500, per_second=200)
            worker_us = between(start, rig.sample(len(trips), workers))["worker_us"]
    return {"p50_ms": percentile(trips, 50), "p99_ms": percentile(trips, 99), "worker_us": worker_us}


async def quiet_tenant(rig: Rig) -> Figures:
    """The flood takes 25 s at this concurrency, so it outlasts the quiet calls unless they had to wait for it."""
    async with rig.trial("sleep", 50_000) as trial:
        reply_to = trial.topic(QUIET_REPLIES)  # So that the caller need not read the flood's replies.
        async with _caller(trial, QUIET_REPLIES, lambda n: topics.request(n, "quiet", 0, reply_to=reply_to)) as caller:
            with rig.workers(TOOLFLEET, trial, "--concurrency 200") as workers:
                await rig.joined(trial, workers)
                await topics.fill(trial, lambda n: topics.request(n, "flood", 0))
                [first] = await caller.call(1, per_second=50)
                later = await caller.call(200, per_second=50)
    return {"first_ms": first, "p50_ms": percentile(later, 50), "p99_ms": percentile(later, 99)}
