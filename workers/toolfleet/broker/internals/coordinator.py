"""Requests to a consumer's group coordinator that aiokafka's public methods get wrong for us."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from aiokafka import OffsetAndMetadata, TopicPartition
from aiokafka.protocol.group import LeaveGroupRequest

from toolfleet.broker.record import Partition


def is_member(consumer: Any) -> bool:
    return bool(consumer._coordinator.generation > 0)


async def fetch_commits(consumer: Any, partitions: Collection[Partition]) -> Any:
    return await consumer._coordinator.fetch_committed_offsets([TopicPartition(*p) for p in partitions])


async def commit_once(consumer: Any, commits: Mapping[Partition, tuple[int, str]]) -> None:
    """One try: the consumer's own commit() goes on in the background, even into a later generation."""
    offsets = {TopicPartition(*p): OffsetAndMetadata(*commit) for p, commit in commits.items()}
    await consumer._coordinator._do_commit_offsets(None, offsets)


async def leave_group(consumer: Any) -> None:
    """The consumer's own stop() first sits out a rebalance, which takes as long as the slowest member."""
    if (coordinator := consumer._coordinator) is None:
        return
    coordinator._coordination_task.cancel()  # first, or it would join again
    member_id = coordinator.member_id
    coordinator.reset_generation()
    if member_id:
        await coordinator.ensure_coordinator_known()
        # Not on the coordinator's connection, where it would queue behind an unanswered JoinGroup.
        await consumer._client.send(coordinator.coordinator_id, LeaveGroupRequest(coordinator.group_id, member_id))
    await asyncio.wait([coordinator._coordination_task])
