"""Operations that travel as one script call, and who waits for them. No I/O."""

import asyncio
from typing import Any

from toolfleet.ledger.failures import failure_of

_OPERATIONS = 500
_BYTES = 4_000_000


class OperationBatch:
    __slots__ = ("_bytes_left", "_results", "done", "futures", "keys", "needs_replicas", "operations", "replicated")

    def __init__(self, done: asyncio.Future[None]) -> None:
        self.done = done
        """All who wait for this batch share it, so none of them may cancel it."""
        self.keys: list[str] = []
        self.operations: list[bytes] = []
        self.futures: dict[int, asyncio.Future[Any]] = {}
        """For operations whose callers may be cancelled."""
        self.needs_replicas = False
        self.replicated = True
        """False if it needs replicas, and they have not acknowledged it."""
        self._bytes_left = _BYTES
        self._results: list[Any] = []

    def add(self, key: str, operation: bytes) -> int | None:
        """The operation's index, or None if the batch is full. An empty batch takes an operation of any size."""
        place = len(self.keys)
        if place and (place >= _OPERATIONS or len(operation) > self._bytes_left):
            return None
        self._bytes_left -= len(operation)
        self.keys.append(key)
        self.operations.append(operation)
        return place

    def settle(self, results: list[Any]) -> None:
        self._results, self.operations = results, []
        for place, future in self.futures.items():
            if not future.done():
                try:
                    future.set_result(self.result(place))
                except Exception as error:
                    future.set_exception(error)
        if not self.done.done():
            self.done.set_result(None)

    def result(self, place: int) -> Any:
        """Raises a LedgerError if Redis did not confirm the operation."""
        result = self._results[place]
        if type(result) is list and result and result[0] == b"error":
            raise failure_of(result[1].decode(errors="replace"))
        return result


def failed(cause: str, count: int) -> list[Any]:
    """Error results for `count` operations that Redis did not answer."""
    return [[b"error", cause.encode()]] * count
