"""Reads a topic outside any consumer group."""

import asyncio
from bisect import bisect_left
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, Self

import structlog
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaTimeoutError, OffsetOutOfRangeError, TopicAuthorizationFailedError

from toolfleet.broker import connection
from toolfleet.broker.internals import sifting
from toolfleet.broker.internals.consumer import client_of
from toolfleet.broker.internals.fetching import speed_up_fetches
from toolfleet.broker.polling import Poller
from toolfleet.broker.record import Partition, Record
from toolfleet.errors import SetupError
from toolfleet.retrying import until_it_works
from toolfleet.settings import Settings

log = structlog.get_logger()

_LOOK_FOR_PARTITIONS_MS = 2000
_FETCH_TRIES = 6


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
        self.starts: dict[Partition, int] = {}
        self.ends: dict[Partition, int] = {}
        self.refusal: SetupError | None = None
        """Set while `follow` yields nothing because an ACL is missing."""

    async def __aenter__(self) -> Self:
        await self._connect()
        try:
            try:
                offsets = await self._first_offsets()
            except KafkaTimeoutError:  # replacing a silent leader that was also the controller can outlast one request
                offsets = await self._first_offsets()
            self.starts = dict(offsets)
            self._assign(offsets)
        except BaseException as error:
            await connection.stop(self._consumer)
            if isinstance(error, connection.FAILURES):
                raise self._failure(error) from error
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
            batches = await self._poll()
            if (quiet := 0 if batches else quiet + 1) > 30:
                raise connection.unreachable(self._settings)
            for partition, records in batches.items():
                if self._poller.positions[partition] > self.ends[partition]:
                    self._poller.seek(partition, self.ends[partition])  # later ones are left for follow()
                yield [record for record in records if record.offset < self.ends[partition]]

    async def move_ends(self) -> None:
        """Let `existing` go on to the records that are there now."""
        with self._reporting():
            self.ends = await self._consumer.end_offsets([TopicPartition(*partition) for partition in self.ends])

    async def at(self, places: Collection[tuple[int, int]]) -> AsyncIterator[list[Record]]:
        """Of `existing`, the records at these (partition, offset), without reading the stretches between them."""
        wanted = {where: sorted(offset for number, offset in places if number == where[1]) for where in self.ends}

        def skip_ahead() -> None:
            for where, offsets in wanted.items():
                position, end = self._poller.positions[where], self.ends[where]
                following = offsets[index] if (index := bisect_left(offsets, position)) < len(offsets) else end
                if min(following, end) > position:
                    self._poller.seek(where, min(following, end))

        skip_ahead()
        async for records in self.existing():
            yield [record for record in records if (record.partition, record.offset) in places]
            skip_ahead()

    async def offsets_at(self, milliseconds: int) -> dict[Partition, int]:
        """The offset of each partition's first record from that time on, or else its end."""
        wanted = {TopicPartition(*partition): max(0, milliseconds) for partition in self.ends}
        with self._reporting():
            found = await self._consumer.offsets_for_times(wanted) if wanted else {}
        return {where: min(found[where].offset, end) if found[where] else end for where, end in self.ends.items()}

    async def first_time(self, number: int) -> int | None:
        """The time of this partition's oldest record, if the broker can tell."""
        with self._reporting():
            (found,) = (await self._consumer.offsets_for_times({TopicPartition(self._topic, number): 0})).values()
        return found.timestamp if found else None

    async def sift(
        self, partition: Partition, offsets: range, may_hold: Callable[[bytes], bool]
    ) -> AsyncGenerator[sifting.Sifted]:
        """The records at these offsets whose values pass a test. After this, only `sift` can read."""
        self._consumer.pause(*self._consumer.assignment())  # or each fetch would wait behind a long poll
        failures = 0
        while offsets:
            try:
                data = await sifting.fetch(client_of(self._consumer), partition, offsets.start)
                if (sifted := sifting.sift(data, partition, offsets, may_hold)).next_offset == offsets.start:
                    raise KafkaTimeoutError("a fetch brought no record")
            except connection.FAILURES as error:
                if (failures := failures + 1) == _FETCH_TRIES or isinstance(error, TopicAuthorizationFailedError):
                    raise self._failure(error) from error
                offsets = await self._after_failure(partition, offsets, error)
                continue
            offsets, failures = range(sifted.next_offset, offsets.stop), 0
            yield sifted

    async def _after_failure(self, partition: Partition, offsets: range, error: Exception) -> range:
        with suppress(*connection.FAILURES):  # the next fetch will tell
            if isinstance(error, OffsetOutOfRangeError):  # the topic's retention has overtaken the reader
                (first,) = (await self._consumer.beginning_offsets([TopicPartition(*partition)])).values()
                return range(max(first, offsets.start), offsets.stop)
            await asyncio.sleep(0.5)
            await client_of(self._consumer).force_metadata_update()
        return offsets

    async def probe(self) -> None:
        """Raises Forbidden if we may not read. Entering needs only the right to describe."""
        await self._poll()

    async def _poll(self) -> dict[Partition, list[Record]]:
        with self._reporting():
            return await self._poller.poll(1)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except connection.FAILURES as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> SetupError:
        kind = connection.Forbidden if isinstance(error, TopicAuthorizationFailedError) else SetupError
        return kind(f"cannot read {self._topic}: {error!r}; check Kafka and its ACLs")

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
