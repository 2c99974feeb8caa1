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
from toolfleet_contracts.completion import COMPLETE_TOOL
from toolfleet_contracts.status import STATUS_TOOL
from toolfleet_contracts.stored import FETCH_TOOL, READ_TOOL

_STORE_READS_AT_ONCE = 4  # each may have a whole result in memory


class Scheduler:
    """Hooks have slots of their own, so that a call is refused or parked at once however busy the handlers are."""

    def __init__(self, settings: Settings, limiter: Limiter, weight: Callable[[str], float]) -> None:
        self.slots = Slots(settings.concurrency, weight)
        self.memory = ResultMemory(settings)
        self._hook_slots = (Slots(settings.concurrency, weight),)
        self._store_slots = (Slots(_STORE_READS_AT_ONCE, weight),)
        self._limiter = limiter
        self._largest_result = settings.max_reply_bytes
        self._by_tool: WeakKeyDictionary[Tool, tuple[tuple[Resource, ...], Expectation]] = WeakKeyDictionary()

    def turn_for(self, call: Call) -> Turn:
        if (tool := call.tool) is None:
            return Turn(call.delivery, (), None, self._limiter, self.memory)
        resources, expected = self._by_tool.get(tool) or self._add(tool)
        terms = None
        if under := call.permission.limits:
            # While Redis is down, a read ignores its tenant's quota. A tool's own limits always make it wait.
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
        # A call waits for an isolated tool's subprocess as for a slot: fairly, before its claim and its timeout begin.
        processes = (Slots(tool.processes),) if tool.origin else ()
        expected = Expectation(self.memory, guess=self._largest_result)
        # A caller asks for a status just when long calls hold the handlers' slots.
        slots = self._hook_slots if tool.name in (STATUS_TOOL, COMPLETE_TOOL) else (self.slots,)
        if tool.name in (READ_TOOL, FETCH_TOOL):  # a slow store must not fill the slots of other calls
            slots = self._store_slots
        self._by_tool[tool] = (*processes, expected, *slots), expected
        return self._by_tool[tool]
