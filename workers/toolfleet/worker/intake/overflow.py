"""Moves records to the overflow topic, which every worker drains, and tells them apart when they come back."""

from collections.abc import Callable, Collection

import orjson
import structlog

from toolfleet.broker import Headers, Record
from toolfleet.broker.writer import Ack, Writer
from toolfleet.worker.intake.admission import NO_FLOW, Flow
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.overtaking import Urgent
from toolfleet_contracts.words import PRIORITIES

log = structlog.get_logger()

_ORIGIN = "toolfleet-origin"  # `1 topic partition offset timestamp`, always the last header
_RUN = 25  # records to one partition before the next: an even spread, in batches worth sending
_MOST_ANNOUNCED = 200
_UNCONFIRMED_RECORDS = 10_000
_UNCONFIRMED_BYTES = 8_000_000


def flow_of(record: Record) -> Flow:
    """Far cheaper than decoding the request, and unvalidated. So it may only decide the order of calls."""
    try:
        fields = orjson.loads((record.value or b"").removeprefix(b"\xef\xbb\xbf"))
        tenant, tool, priority = fields["tenant"], fields["tool"], fields.get("priority")
    except (ValueError, LookupError, TypeError):
        return NO_FLOW
    if type(tenant) is not str or type(tool) is not str:
        return NO_FLOW
    return tenant, tool, priority if priority in PRIORITIES else "normal"


def headers_for_copy(record: Record) -> Headers:
    origin = f"1 {record.topic} {record.partition} {record.offset} {record.timestamp}"
    return *record.headers, (_ORIGIN, origin.encode())


def original_of(record: Record) -> Record:
    """The record as it was on its own topic. Its age and source decide what the ledger and dead letters say."""
    try:
        name, value = record.headers[-1]
        version, topic, *numbers = (value or b"").decode().split(" ")
        partition, offset, timestamp = map(int, numbers)
    except (ValueError, IndexError):
        return record
    if (name, version) != (_ORIGIN, "1"):
        return record
    return Record(topic, partition, offset, timestamp, record.key, record.value, record.headers[:-1])


class Overflow:
    _REFUSAL = "the overflow topic refuses records; serving them here"

    def __init__(self, writer: Writer, topic: str, moved: Callable[[int], None], copies: Collection[str] = ()) -> None:
        """`copies` are the other topics whose records name their originals already."""
        self.topic = topic
        self._copies = copies
        self.unconfirmed: dict[Ack, list[tuple[PartitionBuffer, Record, int]]] = {}
        self.refused: list[tuple[PartitionBuffer, Record, int]] = []
        """Records that Kafka would not take. They must be served here after all."""
        self.urgent: set[Urgent] = set()
        """Of the records that were moved and are not yet announced, except the low ones, which overtake nothing."""
        self._writer = writer
        self._moved = moved
        self._sent = 0
        self._records = 0
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        return self._records < _UNCONFIRMED_RECORDS and self._bytes < _UNCONFIRMED_BYTES and not self.refused

    def move(self, source: PartitionBuffer, record: Record, size: int, flow: Flow | None = None) -> None:
        """The record's offset is finished once its copy is safe. A crash before that leaves a duplicate at worst."""
        tenant, _, priority = flow or flow_of(record)
        if priority != "low" and len(self.urgent) < _MOST_ANNOUNCED:
            self.urgent.add((tenant, priority))
        if record.topic == self.topic:
            partition, headers = record.partition, record.headers
        else:
            partition = self._sent // _RUN % (self._writer.partitions(self.topic) or 1)
            headers = record.headers if record.topic in self._copies else headers_for_copy(record)
            self._sent += 1
        self._copy(source, record, size, partition, headers)

    def _copy(self, source: PartitionBuffer, record: Record, size: int, partition: int, headers: Headers) -> None:
        ack = self._writer.send(self.topic, partition, record.key, record.value, headers)
        if (batch := self.unconfirmed.get(ack)) is None:
            batch = self.unconfirmed[ack] = []
            ack.add_done_callback(self._confirm)
        batch.append((source, record, size))
        self._records += 1
        self._bytes += size

    def _confirm(self, ack: Ack) -> None:
        batch = self.unconfirmed.pop(ack)
        self._records -= len(batch)
        self._bytes -= sum(size for _, _, size in batch)
        if ack.cancelled():
            return
        if rejection := ack.result():
            log.error(self._REFUSAL, cause=rejection.cause)
            self.refused.extend(batch)
            self._moved(0)
            return
        for source, record, _ in batch:
            source.offsets.finish(record.offset)
        self._moved(len(batch))
