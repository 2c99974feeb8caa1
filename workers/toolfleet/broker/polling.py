"""Polls a consumer without losing records to one that aiokafka cannot decode."""

from typing import Any

import structlog
from aiokafka import TopicPartition, errors

from toolfleet.broker.record import Partition, Record
from toolfleet.broker.salvage import salvage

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
        fetcher = self._consumer._fetcher.error_future
        if fetcher.done():
            raise errors.KafkaError("the fetcher stopped")  # aiokafka would go on returning nothing
        try:
            batches: dict[Partition, list[Record]] = await self._consumer.getmany(timeout_ms=seconds * 1000)
        except _UNDECODABLE as error:
            log.warning("a batch of records cannot be decoded as it is; reading it by hand", cause=type(error).__name__)
            return await self._read_by_hand()
        subscription = self._consumer._subscription.subscription
        assignment = subscription and subscription.assignment
        for partition, known in self.positions.items():
            state = assignment and assignment.state_value(partition)
            if state and state.has_valid_position and state.position != known:
                self.positions[partition] = state.position
                batches.setdefault(partition, [])
        return batches

    async def _read_by_hand(self) -> dict[Partition, list[Record]]:
        before = dict(self.positions)
        for partition, offset in before.items():
            self.seek(partition, offset)
        paused = self._consumer.paused()
        found = {
            partition: await salvage(self._consumer._client, partition, offset)
            for partition, offset in before.items()
            if partition not in paused
        }
        if self.positions != before:
            return {}  # a rebalance came between
        for partition, (_, offset) in found.items():
            self.seek(partition, offset)
        return {partition: records for partition, (records, _) in found.items()}
