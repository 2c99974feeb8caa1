"""Polls a consumer without losing records to one that aiokafka cannot decode."""

from typing import Any

import structlog
from aiokafka import TopicPartition, errors

from toolfleet.broker.internals.consumer import client_of, has_stopped, moved_positions
from toolfleet.broker.internals.salvage import salvage
from toolfleet.broker.record import Partition, Record

log = structlog.get_logger()

_UNDECODABLE = (errors.CorruptRecordException, errors.UnsupportedCodecError, ValueError)


class Poller:
    """Keeps each partition's next offset itself: when getmany() raises, positions have moved past dropped records."""

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self.positions: dict[Partition, int] = {}

    def seek(self, partition: Partition, offset: int) -> None:
        self._consumer.seek(TopicPartition(*partition), offset)
        self.positions[partition] = offset

    async def poll(self, seconds: float) -> dict[Partition, list[Record]]:
        """New records by partition. A list is empty when only transaction markers were passed."""
        if has_stopped(self._consumer):
            raise errors.KafkaError("a task of the consumer stopped")
        try:
            batches: dict[Partition, list[Record]] = await self._consumer.getmany(timeout_ms=seconds * 1000)
        except _UNDECODABLE as error:
            log.warning("a batch of records cannot be decoded as it is; reading it by hand", cause=type(error).__name__)
            return await self._read_by_hand()
        for partition, position in moved_positions(self._consumer, self.positions).items():
            self.positions[partition] = position
            batches.setdefault(partition, [])
        return batches

    async def _read_by_hand(self) -> dict[Partition, list[Record]]:
        before = dict(self.positions)
        for partition, offset in before.items():
            self.seek(partition, offset)
        paused = self._consumer.paused()
        found = {
            partition: await salvage(client_of(self._consumer), partition, offset)
            for partition, offset in before.items()
            if partition not in paused
        }
        if self.positions != before:
            return {}  # a rebalance came between
        for partition, (_, offset) in found.items():
            self.seek(partition, offset)
        return {partition: records for partition, (records, _) in found.items()}
