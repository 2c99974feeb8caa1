"""Topics, a group member, and a way to change what Kafka answers."""

import asyncio
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaClient
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from tests.support.waiting import PATIENCE, eventually
from toolfleet.broker import Partition
from toolfleet.broker.group import Group
from toolfleet.broker.tail import Tail


class Topic:
    def __init__(self, settings, name, partitions, config):
        self.name, self._settings = name, settings
        self.admin = AdminClient({"bootstrap.servers": settings.kafka})
        config = {key.replace("_", "."): str(value) for key, value in config.items()}
        self.admin.create_topics([NewTopic(name, partitions, config=config)])[name].result()
        self._wait_for(partitions)

    def grow(self, partitions):
        self.admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self._wait_for(partitions)

    def delete(self):
        self.admin.delete_topics([self.name])[self.name].result()

    def _wait_for(self, count):
        def listed():
            topic = self.admin.list_topics(timeout=PATIENCE).topics.get(self.name)
            return topic and len(topic.partitions) == count

        def led():
            wanted = {TopicPartition(self.name, number): OffsetSpec.latest() for number in range(count)}
            try:
                return [answer.result() for answer in self.admin.list_offsets(wanted).values()]
            except KafkaException:
                return None

        eventually(lambda: listed() and led(), f"{count} partitions with leaders")
        self.partitions = [Partition(self.name, number) for number in range(count)]

    async def records(self, partition=0):
        async with Tail(self._settings, self.name, "beginning", [partition]) as tail:
            return [record async for records in tail.existing() for record in records]

    async def values(self, partition=0):
        return [record.value for record in await self.records(partition)]


class Member:
    """Commits what is put in `finished`."""

    def __init__(self):
        self.assignments = asyncio.Queue()
        self.values = asyncio.Queue()
        self.finished = {}
        self.stored = {}

    def assigned(self, commits):
        self.assignments.put_nowait(dict(commits))
        return {partition: commit.offset if commit else 0 for partition, commit in commits.items()}

    def received(self, partition, records, position, end):
        for record in records:
            self.values.put_nowait(record.value)

    def uncommitted(self):
        return {
            partition: commit for partition, commit in self.finished.items() if self.stored.get(partition) != commit
        }

    def committed(self, commits):
        self.stored |= commits


@asynccontextmanager
async def running(settings, topic, member):
    """A group and the task that runs it."""
    group = Group(settings, f"{settings.namespace}.workers", [topic.name], member)
    task = asyncio.create_task(group.run())
    try:
        yield group, task
    finally:
        task.cancel()
        await asyncio.wait([task])


def intercept(monkeypatch, kind, handle):
    """`await handle(request, send)` answers each request of this kind. `await send()` gives Kafka's own answer."""
    real = AIOKafkaClient.send

    async def send(client, node, request, **options):
        if isinstance(request, kind):
            return await handle(request, lambda: real(client, node, request, **options))
        return await real(client, node, request, **options)

    monkeypatch.setattr(AIOKafkaClient, "send", send)
