"""Trials that time single calls, with one plain aiokafka caller for every contender."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks import answers, topics
from benchmarks.contenders import Contender
from benchmarks.figures import BenchError, Figures, between, percentile
from benchmarks.rig import Rig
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
        trips, unanswered = await self.try_calls(calls, per_second, topics.STALL_SECONDS)
        if unanswered:
            raise BenchError(f"a call had no reply after {topics.STALL_SECONDS} s")
        return trips

    async def try_calls(self, calls: int, per_second: float, patience: float) -> tuple[list[float], list[float]]:
        """The round trips, and how long each other call had waited `patience` seconds after the last was due."""
        numbers = range(len(self._sent), len(self._sent) + calls)
        trips: dict[int, float] = {}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(calls / per_second + patience):
                await asyncio.gather(self._send(numbers, per_second), self._receive(numbers, trips))
        if len(self._sent) < numbers.stop:
            raise BenchError("Kafka did not take all the calls in time")
        now = time.perf_counter()
        return list(trips.values()), [(now - self._sent[n]) * 1000 for n in numbers if n not in trips]

    async def _send(self, numbers: range, per_second: float) -> None:
        start = time.perf_counter()
        for turn, n in enumerate(numbers):
            partition, key, value = self._message(n)
            await asyncio.sleep(start + turn / per_second - time.perf_counter())
            # Not the time that was due: the timer's coarseness would add the same to everybody and flatter the ratio.
            self._sent.append(time.perf_counter())
            await self._producer.send(self._topic, value, key=key, partition=partition)

    async def _receive(self, numbers: range, trips: dict[int, float]) -> None:
        while len(trips) < len(numbers):
            record = await self._replies.getone()
            now, answer = time.perf_counter(), orjson.loads(record.value)
            if answer.get("final", True) and (n := answers.number(answer)) in numbers:
                trips.setdefault(n, (now - self._sent[n]) * 1000)


@contextlib.asynccontextmanager
async def calling(trial: Trial, replies: str, message: Callable[[int], topics.Message]) -> AsyncIterator[Caller]:
    async with (
        AIOKafkaProducer(bootstrap_servers=trial.kafka, acks="all") as producer,
        AIOKafkaConsumer(bootstrap_servers=trial.kafka, auto_offset_reset="earliest") as consumer,
    ):
        consumer.assign(topics.partitions(trial, replies))
        yield Caller(trial.topic("calls"), producer, consumer, message)


async def round_trip(rig: Rig, contender: Contender, tool: str) -> Figures:
    async with (
        rig.trial("noop", 0) as trial,
        calling(trial, "replies", lambda n: topics.request(n, "steady", 0, tool=tool)) as caller,
    ):
        with rig.workers(contender, trial) as workers:
            await rig.joined(trial, workers)
            await caller.call(100, per_second=200)
            start = rig.sample(0, workers)
            trips = await caller.call(500, per_second=200)
            worker_us = between(start, rig.sample(len(trips), workers))["worker_us"]
    return {"p50_ms": percentile(trips, 50), "p99_ms": percentile(trips, 99), "worker_us": worker_us}
