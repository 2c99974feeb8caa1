"""Reads one fetch without aiokafka's record decoder, which gives up on a whole batch for one odd header name."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from aiokafka import TopicPartition, errors
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.record.default_records import _DefaultRecordBatchPy
from aiokafka.record.util import decode_varint_py

from toolfleet.broker.record import Partition, Record

_FETCH_BYTES = 512_000
LENGTH_END = 12  # a batch starts with its offset (8 bytes) and the length of the rest (4)


async def salvage(client: Any, partition: Partition, offset: int) -> tuple[list[Record], int]:
    """The records from `offset` on that one fetch returns, and the offset to go on from."""
    where = TopicPartition(*partition)
    wanted = [(partition.topic, [(partition.partition, offset, _FETCH_BYTES)])]
    request = FetchRequest(0, 0, _FETCH_BYTES, READ_COMMITTED, wanted, rack_id="")
    response = await client.send(client.cluster.leader_for_partition(where), request)
    answer = response.to_object()["topics"][0]["partitions"][0]
    if answer["error_code"]:
        return [], offset
    aborted = [(item["producer_id"], item["first_offset"]) for item in answer["aborted_transactions"] or ()]
    batches = _split(answer["message_set"])
    source = SimpleNamespace(has_next=lambda: bool(batches), next_batch=lambda: Batch(batches.pop(0)))
    records = PartitionRecords(where, source, aborted, offset, None, None, False, READ_COMMITTED)
    return list(records), records.next_fetch_offset


def _split(data: bytes) -> list[bytes]:
    batches, start = [], 0
    while (end := start + LENGTH_END + int.from_bytes(data[start + 8 : start + LENGTH_END])) <= len(data):
        batches.append(data[start:end])
        start = end
    return batches


class Batch:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._batch = _DefaultRecordBatchPy(data)
        self._records = self._read()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        return self._records

    def __next__(self) -> Any:
        return next(self._records)

    def _read(self) -> Iterator[Any]:
        batch = self._batch
        try:
            if not batch.validate_crc():
                raise errors.CorruptRecordException
            batch._maybe_uncompress()
        except (errors.KafkaError, ValueError, OSError):
            # The batch cannot be read. Its bytes become one record, which is no request and so is dead-lettered.
            yield self._record(batch.next_offset - 1, batch.max_timestamp, None, self._data, [])
            return
        for _ in range(batch._num_records):
            self._number()  # the record's length
            self._number()  # its attributes: one unused byte
            timestamp = batch.first_timestamp + self._number()
            offset = batch.base_offset + self._number()
            key, value = self._bytes(), self._bytes()
            headers = [((self._bytes() or b"").decode(errors="replace"), self._bytes()) for _ in range(self._number())]
            yield self._record(offset, batch.max_timestamp if batch.timestamp_type else timestamp, key, value, headers)

    def _number(self) -> int:
        number, self._batch._pos = decode_varint_py(self._batch._buffer, self._batch._pos)
        return int(number)

    def _bytes(self) -> bytes | None:
        if (length := self._number()) < 0:
            return None
        self._batch._pos += length
        return bytes(self._batch._buffer[self._batch._pos - length : self._batch._pos])

    @staticmethod
    def _record(offset: int, timestamp: int, key: bytes | None, value: bytes | None, headers: list[Any]) -> Any:
        return SimpleNamespace(
            offset=offset, timestamp=timestamp, timestamp_type=0, key=key, value=value, headers=headers, checksum=None
        )
