"""Reads a topic outside any consumer group."""

from collections.abc import AsyncIterator, Iterable
from typing import Literal, Self

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaTimeoutError, TopicAuthorizationFailedError

from toolfleet.broker import connection
from toolfleet.broker.internals.consumer import client_of
from toolfleet.broker.internals.fetching import speed_up_fetches
from toolfleet.broker.polling import Poller
from toolfleet.broker.record import Partition, Record
from toolfleet.errors import SetupError
from toolfleet.retrying import until_it_works
from toolfleet.settings import Settings

log = structlog.get_logger()

_LOOK_FOR_PARTITIONS_MS = 2000


class Tail:
    """Its position is fixed on entry, so it sees whatever is written after that.

    `start` is "beginning", "end", a time in milliseconds, or an offset for each partition to read.
    Unless partitions are named, `follow` also reads those that are added later, from their beginning.
    """

    def __init__(
        self,
        settings: Settings,
        topic: str,
        start: Literal["beginning", "end"] | int | dict[int, int],
        partitions: Iterable[int] | None = None,
    ) -> None:
        self._settings = settings
        self._topic = topic
        self._start = start
        self._numbers = start if isinstance(start, dict) else partitions
        self._partition_count = 0
        self.beginnings: dict[Partition, int] = {}
        self.ends: dict[Partition, int] = {}
        self.refusal: SetupError | None = None
        """Why `follow` yields nothing, if that is for want of an ACL."""

    async def __aenter__(self) -> Self:
        await self._connect()
        try:
            try:
                offsets = await self._first_offsets()
            except KafkaTimeoutError:  # replacing a silent leader that was also the controller can outlast one request
                offsets = await self._first_offsets()
            self._assign(offsets)
        except BaseException as error:
            await connection.stop(self._consumer)
            if isinstance(error, connection.FAILURES):
                raise SetupError(f"cannot read {self._topic}: {error!r}; check Kafka and its ACLs") from error
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await connection.stop(self._consumer)

    async def _connect(self) -> None:
        options = connection.consumer_options(self._settings)
        if not self._numbers:
            options["metadata_max_age_ms"] = _LOOK_FOR_PARTITIONS_MS
        self._consumer = AIOKafkaConsumer(**options)
        await connection.start(self._consumer, self._settings)
        speed_up_fetches(self._consumer)

    def _assign(self, offsets: dict[Partition, int]) -> None:
        self._consumer.assign([TopicPartition(*partition) for partition in offsets])
        self._poller = Poller(self._consumer)
        for partition, offset in offsets.items():
            self._poller.seek(partition, offset)

    async def _first_offsets(self) -> dict[Partition, int]:
        await client_of(self._consumer).force_metadata_update()
        if (existing := self._consumer.partitions_for_topic(self._topic)) is None:
            raise connection.missing_topics(self._settings, [self._topic])
        self._partition_count = len(existing)
        wanted = [TopicPartition(self._topic, number) for number in sorted(self._numbers or existing)]
        self.ends = await self._consumer.end_offsets(wanted)
        if self._start == "end":
            return self.ends
        self.beginnings = await self._consumer.beginning_offsets(wanted)
        if isinstance(self._start, dict):
            return {where: max(self._start[where.partition], first) for where, first in self.beginnings.items()}
        if self._start == "beginning" or self.beginnings == self.ends:
            return self.beginnings
        found = await self._consumer.offsets_for_times(dict.fromkeys(wanted, max(0, int(self._start))))
        return {where: found[where].offset if found[where] else end for where, end in self.ends.items()}

    async def existing(self) -> AsyncIterator[list[Record]]:
        """The records that were there on entry, a batch at a time. Raises SetupError if Kafka stops answering."""
        quiet = 0
        while any(self._poller.positions[partition] < end for partition, end in self.ends.items()):
            try:
                batches = await self._poller.poll(1)
            except connection.FAILURES as error:
                raise SetupError(f"cannot read {self._topic}: {error!r}; check Kafka and its ACLs") from error
            if (quiet := 0 if batches else quiet + 1) > 30:
                raise connection.unreachable(self._settings)
            for partition, records in batches.items():
                if self._poller.positions[partition] > self.ends[partition]:
                    self._poller.seek(partition, self.ends[partition])  # later ones are left for follow()
                yield [record for record in records if record.offset < self.ends[partition]]

    async def follow(self) -> AsyncIterator[list[Record]]:
        """Every record from the position on, for ever, through outages."""
        while True:
            if not self._numbers:
                self._take_new_partitions()
            try:
                batches = await self._poller.poll(1)
            except connection.FAILURES as error:
                if isinstance(error, TopicAuthorizationFailedError):
                    self.refusal = connection.forbidden_topics(self._settings, [self._topic])
                log.warning("reconnecting to Kafka", topic=self._topic, cause=repr(error))
                await self._reconnect(error)
                continue
            for records in batches.values():
                self.refusal = None
                yield records

    def _take_new_partitions(self) -> None:
        count = len(self._consumer.partitions_for_topic(self._topic) or ())
        if count > self._partition_count:
            added = {Partition(self._topic, number): 0 for number in range(self._partition_count, count)}
            self._partition_count = count
            self._assign(self._poller.positions | added)

    async def _reconnect(self, cause: Exception) -> None:
        await connection.stop(self._consumer)
        await until_it_works(self._connect, cause, on=SetupError, seconds=0.5)
        self._assign(self._poller.positions)
