"""Records for one partition that travel together, and who waits for them."""

import asyncio
from collections.abc import Set
from typing import Any

from toolfleet.broker.internals import records
from toolfleet.broker.record import Headers
from toolfleet.broker.rejection import Rejection

_NO_LIMIT = 2**31 - 1

# Only records that fit any usable topic share an Ack, so that none is told "too large" because of its neighbour.
_SHARING_BYTES = 1900

# None once Kafka has the record. The small records of a batch share one: cancelling it would cancel it for all.
Ack = asyncio.Future[Rejection | None]


class Batch:
    """Takes records until it is full or its bytes are first asked for."""

    __slots__ = ("_builder", "_continued", "_data", "_shared", "acks")

    def __init__(self, max_bytes: int, *, compression: str = "none") -> None:
        self._builder: Any = records.new_builder(max_bytes, compression=compression)
        self._data = b""
        self._shared: Ack | None = None
        self._continued: Set[Ack] = frozenset()  # Acks that a later part of a split batch shares, and will settle
        self.acks: list[Ack] = []  # one for each record

    def add(self, key: bytes | None, value: bytes | None, headers: Headers, timestamp: int | None) -> Ack | None:
        """None if there is no room. A batch always has room for its first record."""
        builder, acks = self._builder, self.acks
        if builder is None or (added := builder.append(len(acks), timestamp, key, value, list(headers))) is None:
            return None
        ack: Ack | None
        if added.size > _SHARING_BYTES:
            ack = Ack()
        elif (ack := self._shared) is None:
            ack = self._shared = Ack()
        acks.append(ack)
        return ack

    def seal(self) -> bytes:
        """The bytes to send."""
        if self._builder is not None:
            self._data, self._builder = self._builder.build(), None
        return self._data

    def settle(self, rejection: Rejection | None) -> None:
        for ack in dict.fromkeys(self.acks):
            if not ack.done() and (rejection or ack not in self._continued):
                ack.set_result(rejection)

    def halves(self) -> tuple["Batch", "Batch"]:
        """Two sealed batches with the same records and Acks, to be settled in this order."""
        decoded, middle = records.decode(self.seal()), len(self.acks) // 2
        first = self._of(decoded[:middle], self.acks[:middle], self._continued | set(self.acks[middle:]))
        return first, self._of(decoded[middle:], self.acks[middle:], self._continued)

    @classmethod
    def _of(cls, decoded: list[Any], acks: list[Ack], continued: Set[Ack]) -> "Batch":
        batch = cls(_NO_LIMIT)
        for index, record in enumerate(decoded):
            batch._builder.append(index, record.timestamp, record.key, record.value, record.headers)
        batch.acks, batch._continued = acks, continued
        batch.seal()
        return batch
