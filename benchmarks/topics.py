"""Filling and reading topics, before and after the timed part."""

from collections.abc import Iterable

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic

from benchmarks.trial import PARTITIONS, Trial


def tenant(n: int) -> str:
    return f"tenant-{n % PARTITIONS}"


def request(n: int) -> dict[str, object]:
    return {"id": f"call-{n}", "tenant": tenant(n), "tool": "work", "arguments": {"n": n}, "allow_writes": True}


def partitions(trial: Trial, name: str) -> list[TopicPartition]:
    return [TopicPartition(trial.topic(name), number) for number in range(PARTITIONS)]


async def create(trial: Trial, *names: str) -> None:
    admin = AIOKafkaAdminClient(bootstrap_servers=trial.kafka)
    await admin.start()
    try:
        await admin.create_topics([NewTopic(trial.topic(name), PARTITIONS, 1) for name in names])
    finally:
        await admin.close()


async def fill(trial: Trial, values: Iterable[bytes]) -> None:
    """Writes the backlog, one tenant to a partition."""
    async with AIOKafkaProducer(bootstrap_servers=trial.kafka, enable_idempotence=True, linger_ms=20) as producer:
        for n, value in enumerate(values):
            await producer.send(trial.topic("calls"), value, key=tenant(n).encode(), partition=n % PARTITIONS)


async def read(trial: Trial, name: str) -> list[bytes]:
    async with AIOKafkaConsumer(bootstrap_servers=trial.kafka, auto_offset_reset="earliest") as consumer:
        consumer.assign(partitions(trial, name))
        total = sum((await consumer.end_offsets(partitions(trial, name))).values())
        values: list[bytes] = []
        while len(values) < total:
            for records in (await consumer.getmany(timeout_ms=1000)).values():
                values += [record.value for record in records]
        return values
