"""The requests that a worker has taken on and not yet finished."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any

from toolfleet.broker import Record
from toolfleet.worker.delivery import Abandoned, Delivery, SetAside
from toolfleet.worker.intake.admission import Admission, Flow
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.driver import Driver
from toolfleet.worker.intake.held import HeldRoom, Holder
from toolfleet.worker.intake.overflow import Overflow

Work = Coroutine[Any, Any, object]


@dataclass(slots=True, eq=False)
class Place:
    """Where a record came from, and what it counts for in admission."""

    source: PartitionBuffer
    offset: int
    flow: Flow
    size: int
    cost: float
    record: Record | None = None
    """As it was fetched, if it may be moved to the overflow topic."""
    held: bool = False
    """It counts against the limit for held calls, and not with the others."""


class OpenCalls:
    """Calls `made_room` whenever a record leaves, and `fail` with any error that a call did not expect.

    Held calls have a limit of their own, so that they keep no others out. Those beyond it go to `overflow`.
    """

    def __init__(
        self,
        admission: Admission,
        held_room: HeldRoom,
        overflow: Overflow,
        made_room: Callable[[], None],
        fail: Callable[[BaseException], None],
    ) -> None:
        self._held_room = held_room
        self._overflow = overflow
        self._open: dict[object, Place | None] = {}
        self._driver = Driver(self._ended)
        self._admission = admission
        self._made_room = made_room
        self._fail = fail
        self._emptied = asyncio.Event()

    def __len__(self) -> int:
        return len(self._open)

    def __iter__(self) -> Iterator[Delivery]:
        return (delivery for delivery in self._open if isinstance(delivery, Delivery))

    def start(self, delivery: Delivery | None, place: Place | None, work: Work) -> None:
        """A record that is no request has no delivery, and a call that resumes from the ledger has no place."""
        if place:
            self._admission.add(place.flow, place.cost)
        self._open[name := delivery or place] = place
        self._driver.start(name, work)

    def only_waits(self, delivery: Delivery) -> None:
        """Count a duplicate for less while another worker runs its call, which may take an hour."""
        if (place := self._open[delivery]) and not place.held:
            before, place.cost = place.cost, self._admission.cost_of(place.size, only_waits=True)
            self._admission.add(place.flow, place.cost)
            self._admission.remove(place.flow, before)
            self._made_room()

    def hold(self, delivery: Delivery, holder: Holder) -> bool:
        """Count a call as held. False if it must be set aside instead."""
        if (place := self._open[delivery]) is None:
            size = len(delivery.record.value or b"")
            return self._held_room.takes_resumed(delivery, holder, size) or delivery.attempt is not None
        if place.held:
            return True
        room = self._held_room.admission
        if room.admits(flow := room.flow_for(*holder)):
            self._recount(place, flow, room.cost_of(place.size), held=True)
            return True
        return self._held_room.takes(holder) or place.record is None or delivery.attempt is not None

    def release(self, delivery: Delivery) -> None:
        """It is no longer held."""
        self._held_room.release_resumed(delivery)
        if (place := self._open[delivery]) and place.held:
            request = delivery.request
            flow = self._admission.flow_for(request.tenant, request.tool, request.priority)
            self._recount(place, flow, self._admission.cost_of(place.size), held=False)

    def count_queued(self) -> int:
        """Those that have not started, and are not held."""
        places = self._open.items()
        return sum(isinstance(call, Delivery) and not (call.attempt or (at and at.held)) for call, at in places)

    def _recount(self, place: Place, flow: Flow, cost: float, *, held: bool) -> None:
        self._room_of(place).remove(place.flow, place.cost)
        place.flow, place.cost, place.held = flow, cost, held
        self._room_of(place).add(flow, cost)
        self._made_room()

    def _room_of(self, place: Place) -> Admission:
        return self._held_room.admission if place.held else self._admission

    def from_sources(self, sources: set[PartitionBuffer]) -> list[Delivery]:
        return [delivery for delivery in self if (place := self._open[delivery]) and place.source in sources]

    async def emptied(self) -> None:
        while self._open:
            self._emptied.clear()
            await self._emptied.wait()

    def cancel(self) -> None:
        """What they leave undone keeps its offset open."""
        self._driver.cancel()

    def _ended(self, name: object, error: BaseException | None) -> None:
        if place := self._open.pop(name):
            if error is None:
                place.source.offsets.finish(place.offset)
            elif isinstance(error, SetAside) and place.record:
                self._overflow.move(place.source, place.record, place.size)
            self._room_of(place).remove(place.flow, place.cost)
            self._made_room()
        if error is not None and not isinstance(error, Abandoned | asyncio.CancelledError):
            self._fail(error)
        if not self._open:
            self._emptied.set()
