"""The records that wait in a pool's topics, as somebody outside its consumer group sees them."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Self

from aiokafka import AIOKafkaConsumer, TopicPartition

from toolfleet.broker import connection
from toolfleet.broker.internals.admin import Admin
from toolfleet.broker.record import Record
from toolfleet.broker.tail import Tail
from toolfleet.broker.topics import Topics
from toolfleet.broker.writer import Writer
from toolfleet.errors import SetupError
from toolfleet.settings import Settings


class PoolBacklogs:
    """Counts from the commits, so it includes finished records behind an unfinished one. Raises SetupError."""

    def __init__(self, writer: Writer, settings: Settings) -> None:
        self._writer = writer
        self._settings = settings

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._admin = Admin(**connection.options(self._settings))
            await connection.start(self._admin, self._settings)
            stack.push_async_callback(connection.stop, self._admin)
            # Made only now, since a consumer that is never stopped logs an error, even if it never started.
            self._consumer = AIOKafkaConsumer(**connection.consumer_options(self._settings))
            await connection.start(self._consumer, self._settings)
            stack.push_async_callback(connection.stop, self._consumer)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def count(self, pool: str) -> int:
        return sum(map(len, (await self._uncommitted(pool)).values()))

    async def take(self, pool: str) -> AsyncIterator[list[Record]]:
        """Every waiting record. Once the last has been dealt with, they are committed. The pool must have no worker."""
        left = {place: offsets for place, offsets in (await self._uncommitted(pool)).items() if offsets}
        done: dict[TopicPartition, int] = {}
        for topic in {place.topic for place in left}:
            starts = {place.partition: offsets.start for place, offsets in left.items() if place.topic == topic}
            async with Tail(self._settings, topic, starts) as tail:
                async for records in tail.existing():
                    yield records
            done |= {TopicPartition(*place): end for place, end in tail.ends.items()}
        if done:
            await self._commit(pool, done)

    async def _commit(self, pool: str, offsets: dict[TopicPartition, int]) -> None:
        group = Topics(self._settings.namespace, pool=pool).group
        consumer = AIOKafkaConsumer(**connection.consumer_options(self._settings), group_id=group)
        await connection.start(consumer, self._settings)
        try:
            with _reporting(pool):
                consumer.assign(list(offsets))
                await consumer.commit(offsets)
        finally:
            await connection.stop(consumer)

    async def _uncommitted(self, pool: str) -> dict[TopicPartition, range]:
        topics = Topics(self._settings.namespace, pool=pool)
        places = [TopicPartition(name, n) for name in topics.for_workers for n in range(self._writer.partitions(name))]
        if not places:
            return {}
        with _reporting(pool):
            commits = await self._admin.list_consumer_group_offsets(topics.group, partitions=places)
            firsts, ends = await self._consumer.beginning_offsets(places), await self._consumer.end_offsets(places)
        return {at: range(max(firsts[at], commits[at].offset if at in commits else 0), ends[at]) for at in places}


@contextmanager
def _reporting(pool: str) -> Iterator[None]:
    try:
        yield
    except connection.FAILURES as error:
        raise SetupError(f"cannot use the offsets of the pool {pool}: {error!r}; check Kafka and its ACLs") from error
