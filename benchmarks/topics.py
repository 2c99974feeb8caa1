"""Filling and reading topics."""

from collections.abc import AsyncGenerator, Callable

import orjson
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

from benchmarks.figures import BenchError
from benchmarks.trial import PARTITIONS, Trial, partition_of

STALL_SECONDS = 60

Message = tuple[int, bytes, bytes]
"""Partition, key and value."""


def request(n: int, tenant: str | None = None, partition: int | None = None, **fields: object) -> Message:
    """A call of the `write` tool. Unless told otherwise, each partition has a tenant of its own."""
    partition = partition_of(n) if partition is None else partition
    tenant = tenant or f"tenant-{partition}"
    value = {"id": f"call-{n}", "tenant": tenant, "tool": "work", "arguments": {"n": n}, "allow_writes": True}
    return partition, tenant.encode(), orjson.dumps(value | fields)


def taskiq_message(n: int) -> Message:
    partition, key, _ = request(n)
    value = {"task_id": f"call-{n}", "task_name": "work", "labels": {}, "args": [], "kwargs": {"n": n}}
    return partition, key, orjson.dumps(value)


def partitions(trial: Trial, name: str) -> list[TopicPartition]:
    return [TopicPartition(trial.topic(name), number) for number in range(PARTITIONS)]


async def fill(trial: Trial, message: Callable[[int], Message]) -> None:
    """Writes the trial's calls in whole batches, and returns once Kafka has them all."""
    topic = trial.topic("calls")
    async with AIOKafkaProducer(bootstrap_servers=trial.kafka, acks="all", max_batch_size=64 << 10) as producer:
        batches = [producer.create_batch() for _ in range(PARTITIONS)]
        sent = []
        for n in range(trial.calls):
            partition, key, value = message(n)
            while batches[partition].append(key=key, value=value, timestamp=None) is None:
                sent.append(await producer.send_batch(batches[partition], topic, partition=partition))
                batches[partition] = producer.create_batch()
        for partition, batch in enumerate(batches):
            if batch.record_count():
                sent.append(await producer.send_batch(batch, topic, partition=partition))
        for acknowledgement in sent:
            await acknowledgement


async def size(consumer: AIOKafkaConsumer, trial: Trial, name: str) -> int:
    return sum((await consumer.end_offsets(partitions(trial, name))).values())


async def read(trial: Trial, name: str) -> AsyncGenerator[bytes]:
    """Every record from the start, waiting for more until the caller has enough."""
    async with AIOKafkaConsumer(bootstrap_servers=trial.kafka, auto_offset_reset="earliest") as consumer:
        consumer.assign(partitions(trial, name))
        while batches := await consumer.getmany(timeout_ms=STALL_SECONDS * 1000):
            for records in batches.values():
                for record in records:
                    yield record.value
    raise BenchError(f"some calls had no record on {name} after {STALL_SECONDS} s")
