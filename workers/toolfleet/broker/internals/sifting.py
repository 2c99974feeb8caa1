"""Looks for a few records among millions. A batch is searched as bytes, and decoded only if it may hold one."""

from collections.abc import Callable
from struct import Struct
from typing import Any, NamedTuple

from aiokafka import TopicPartition, codec, errors
from aiokafka.consumer.fetcher import READ_UNCOMMITTED
from aiokafka.protocol.fetch import FetchRequest

from toolfleet.broker.internals.records import decode
from toolfleet.broker.internals.salvage import LENGTH_END, Batch
from toolfleet.broker.record import Partition, Record

_FETCH_BYTES = 1_000_000
_HEADER = Struct(">qi9xhiq26x")  # offset, length of the rest, attributes, last offset delta, first timestamp
_CODEC, _CONTROL = 0x07, 0x20
_DECOMPRESS = {1: codec.gzip_decode, 2: codec.snappy_decode, 3: codec.lz4_decode, 4: codec.zstd_decode}


class Sifted(NamedTuple):
    records: list[Record]
    next_offset: int
    began: int | None
    """The time of the first batch that was looked at."""


async def fetch(client: Any, partition: Partition, offset: int) -> bytes:
    """Batches from `offset` on, of which the last may be cut. Aborted transactions are not left out."""
    leader = client.cluster.leader_for_partition(TopicPartition(*partition))
    if leader in (None, -1):
        raise errors.LeaderNotAvailableError
    wanted = [(partition.topic, [(partition.partition, offset, _FETCH_BYTES)])]
    response = await client.send(leader, FetchRequest(0, 0, _FETCH_BYTES, READ_UNCOMMITTED, wanted, rack_id=""))
    ((_, ((_, error, *_, batches),)),) = response.topics
    if error:
        raise errors.for_code(error)
    return batches or b""


def sift(data: bytes, partition: Partition, wanted: range, may_hold: Callable[[bytes], bool]) -> Sifted:
    """`may_hold` is asked of batches and of values, so it must be true of any bytes that contain a wanted value."""
    found, next_offset, began, start = list[Record](), wanted.start, None, 0
    while start + _HEADER.size <= len(data) and next_offset < wanted.stop:
        offset, length, attributes, last_delta, time = _HEADER.unpack_from(data, start)
        if (end := start + LENGTH_END + length) > len(data):
            break
        batch, start = data[start:end], end
        next_offset, began = max(next_offset, offset + last_delta + 1), time if began is None else began
        decompress = _DECOMPRESS.get(attributes & _CODEC)
        if attributes & _CONTROL or not may_hold(bytes(decompress(batch[_HEADER.size :])) if decompress else batch):
            continue
        found += [
            Record(*partition, record.offset, record.timestamp, record.key, record.value, record.headers)
            for record in _decoded(batch)
            if record.offset in wanted and may_hold(record.value or b"")
        ]
    return Sifted(found, next_offset, began)


def _decoded(batch: bytes) -> list[Any]:
    try:
        return decode(batch)
    except (ValueError, errors.CorruptRecordException):
        return list(Batch(batch))
