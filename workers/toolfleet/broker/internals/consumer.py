"""Reads the state that aiokafka's consumer keeps private."""

from collections.abc import Mapping
from typing import Any

from toolfleet.broker.record import Partition


def client_of(consumer: Any) -> Any:
    return consumer._client


def has_stopped(consumer: Any) -> bool:
    """Whether its fetcher or its metadata task has died, after which it would go on returning nothing."""
    metadata = consumer._client._sync_task
    return bool(consumer._fetcher.error_future.done() or metadata is None or metadata.done())


def moved_positions(consumer: Any, known: Mapping[Partition, int]) -> dict[Partition, int]:
    """The positions that differ from the known ones. The consumer's own position() may wait, and so let them move."""
    subscription = consumer._subscription.subscription
    assignment = subscription and subscription.assignment
    moved = {}
    for partition, position in known.items():
        state = assignment and assignment.state_value(partition)
        if state and state.has_valid_position and state.position != position:
            moved[partition] = state.position
    return moved
