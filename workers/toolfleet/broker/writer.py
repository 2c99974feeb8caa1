"""Writes records in batches, and keeps trying until Kafka has them or can never take them."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Self

import structlog
from aiokafka import errors
from aiokafka.partitioner import murmur2

from toolfleet.background import Background
from toolfleet.broker import connection
from toolfleet.broker.batch import Ack, Batch
from toolfleet.broker.internals import closed_transport
from toolfleet.broker.internals.producing import ProducingClient
from toolfleet.broker.record import Headers, Partition
from toolfleet.broker.rejection import Rejection, doubts_leader, error_name, rejection_for
from toolfleet.retrying import until_it_works
from toolfleet.settings import Settings

__all__ = ["Ack", "Rejection", "Writer", "key_hash"]

log = structlog.get_logger()
closed_transport.guard()  # here, since every program that stays connected has a writer

_BATCH_BYTES = 256_000
_REQUEST_BYTES = 1_000_000  # a single batch may be larger
_REFRESH_GAP_SECONDS = 0.1
_RETRY_SECONDS = 0.1


@lru_cache(maxsize=32_768)
def key_hash(key: bytes) -> int:
    return int(murmur2(key)) & 0x7FFFFFFF


@dataclass(slots=True)
class _Backlog:
    """The batches that Kafka has yet to answer for one partition. Only the first is ever sent, which keeps the order.

    A backlog is in one place at a time: in its leader's queue, in a request, or with a task that will queue it again.
    """

    partition: Partition
    batches: deque[Batch]


class Writer:
    """Each leader gets one request at a time, with a batch from each of its partitions that has records waiting.

    A partition that fails waits for its retry outside the leader's queue, so that it holds up no other.
    Kafka's idempotence is off: duplicates are part of the contract, and with it one rejected batch wedges a partition.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._backlogs: dict[tuple[str, int], _Backlog] = {}
        self._queues: dict[int, deque[_Backlog]] = {}  # by leader; each has a task that empties it
        self._background = Background(connection.log_unexpected)
        self._sizes: dict[str, int] = {}
        self._batch_bytes: dict[str, int] = {}  # for the topics that have refused a batch of the usual size
        self._next_refresh: asyncio.Task[bool] | None = None
        self._refreshed_at = 0.0
        self._failing: set[Partition] = set()

    async def __aenter__(self) -> Self:
        self._client = ProducingClient(**connection.options(self._settings), metadata_max_age_ms=60_000)
        self._client.cluster.add_listener(self._learn_topics)
        await connection.start(self._client, self._settings)
        self._client.when_metadata_task_ends(self._background.check)
        if not await self.refresh():
            await connection.stop(self._client)
            raise connection.unreachable(self._settings)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._background.cancel()
        await connection.stop(self._client)

    async def watch(self) -> None:
        """Raises the first unexpected exception in the writer's tasks, which is also logged when it happens."""
        await self._background.watch()

    def _learn_topics(self, cluster: Any) -> None:
        self._sizes.update(dict.fromkeys(self._sizes, 0))
        self._sizes.update({topic: len(cluster.partitions_for_topic(topic)) for topic in cluster.topics()})
        self._batch_bytes.clear()  # somebody may have raised a topic's limit

    def partitions(self, topic: str) -> int:
        """How many partitions a topic had when last seen, or 0 if it was not there."""
        return self._sizes.get(topic, 0)

    def topics(self) -> list[str]:
        return [topic for topic, size in self._sizes.items() if size]

    def partition_for(self, topic: str, key: bytes) -> int:
        """Where Kafka's Java client would put this key."""
        return key_hash(key) % (self._sizes.get(topic) or 1)

    def require(self, *topics: str) -> None:
        if missing := [topic for topic in topics if not self.partitions(topic)]:
            raise connection.missing_topics(self._settings, missing)

    async def refresh(self) -> bool:
        """Read the list of topics anew, and say whether Kafka answered. Calls that overlap may share a request."""
        if self._next_refresh is None:
            self._next_refresh = self._background.start(self._refresh())
        return await asyncio.shield(self._next_refresh)

    async def _refresh(self) -> bool:
        await asyncio.sleep(max(0, self._refreshed_at + _REFRESH_GAP_SECONDS - time.monotonic()))
        self._next_refresh, self._refreshed_at = None, time.monotonic()
        # This client never names a topic, so it is told of all, and never asks a broker to create one.
        return bool(await self._client.force_metadata_update())

    def send(
        self,
        topic: str,
        partition: int,
        key: bytes | None,
        value: bytes | None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> Ack:
        """Queue a record. Those that are sent in one tick of the event loop leave together."""
        backlog = self._backlogs.get((topic, partition))
        if backlog and (ack := backlog.batches[-1].add(key, value, headers, timestamp)) is not None:
            return ack
        # A record that came compressed may fit no topic as it is.
        large = value is not None and len(value) > _BATCH_BYTES
        compression = self._settings.kafka_compression if large else "none"
        batch = Batch(self._batch_bytes.get(topic, _BATCH_BYTES), compression=compression)
        batch.add(key, value, headers, timestamp)
        if large:
            batch.seal()  # now, so that only the compressed bytes wait in memory
        if backlog:
            backlog.batches.append(batch)
        else:
            backlog = self._backlogs[topic, partition] = _Backlog(Partition(topic, partition), deque([batch]))
            self._queue(backlog)
        return batch.acks[0]

    def _leader(self, backlog: _Backlog) -> int | None:
        leader: int | None = self._client.cluster.leader_for_partition(backlog.partition)
        return None if leader == -1 else leader

    def _queue(self, backlog: _Backlog) -> None:
        """Line up a backlog's next batch, or forget the backlog if it has none."""
        if not backlog.batches:
            del self._backlogs[backlog.partition]
        elif (leader := self._leader(backlog)) is None:
            self._background.start(self._queue_when_led(backlog))
        elif leader in self._queues:
            self._queues[leader].append(backlog)
        else:
            self._queues[leader] = deque([backlog])
            self._background.start(self._drain(leader))

    async def _drain(self, leader: int) -> None:
        queue = self._queues[leader]
        while queue:
            await self._write(leader, queue)
        del self._queues[leader]

    async def _write(self, leader: int, queue: deque[_Backlog]) -> None:
        """Send one request for the backlogs at the front of the queue."""
        backlogs = [queue.popleft()]
        try:
            room = _REQUEST_BYTES - len(backlogs[0].batches[0].seal())
            while queue and (room := room - len(queue[0].batches[0].seal())) >= 0:
                backlogs.append(queue.popleft())
            firsts = {backlog.partition: backlog.batches[0].seal() for backlog in backlogs}
            answers = await self._client.produce(leader, firsts)
            codes = [answers[backlog.partition] for backlog in backlogs]
        except Exception as error:
            if not isinstance(error, connection.FAILURES):
                # Retried all the same: Kafka may have the records, so a Rejection could be false.
                self._background.fail(error)
            # The rest of the queue goes too, or it would wait for the same broker after another has taken over.
            for backlog in [*backlogs, *queue]:
                self._background.start(self._retry(backlog, repr(error), refresh=True))
            queue.clear()
        else:
            for backlog, code in zip(backlogs, codes, strict=True):
                self._answered(backlog, code)

    def _answered(self, backlog: _Backlog, code: int) -> None:
        topic = backlog.partition.topic
        rejection = rejection_for(topic, code) if code else None
        if code and not rejection:
            self._background.start(self._retry(backlog, error_name(code), refresh=doubts_leader(code)))
            return
        batch = backlog.batches[0]
        if rejection and rejection.too_large and len(batch.acks) > 1:
            # Kafka's limit is on the batch, so only a record that was sent alone is known to be too large.
            backlog.batches.popleft()
            backlog.batches.extendleft(reversed(batch.halves()))
            self._batch_bytes[topic] = min(len(batch.seal()) // 2, self._batch_bytes.get(topic, _BATCH_BYTES))
        else:
            self._settle(backlog, rejection)
        self._queue(backlog)

    def _settle(self, backlog: _Backlog, rejection: Rejection | None) -> None:
        backlog.batches.popleft().settle(rejection)
        self._failing.discard(backlog.partition)

    async def _retry(self, backlog: _Backlog, cause: str, *, refresh: bool) -> None:
        self._note_failure(backlog, cause)
        await asyncio.sleep(_RETRY_SECONDS)
        if refresh:
            await self.refresh()
        self._queue(backlog)

    async def _queue_when_led(self, backlog: _Backlog) -> None:
        look = partial(self._look_for_leader, backlog)
        try:
            await look()
        except connection.FAILURES as error:
            self._note_failure(backlog, repr(error))
            await until_it_works(look, error, on=connection.FAILURES, seconds=_RETRY_SECONDS)
        self._queue(backlog)

    async def _look_for_leader(self, backlog: _Backlog) -> None:
        """Raises if the partition has no leader for now. If it does not exist, its records are rejected."""
        # Records sent from here on may be for a topic that is newer than the answer, so they are judged by a later one.
        backlog.batches[-1].seal()
        count = len(backlog.batches)
        if not await self.refresh():
            raise errors.KafkaConnectionError("no broker answers")
        topic, number = backlog.partition
        if not 0 <= number < self.partitions(topic):
            for _ in range(count):
                self._settle(backlog, Rejection(f"{topic} does not exist, or has no partition {number}"))
        elif self._leader(backlog) is None:
            raise errors.LeaderNotAvailableError

    def _note_failure(self, backlog: _Backlog, cause: str) -> None:
        if not self._failing:
            log.warning("cannot write to Kafka; trying until it works", topic=backlog.partition.topic, cause=cause)
        self._failing.add(backlog.partition)
