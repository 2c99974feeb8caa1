"""Requests to a consumer's group coordinator that aiokafka's public methods get wrong for us."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from aiokafka import OffsetAndMetadata, TopicPartition, errors
from aiokafka.protocol.commit import OffsetFetchRequest
from aiokafka.protocol.group import LeaveGroupRequest

from toolfleet.broker.record import Partition

_COORDINATOR_MOVED = errors.GroupCoordinatorNotAvailableError.errno, errors.NotCoordinatorForGroupError.errno
_NO_COMMIT = -1
_OWN_CONNECTION = "leaving"  # on the other two, a request would queue behind an unanswered JoinGroup or Fetch


def is_member(consumer: Any) -> bool:
    return bool(consumer._coordinator.generation > 0)


async def fetch_commits(consumer: Any, partitions: Collection[Partition]) -> dict[Partition, tuple[int, str]]:
    """The offset and metadata of those that have a commit. Raises unless the coordinator answers for them all.

    aiokafka ignores an error of the whole reply, so that a coordinator that has moved seems to have no commits.
    """
    if not partitions:
        return {}
    coordinator = consumer._coordinator
    wanted: dict[str, list[int]] = {}
    for topic, number in partitions:
        wanted.setdefault(topic, []).append(number)
    await coordinator.ensure_coordinator_known()
    response = await coordinator._send_req(OffsetFetchRequest(coordinator.group_id, list(wanted.items())))
    _check(coordinator, getattr(response, "error_code", 0))  # version 1 has errors only for each partition
    listed = {}
    for topic, answers in response.topics:
        for number, offset, metadata, code in answers:
            _check(coordinator, code)
            listed[Partition(topic, number)] = offset, metadata or ""
    if not listed.keys() >= set(partitions):
        raise errors.KafkaError("the coordinator left a partition out of its answer")
    return {partition: commit for partition, commit in listed.items() if commit[0] != _NO_COMMIT}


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
