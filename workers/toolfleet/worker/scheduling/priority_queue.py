"""One tenant's calls that wait for the same thing, in the order of their priorities. No I/O."""

from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain
from typing import Generic, TypeVar

from toolfleet_contracts.words import PRIORITIES, Priority

T = TypeVar("T")

_TURNS_IN_A_ROW = 4


class PriorityQueue(Generic[T]):
    """The highest priority goes first, but after four turns in a row it leaves one to those below it."""

    __slots__ = ("_in_a_row", "_waiting")

    def __init__(self) -> None:
        self._waiting: dict[Priority, OrderedDict[T, None]] = {}
        self._in_a_row: dict[Priority, int] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def __iter__(self) -> Iterator[T]:
        return chain.from_iterable(self._waiting.values())

    def add(self, item: T, priority: Priority, *, in_front: bool = False) -> None:
        if (waiting := self._waiting.get(priority)) is None:
            waiting = self._waiting[priority] = OrderedDict()
        waiting[item] = None
        if in_front:
            waiting.move_to_end(item, last=False)

    def remove(self, item: T, priority: Priority) -> None:
        if (waiting := self._waiting.get(priority)) is not None:
            waiting.pop(item, None)
            if not waiting:
                del self._waiting[priority]

    def first(self) -> tuple[T, Priority]:
        """Whose turn it is. The queue must not be empty."""
        waiting = self._waiting
        if len(waiting) == 1:
            (priority,) = waiting
        else:
            *higher, lowest = (priority for priority in PRIORITIES if priority in waiting)
            priority = next((p for p in higher if self._in_a_row.get(p, 0) < _TURNS_IN_A_ROW), lowest)
        return next(iter(waiting[priority])), priority

    def pop(self) -> tuple[T, Priority]:
        self.remove(*(first := self.first()))
        return first

    def had_turn(self, priority: Priority) -> None:
        """Apart from `pop`, since a call that has left, or that a limit turns back, must not use up a turn."""
        in_a_row, waiting = self._in_a_row, self._waiting
        if not in_a_row and len(waiting) == (priority in waiting):
            return
        rank = PRIORITIES.index(priority)
        for higher in PRIORITIES[:rank]:
            in_a_row.pop(higher, None)
        if any(lower in waiting for lower in PRIORITIES[rank + 1 :]):
            in_a_row[priority] = in_a_row.get(priority, 0) + 1
        else:
            in_a_row.pop(priority, None)
