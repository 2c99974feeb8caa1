"""Kafka's records and partitions, as the rest of the code sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

Headers = Sequence[tuple[str, bytes | None]]


class Partition(NamedTuple):
    topic: str
    partition: int


@dataclass(slots=True)
class Record:
    """aiokafka's records have these attributes too, and pass as they are, uncopied."""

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
