"""The requests that a worker has taken on and not yet finished."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any

from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.intake.admission import Admission, Flow
from toolfleet.worker.intake.buffer import PartitionBuffer
from toolfleet.worker.intake.driver import Driver

Work = Coroutine[Any, Any, object]


@dataclass(slots=True, eq=False)
class Place:
    """Where a record came from, and what it counts for in admission."""

    source: PartitionBuffer
    offset: int
    flow: Flow
    size: int
    cost: float


class OpenCalls:
    """`made_room` is told whenever a record leaves, and `fail` of any error that a call did not expect."""

    def __init__(
        self, admission: Admission, made_room: Callable[[], None], fail: Callable[[BaseException], None]
    ) -> None:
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
        """Another worker runs it, perhaps for an hour, and meanwhile it should keep few others out."""
        if place := self._open[delivery]:
            before, place.cost = place.cost, self._admission.cost_of(place.size, only_waits=True)
            self._admission.add(place.flow, place.cost)
            self._admission.remove(place.flow, before)
            self._made_room()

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
            self._admission.remove(place.flow, place.cost)
            self._made_room()
        if error is not None and not isinstance(error, Abandoned | asyncio.CancelledError):
            self._fail(error)
        if not self._open:
            self._emptied.set()
