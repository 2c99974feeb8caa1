"""The calls in this worker that wait for one limit. No I/O."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from toolfleet.worker.scheduling.priority_queue import PriorityQueue
from toolfleet_contracts.words import Priority


@dataclass(slots=True)
class _Place:
    waiting: PriorityQueue[asyncio.Future[bool]] = field(default_factory=PriorityQueue)
    asking: int = 0


class LimitQueue:
    """Only the first few calls ask Redis for a permit, so ten thousand waiting cost no more than one.

    Tenants take turns, or one's flood would take all of a tool's limit. A tenant keeps its turn until it gets a permit.
    """

    def __init__(self) -> None:
        self._places: OrderedDict[str, _Place] = OrderedDict()
        self.asking = 0
        self.timer: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> bool:
        return not self._places

    def join(self, tenant: str, turn: asyncio.Future[bool], priority: Priority = "normal", *, in_front: bool) -> None:
        self._places.setdefault(tenant, _Place()).waiting.add(turn, priority, in_front=in_front)

    def send_ahead(self, count: int) -> None:
        """Wake calls to ask, the first tenants' first. Each must then report `asked`."""
        empty, before = [], 0
        while count and count != before:
            before = count
            for tenant, place in self._places.items():
                while place.waiting and place.waiting.first()[0].done():
                    place.waiting.pop()
                if place.waiting:
                    place.waiting.pop()[0].set_result(True)
                    place.asking += 1
                    self.asking += 1
                    if not (count := count - 1):
                        break
                elif not place.asking:
                    empty.append(tenant)
        for tenant in empty:
            self._places.pop(tenant, None)

    def send_another_tenant(self) -> None:
        """Those sent ahead may wait long for a slot that another tenant would get at once."""
        for place in self._places.values() if self.asking else ():
            while place.waiting and not place.asking:
                if not (turn := place.waiting.pop()[0]).done():
                    turn.set_result(True)
                    place.asking += 1
                    self.asking += 1
                    return

    def asked(self, tenant: str, priority: Priority = "normal", *, turned_back: bool) -> None:
        place = self._places[tenant]
        place.asking -= 1
        self.asking -= 1
        if not turned_back:
            place.waiting.had_turn(priority)
            self._places.move_to_end(tenant)
            if not place.waiting and not place.asking:
                del self._places[tenant]
