"""Writes records in batches, and keeps trying until Kafka has them or can never take them."""

import asyncio
from collections import deque
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import structlog
from aiokafka import AIOKafkaProducer, errors
from aiokafka.partitioner import murmur2
from aiokafka.producer.message_accumulator import BatchBuilder

from toolfleet.broker import connection
from toolfleet.broker.internals import closed_transport
from toolfleet.broker.record import Headers
from toolfleet.settings import Settings

log = structlog.get_logger()
closed_transport.guard()  # here, since every program that stays connected has a writer

_BATCH_BYTES = 256_000
_ZSTD = 4
_REFRESH_GAP_SECONDS = 0.1
_RETRY_SECONDS = 0.25
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)


@dataclass(frozen=True, slots=True)
class Rejection:
    """Why sending the same record again is no use until somebody changes the topic."""

    cause: str
    too_large: bool = False


# Shared by all the records of a batch: None once Kafka has them. Cancelling one would cancel it for all.
Ack = asyncio.Future[Rejection | None]


@lru_cache(maxsize=32_768)
def key_hash(key: bytes) -> int:
    return int(murmur2(key)) & 0x7FFFFFFF


class Writer:
    """One task for each partition with records waiting, so that one stuck partition holds up no other.

    Kafka's idempotence is off: duplicates are part of the contract, and with it one rejected batch wedges a partition.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._lanes: dict[tuple[str, int], deque[tuple[Any, Ack]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._sizes: dict[str, int] = {}
        self._next_refresh: asyncio.Task[bool] | None = None
        self._refreshed_at = 0.0
        self._failing = False

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        self._producer = AIOKafkaProducer(**connection.options(self._settings), acks="all", metadata_max_age_ms=60_000)
        self._producer.client.cluster.add_listener(self._learn_topics)
        await connection.start(self._producer, self._settings)
        if not await self.refresh():
            await connection.stop(self._producer)
            raise connection.unreachable(self._settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in [*self._tasks, *filter(None, [self._next_refresh])]:
            task.cancel()
        await connection.stop(self._producer)

    def _learn_topics(self, cluster: Any) -> None:
        self._sizes.update(dict.fromkeys(self._sizes, 0))
        self._sizes.update({topic: len(cluster.partitions_for_topic(topic)) for topic in cluster.topics()})

    def partitions(self, topic: str) -> int:
        """How many partitions a topic had when last seen, or 0 if it was not there."""
        return self._sizes.get(topic, 0)

    def partition_for(self, topic: str, key: bytes) -> int:
        """Where Kafka's Java client would put this key."""
        return key_hash(key) % (self._sizes.get(topic) or 1)

    def require(self, *topics: str) -> None:
        if missing := [topic for topic in topics if not self.partitions(topic)]:
            raise connection.missing_topics(self._settings, missing)

    async def refresh(self) -> bool:
        """Read the list of topics anew, and say whether Kafka answered. Callers share a reading yet to begin."""
        if self._next_refresh is None:
            self._next_refresh = asyncio.create_task(self._refresh())
        return await asyncio.shield(self._next_refresh)

    async def _refresh(self) -> bool:
        await asyncio.sleep(max(0, self._refreshed_at + _REFRESH_GAP_SECONDS - self._loop.time()))
        self._next_refresh, self._refreshed_at = None, self._loop.time()
        # This client never names a topic, so it is told of all, and never asks a broker to create one.
        return bool(await self._producer.client.force_metadata_update())

    def send(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> Ack:
        lane = self._lanes.get((topic, partition))
        if lane is None:
            lane = self._lanes[topic, partition] = deque()
            task = self._loop.create_task(self._drain(topic, partition, lane))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        elif lane:
            batch, ack = lane[-1]
            # Past BatchBuilder's own append, whose wrapping costs more than the encoding.
            if batch._builder.append(batch._relative_offset, timestamp, key, value, list(headers)):
                batch._relative_offset += 1
                return ack
        # A record that came compressed may fit no topic as it is.
        batch = BatchBuilder(_BATCH_BYTES, _ZSTD if value and len(value) > _BATCH_BYTES else 0)
        batch.append(timestamp=timestamp, key=key, value=value, headers=list(headers))
        ack = self._loop.create_future()
        lane.append((batch, ack))
        return ack

    async def _drain(self, topic: str, partition: int, lane: deque[tuple[Any, Ack]]) -> None:
        while lane:
            batch, ack = lane.popleft()
            rejection = await self._deliver(topic, partition, batch)
            if not ack.done():
                ack.set_result(rejection)
        del self._lanes[topic, partition]

    async def _deliver(self, topic: str, partition: int, batch: Any) -> Rejection | None:
        while True:
            try:
                if partition >= self.partitions(topic):
                    if not await self.refresh():
                        raise errors.KafkaConnectionError("no broker answers")
                    if partition >= self.partitions(topic):
                        return Rejection(f"{topic} does not exist, or has no partition {partition}")
                await (await self._producer.send_batch(batch, topic, partition=partition))
            except _TOO_LARGE:
                return Rejection(f"the record is larger than the max.message.bytes of {topic}", too_large=True)
            except connection.FAILURES as error:
                if isinstance(error, errors.BrokerResponseError) and not error.retriable and error.errno > 0:
                    return Rejection(f"{topic} refused the record: {type(error).__name__}")
                if not self._failing:
                    log.warning("cannot write to Kafka; trying until it works", topic=topic, cause=repr(error))
                self._failing = True
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self._failing = False
                return None

    async def watch(self) -> None:
        """Raises if aiokafka's sender dies, after which every write would fail for good."""
        await asyncio.wait([self._producer._sender.sender_task])
        raise RuntimeError("the Kafka producer stopped")
