"""Says what each kind of a user's code must wait for."""

import asyncio
from collections.abc import Callable
from weakref import WeakKeyDictionary

from toolfleet.ledger.limits import Limits
from toolfleet.settings import Settings
from toolfleet.tools.define.tool import Tool
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.scheduling import limits
from toolfleet.worker.scheduling.limiter import Limiter, Terms
from toolfleet.worker.scheduling.memory import TICK_SECONDS, Expectation, ResultMemory
from toolfleet.worker.scheduling.slots import Slots
from toolfleet.worker.scheduling.turn import Resource, Turn
from toolfleet.worker.values import Call


class Scheduler:
    """Hooks have slots of their own, so that a call is refused or parked at once however busy the handlers are."""

    def __init__(self, settings: Settings, limiter: Limiter, weight: Callable[[str], float]) -> None:
        self.slots = Slots(settings.concurrency, weight)
        self.memory = ResultMemory(settings)
        self._hook_slots = (Slots(settings.concurrency, weight),)
        self._limiter = limiter
        self._largest_result = settings.max_reply_bytes
        self._by_tool: WeakKeyDictionary[Tool, tuple[tuple[Resource, ...], Expectation]] = WeakKeyDictionary()

    def turn_for(self, call: Call) -> Turn:
        if (tool := call.tool) is None:
            return Turn(call.delivery, (), None, self._limiter, self.memory)
        resources, expected = self._by_tool.get(tool) or self._add(tool)
        terms = None
        if under := call.permission.limits:
            # A tenant's quota is not worth an outage of its reads. A fragile backend and an exclusion are.
            terms = Terms(under, call.needs_ledger or tool.limited, limits.queue_of(tool) if tool.check else "")
        return Turn(call.delivery, resources, terms, self._limiter, self.memory, expected)

    def turn_for_hook(self, delivery: Delivery, limited_by: Tool | None) -> Turn:
        under = limits.of_hooks(limited_by) if limited_by and (limited_by.rate or limited_by.concurrency) else ()
        return Turn(delivery, self._hook_slots, Terms(under) if under else None, self._limiter, self.memory)

    def turn_under(self, delivery: Delivery, rates: Limits) -> Turn:
        """For a step that runs nothing, and has nothing to release."""
        return Turn(delivery, (), Terms(rates), self._limiter, self.memory)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK_SECONDS)
            self.memory.tick()
            self._limiter.keep_queues_moving()

    def _add(self, tool: Tool) -> tuple[tuple[Resource, ...], Expectation]:
        # An isolated tool's few subprocesses are waited for like slots: fairly, unclaimed, and off the clock.
        processes = (Slots(tool.processes),) if tool.origin else ()
        expected = Expectation(self.memory, guess=self._largest_result)
        self._by_tool[tool] = (*processes, expected, self.slots), expected
        return self._by_tool[tool]
