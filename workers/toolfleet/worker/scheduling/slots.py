"""Shares a worker's slots fairly among tenants. No I/O."""

import heapq
import itertools
from asyncio import Future
from collections.abc import Callable

from toolfleet.worker.scheduling.priority_queue import PriorityQueue
from toolfleet_contracts.words import Priority

_NOBODY: PriorityQueue[Future[bool]] = PriorityQueue()  # most tenants never wait, and need no queue of their own


class _Tenant:
    __slots__ = ("running", "turn", "waiting")

    def __init__(self) -> None:
        self.running = 0
        self.waiting: PriorityQueue[Future[bool]] = _NOBODY
        self.turn = -1  # its one valid place in the heap


class Slots:
    """A free slot goes to the waiting tenant that holds the fewest for its weight; ties take turns.

    Counting what runs, not what has started, keeps a tenant with slow calls from collecting every slot.
    Priorities only choose among the calls of that tenant.
    """

    def __init__(self, size: int, weight: Callable[[str], float] = lambda _: 1) -> None:
        self.size = size
        self.used = 0
        self._weight = weight
        self._tenants: dict[str, _Tenant] = {}
        self._heap: list[tuple[float, int, str]] = []
        self._turns = itertools.count()

    def take(self, name: str, /) -> bool:
        """Take a slot if one is free. None is while anybody waits, since `release` hands it straight on."""
        if self.used >= self.size:
            return False
        self.used += 1
        (self._tenants.get(name) or self._add(name)).running += 1
        return True

    def queue(self, name: str, granted: Future[bool], priority: Priority = "normal", /) -> None:
        """Wait in line: `granted` becomes True with a slot. Resolve it yourself to leave the line."""
        tenant = self._tenants.get(name) or self._add(name)
        if tenant.waiting is _NOBODY:
            tenant.waiting = PriorityQueue()
        while tenant.waiting and tenant.waiting.first()[0].done():
            tenant.waiting.pop()
        is_first = not tenant.waiting
        tenant.waiting.add(granted, priority)
        if is_first:
            self._place(name, tenant)

    def release(self, name: str, /) -> None:
        self.used -= 1
        tenant = self._tenants[name]
        tenant.running -= 1
        if tenant.waiting or not tenant.running:
            self._place(name, tenant)
        while self._heap and self.used < self.size:
            _, turn, name = heapq.heappop(self._heap)
            if (next_up := self._tenants.get(name)) is None or next_up.turn != turn:
                continue
            granted, priority = next_up.waiting.pop()
            if not granted.done():
                next_up.waiting.had_turn(priority)
                granted.set_result(True)
                self.used += 1
                next_up.running += 1
            self._place(name, next_up)

    def _add(self, name: str) -> _Tenant:
        tenant = self._tenants[name] = _Tenant()
        return tenant

    def _place(self, name: str, tenant: _Tenant) -> None:
        if not tenant.waiting:
            tenant.turn = -1
            if not tenant.running:
                del self._tenants[name]
            return
        tenant.turn = next(self._turns)
        heapq.heappush(self._heap, (tenant.running / self._weight(name), tenant.turn, name))
        if len(self._heap) > 4 * len(self._tenants) + 64:  # outdated places that never come to the top
            self._heap = [place for place in self._heap if (t := self._tenants.get(place[2])) and t.turn == place[1]]
            heapq.heapify(self._heap)
