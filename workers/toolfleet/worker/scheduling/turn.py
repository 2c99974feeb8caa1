"""One call's right to run a user's function: its slot, its limits, and memory for its result."""

import asyncio
from collections.abc import Awaitable
from typing import Any, Protocol, TypeVar

from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runs import Run
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.scheduling.limiter import Limiter, Terms
from toolfleet.worker.scheduling.memory import Expectation, ResultMemory
from toolfleet_contracts.words import Priority

T = TypeVar("T")


class Resource(Protocol):
    """Something of this worker's that tenants share."""

    def take(self, tenant: str, /) -> bool: ...

    def queue(self, tenant: str, granted: asyncio.Future[bool], priority: Priority, /) -> None: ...

    def release(self, tenant: str, /) -> None: ...


class Turn:
    """Taken and released once for each attempt. All turns take their resources in one order, so none can deadlock."""

    __slots__ = ("_delivery", "_expected", "_kept", "_limiter", "_memory", "_permit", "_resources", "_run", "_terms")

    def __init__(
        self,
        delivery: Delivery,
        resources: tuple[Resource, ...],
        terms: Terms | None,
        limiter: Limiter,
        memory: ResultMemory,
        expected: Expectation | None = None,
    ) -> None:
        self._delivery = delivery
        self._resources = resources
        self._terms = terms
        self._limiter = limiter
        self._memory = memory
        self._expected = expected
        self._permit = ""
        self._run: Run[Any] | None = None
        self._kept = 0

    async def take(self) -> Outcome | None:
        """Returns None holding everything, or else the reason to give up, holding nothing."""
        if self._kept:  # whoever waits for memory while holding some can wait for ever
            self.free_result()
        return self._delivery.why_not_start() or await self.take_even_if_late()

    def take_even_if_late(self) -> Awaitable[Outcome | None]:
        """As `take`, but a deadline or a cancellation only ends a wait."""
        return self._take_resources() if self._terms is None else self._take_with_limits(self._terms)

    @property
    def has_memory(self) -> bool:
        """False if, since the turn was taken, the tool's results have turned out too large for so many at once."""
        return self._expected is None or not self._expected.bytes or self._expected.fits(self._delivery.request.tenant)

    def use_for(self, run: Run[T]) -> asyncio.Future[T]:
        self._run = run
        return run.result

    def release(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            run.cancel()  # if whoever awaited it was cancelled
        self._release(self._resources)
        if self._permit:
            self._limiter.leave(self._permit, run.late if run else None)
            self._permit = ""

    def keep_result(self, size: int) -> None:
        """Count a result as in memory, until `free_result`."""
        if self._expected is not None:
            self._expected.learn(size)
        self._kept = self._memory.keep(size, instead_of=self._kept)

    def free_result(self) -> None:
        if self._kept:
            self._kept = self._memory.keep(0, instead_of=self._kept)

    async def make_room(self, size: int) -> None:
        """Wait until a stored result of this size fits, and count it as in memory."""
        self.free_result()  # whoever waits for memory while holding some can wait for ever
        room, tenant = Expectation(self._memory, known=size), self._delivery.request.tenant
        if not room.take(tenant):
            await _wait_for(room, self._delivery.with_time(None))
        self._kept = self._memory.keep(size, instead_of=self._kept)
        room.release(tenant)

    async def _take_with_limits(self, terms: Terms) -> Outcome | None:
        permit = await self._limiter.enter(self._delivery, terms, self._take_resources, self._free_resources)
        if isinstance(permit, Outcome):
            return permit
        self._permit = permit
        return None

    async def _take_resources(self) -> Outcome | None:
        tenant, resources, taken = self._delivery.request.tenant, self._resources, 0
        try:
            while taken < len(resources):
                if not resources[taken].take(tenant):
                    if refusal := await _wait_for(resources[taken], self._delivery):
                        return refusal
                    if taken == len(resources) - 1 and not self.has_memory:
                        self._release(resources)
                        taken = -1
                taken += 1
            taken = 0
            return None
        finally:
            if taken:
                self._release(resources[:taken])

    def _free_resources(self) -> None:
        self._release(self._resources)

    def _release(self, resources: tuple[Resource, ...]) -> None:
        for resource in resources:
            resource.release(self._delivery.request.tenant)


async def _wait_for(resource: Resource, delivery: Delivery) -> Outcome | None:
    tenant = delivery.request.tenant
    while (refusal := delivery.why_not_start()) is None:
        resource.queue(tenant, granted := delivery.wait(delivery.seconds_left()), delivery.request.priority)
        try:
            if await granted or resource.take(tenant):
                return None
        except asyncio.CancelledError:
            if not granted.cancelled() and granted.result():  # granted in the same tick
                resource.release(tenant)
            raise
    return refusal
