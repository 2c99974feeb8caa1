"""The calls in this worker that wait for the holds on one tool, for one tenant or for all. No I/O."""

import asyncio
from collections import OrderedDict

from toolfleet.ledger.holds import Hold, Reason
from toolfleet.worker.scheduling.priority_queue import PriorityQueue
from toolfleet_contracts.words import Priority

TICK_SECONDS = 0.1
RESUMING_TICKS = 50
_TICKS_TO_DOUBLE = 5
_BY_WEIGHT: tuple[Reason, ...] = ("paused", "retry_after", "breaker")


class HoldQueue:
    """It is closed while a hold is in force. Then it lets calls go at a rate that doubles, until it is dropped."""

    def __init__(self, tool: str, tenant: str) -> None:
        self.tool, self.tenant = tool, tenant
        self.holds: dict[Reason, Hold] = {}
        """Those in force."""
        self.reason: Reason = "paused"
        """The first of them in `_BY_WEIGHT` or, while its calls resume, the one that ended last."""
        self.closings = 0
        """A call that was let go must wait again if this has changed before it starts."""
        self.ticks = 0
        """Since it opened."""
        self.timer: asyncio.TimerHandle | None = None
        self.probe: Hold | None = None
        """The breaker, as this worker changed it to ask for the next probe."""
        self.prober: object = None
        """The waiter that was let go as the probe, and then its delivery."""
        self._waiting: OrderedDict[str, PriorityQueue[asyncio.Future[bool]]] = OrderedDict()
        self._allowance = 0
        self._told_until = 0.0

    @property
    def count(self) -> int:
        return sum(map(len, self._waiting.values()))

    @property
    def is_empty(self) -> bool:
        return not self._waiting

    def put_in_force(self, holds: dict[Reason, Hold]) -> None:
        added, changed = bool(holds.keys() - self.holds.keys()), holds.keys() != self.holds.keys()
        self.holds = holds
        if "breaker" not in holds or added:
            self.probe = self.prober = None
        if not holds:
            return
        self.reason = next(reason for reason in _BY_WEIGHT if reason in holds)
        self.closings += added
        self.ticks = self._allowance = 0
        until = holds["retry_after"].until if "retry_after" in holds else 0
        if changed or until > self._told_until + 1:  # each call works out anew whether it can wait that long
            self._told_until = until
            for waiting in self._waiting.values():
                for waiter in waiting:
                    if not waiter.done():
                        waiter.set_result(False)

    def tick(self) -> None:
        self._allowance = int(2 ** (self.ticks / _TICKS_TO_DOUBLE))
        self.ticks += 1
        while self._allowance and self.let_one_go():
            self._allowance -= 1

    def take(self) -> bool:
        """Whether a call may go without waiting."""
        if not self._allowance:
            return False
        self._allowance -= 1
        return True

    def join(self, tenant: str, waiter: asyncio.Future[bool], priority: Priority = "normal") -> None:
        self._waiting.setdefault(tenant, PriorityQueue()).add(waiter, priority)

    def leave(self, tenant: str, waiter: asyncio.Future[bool], priority: Priority) -> None:
        if (waiting := self._waiting.get(tenant)) is not None:
            waiting.remove(waiter, priority)
            if not waiting:
                del self._waiting[tenant]

    def let_one_go(self) -> asyncio.Future[bool] | None:
        """Tenants take turns, so one whose own calls fail does not supply every probe."""
        while self._waiting:
            tenant, waiting = next(iter(self._waiting.items()))
            self._waiting.move_to_end(tenant)
            waiter, priority = waiting.first()
            self.leave(tenant, waiter, priority)
            if not waiter.done():
                waiting.had_turn(priority)
                waiter.set_result(True)
                return waiter
        return None
