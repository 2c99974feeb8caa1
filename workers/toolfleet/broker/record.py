"""Kafka's records and partitions, as the rest of the code sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Headers = Sequence[tuple[str, bytes | None]]

RECONCILING = "toolfleet-reconciling"
"""The header of a request that an operator delivered again, only so that its tool's hook is asked."""


class Partition(NamedTuple):
    topic: str
    partition: int


@dataclass(slots=True)
class Record:
    """aiokafka's records have the same attributes, so they are used as Records without being copied."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Headers


def header(headers: Headers, name: str) -> bytes | None:
    """The last value under a name. Workers add theirs after the caller's, so a caller's cannot stand in for one."""
    for key, value in reversed(headers):
        if key == name:
            return value
    return None
