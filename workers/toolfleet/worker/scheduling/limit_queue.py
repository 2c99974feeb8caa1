"""The calls in this worker that wait for one limit. No I/O."""

import asyncio
from collections import OrderedDict, deque
from dataclasses import dataclass, field


@dataclass(slots=True)
class _Place:
    waiting: deque[asyncio.Future[bool]] = field(default_factory=deque)
    asking: int = 0


class LimitQueue:
    """Only the calls that it sends ahead ask Redis, so ten thousand waiting cost no more than one.

    Tenants take turns, or one's flood would own every tool that has a limit. A turn ends only by getting through.
    """

    def __init__(self) -> None:
        self._places: OrderedDict[str, _Place] = OrderedDict()
        self.asking = 0
        self.timer: asyncio.TimerHandle | None = None

    @property
    def idle(self) -> bool:
        return not self._places

    def join(self, tenant: str, turn: asyncio.Future[bool], *, in_front: bool) -> None:
        waiting = self._places.setdefault(tenant, _Place()).waiting
        (waiting.appendleft if in_front else waiting.append)(turn)

    def send_ahead(self, count: int) -> None:
        """Wake calls to ask, the first tenants' first. Each must then report `asked`."""
        empty, before = [], 0
        while count and count != before:
            before = count
            for tenant, place in self._places.items():
                while place.waiting and place.waiting[0].done():
                    place.waiting.popleft()
                if place.waiting:
                    place.waiting.popleft().set_result(True)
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
                if not (turn := place.waiting.popleft()).done():
                    turn.set_result(True)
                    place.asking += 1
                    self.asking += 1
                    return

    def asked(self, tenant: str, *, turned_back: bool) -> None:
        place = self._places[tenant]
        place.asking -= 1
        self.asking -= 1
        if not turned_back:
            self._places.move_to_end(tenant)
            if not place.waiting and not place.asking:
                del self._places[tenant]
