"""Runs the user's code that is not a handler: a gate, a check, a reconcile hook or the policy function."""

from collections.abc import Callable
from typing import TypeVar

from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runs import Run
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.scheduling.scheduler import Scheduler

T = TypeVar("T")


class Hooks:
    def __init__(self, scheduler: Scheduler, quarantine: Quarantine) -> None:
        self._scheduler = scheduler
        self._quarantine = quarantine

    async def run(
        self, delivery: Delivery, step: str, start: Callable[[], Run[T]], limited_by: Tool | None = None
    ) -> T | Outcome:
        """Its result, or why the call gives up. Its time starts with its turn, so a queue never makes it fail."""
        turn = self._scheduler.turn_for_hook(delivery, limited_by)
        if refusal := await turn.take_even_if_late():
            return refusal
        try:
            if delivery.suspect:
                return await self._quarantine.watch(delivery, step, lambda: turn.use_for(start()))
            return await turn.use_for(start())
        finally:
            turn.release()
