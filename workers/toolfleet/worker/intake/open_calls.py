"""The requests that a worker has taken on and not yet finished, and the task that serves each."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass
from typing import Any

from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.intake.admission import Admission, Flow
from toolfleet.worker.intake.buffer import PartitionBuffer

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
    """`made_room` is told whenever a record leaves, and `fail` of any error that a task did not expect."""

    def __init__(
        self, admission: Admission, made_room: Callable[[], None], fail: Callable[[BaseException], None]
    ) -> None:
        self._open: dict[object, tuple[asyncio.Task[None], Place | None]] = {}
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
        name = delivery or place
        self._open[name] = asyncio.create_task(self._finish_after(work, name, place)), place

    def only_waits(self, delivery: Delivery) -> None:
        """Another worker runs it, perhaps for an hour, and meanwhile it should keep few others out."""
        if place := self._open[delivery][1]:
            before, place.cost = place.cost, self._admission.cost_of(place.size, only_waits=True)
            self._admission.add(place.flow, place.cost)
            self._admission.remove(place.flow, before)
            self._made_room()

    def from_sources(self, sources: set[PartitionBuffer]) -> list[Delivery]:
        return [delivery for delivery in self if (place := self._open[delivery][1]) and place.source in sources]

    async def emptied(self) -> None:
        while self._open:
            self._emptied.clear()
            await self._emptied.wait()

    def tasks(self) -> list[asyncio.Task[None]]:
        """One that is cancelled leaves its offset open."""
        return [task for task, _ in self._open.values()]

    async def _finish_after(self, work: Work, name: object, place: Place | None) -> None:
        try:
            await work
            if place:
                place.source.offsets.finish(place.offset)
        except Abandoned:
            pass
        except Exception as error:
            self._fail(error)
        finally:
            del self._open[name]
            if place:
                self._admission.remove(place.flow, place.cost)
                self._made_room()
            if not self._open:
                self._emptied.set()
