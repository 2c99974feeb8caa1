"""Requests to a consumer's group coordinator that aiokafka's public methods get wrong for us."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from aiokafka import OffsetAndMetadata, TopicPartition, errors
from aiokafka.protocol.group import LeaveGroupRequest

from toolfleet.broker.record import Partition

_COORDINATOR_MOVED = errors.GroupCoordinatorNotAvailableError.errno, errors.NotCoordinatorForGroupError.errno
_OWN_CONNECTION = "leaving"  # on the other two, a request would queue behind an unanswered JoinGroup or Fetch


def is_member(consumer: Any) -> bool:
    return bool(consumer._coordinator.generation > 0)


async def fetch_commits(consumer: Any, partitions: Collection[Partition]) -> Any:
    return await consumer._coordinator.fetch_committed_offsets([TopicPartition(*p) for p in partitions])


async def commit_once(consumer: Any, commits: Mapping[Partition, tuple[int, str]]) -> None:
    """One try: the consumer's own commit() goes on in the background, even into a later generation."""
    offsets = {TopicPartition(*p): OffsetAndMetadata(*commit) for p, commit in commits.items()}
    await consumer._coordinator._do_commit_offsets(None, offsets)


async def leave_group(consumer: Any) -> None:
    """Leave at once. The consumer's own stop() first sits out a rebalance, which waits for the slowest member."""
    if (coordinator := consumer._coordinator) is None:
        return
    # First, or it would join again. It loses a cancellation that comes while it stops one of its own tasks.
    while coordinator._coordination_task.cancel():
        await asyncio.wait([coordinator._coordination_task], timeout=0.01)
    request = LeaveGroupRequest(coordinator.group_id, member_id := coordinator.member_id)
    coordinator.reset_generation()  # so that stop() does not leave once more
    if member_id:
        await coordinator.ensure_coordinator_known()
        response = await consumer._client.send(coordinator.coordinator_id, request, group=_OWN_CONNECTION)
        if response.error_code != errors.UnknownMemberIdError.errno:
            _check(coordinator, response.error_code)


def _check(coordinator: Any, code: int) -> None:
    if code in _COORDINATOR_MOVED:
        coordinator.coordinator_dead()
    if code:
        raise errors.for_code(code)
