"""One partition that this worker reads: its records waiting to be taken on, and its offsets. No I/O."""

import math
from collections import deque

from toolfleet.broker import Partition, Record
from toolfleet.broker.group import Commit
from toolfleet.worker.intake.offsets import Offsets

_BUFFER_RECORDS = 3000
_BUFFER_BYTES = 1_000_000


def size_of(record: Record) -> int:
    size = len(record.value or b"") + len(record.key or b"")
    return size + sum(len(name) + len(value or b"") for name, value in record.headers) if record.headers else size


class PartitionBuffer:
    def __init__(self, partition: Partition, commit: Commit | None) -> None:
        self.partition = partition
        self.offsets = Offsets(commit)
        self.committed = commit
        self.had_owner = commit is not None
        self.position = self.offsets.next
        """The offset to fetch next."""
        self.inherited_end: int | None = None
        """Where the partition ended when we first read it. No earlier owner has started a record beyond."""
        self.marked = 0
        """This worker's start mark: see start_marks.py."""
        self.earlier_mark: float | None = None
        """An earlier owner may have started the records below. None until the ledger has said."""
        self.buffer: deque[Record] = deque()
        self._bytes = 0
        self._taken = 0

    @property
    def full(self) -> bool:
        return len(self.buffer) > _BUFFER_RECORDS or self._bytes > _BUFFER_BYTES

    def is_suspect(self, offset: int) -> bool:
        """Whether the record may be what killed an earlier owner."""
        return offset < (self.inherited_end or 0) and (self.earlier_mark is None or offset < self.earlier_mark)

    def mark_raised(self, mark: int, before: int | None) -> None:
        if self.earlier_mark is None:
            # An owner that left no mark may be of an earlier release, or Redis may have lost it.
            self.earlier_mark = before if before is not None else math.inf if self.had_owner else 0
        self.marked = max(self.marked, mark)

    def was_truncated(self, records: list[Record], position: int) -> bool:
        """Whether offsets that we have read now name other records."""
        return (records[0].offset if records else position) < self.position

    def add(self, records: list[Record], position: int, end: int) -> None:
        if end < self.offsets.horizon:
            self.offsets.disinherit()
        if self.inherited_end is None and records:
            self.inherited_end = end
        self.buffer.extend(records)
        self._bytes += sum(map(size_of, records))
        self.position = position

    def take(self) -> tuple[Record, int]:
        record = self.buffer.popleft()
        size = size_of(record)
        self._bytes -= size
        self._taken += 1
        return record, size

    def count_taken(self) -> int:
        """How many records were taken since this was last asked."""
        taken, self._taken = self._taken, 0
        return taken

    def has_committed_since(self, earlier: Commit | None) -> bool:
        """True also with nothing to commit. Until a commit, a new owner would read each moved record twice."""
        return self.committed != earlier or self.commit() == self.committed

    def commit(self) -> Commit:
        self.offsets.passed(self.buffer[0].offset if self.buffer else self.position)
        return self.offsets.commit()
