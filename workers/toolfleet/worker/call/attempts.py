"""Slots, attempts and retries: what reads and effectful calls share."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial
from weakref import WeakKeyDictionary

from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import Metrics
from toolfleet.telemetry.tracing import Tracer
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.call import retry
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.delivery import CANCELLED, Abandoned, Delivery
from toolfleet.worker.output import messages
from toolfleet.worker.scheduling.limits import Limiter
from toolfleet.worker.scheduling.slots import Slots


class Attempts:
    def __init__(
        self,
        runner: Runner,
        slots: Slots,
        limiter: Limiter,
        quarantine: Quarantine,
        settings: Settings,
        metrics: Metrics,
        tracer: Tracer | None = None,
    ):
        self._runner = runner
        self._slots = slots
        self._limiter = limiter
        self._processes: WeakKeyDictionary[Tool, Slots] = WeakKeyDictionary()
        self._quarantine = quarantine
        self._max_reply_bytes = settings.max_reply_bytes
        self._metrics = metrics
        self._tracer = tracer

    async def enter(self, call: Delivery, last: Outcome | None) -> Outcome | None:
        """Wait for a slot and any limits. Returns None holding them, or else the reason to give up.

        `last` is the attempt before, if any. After one, it is the answer where time or quota allow no other.
        """
        if call.limits:
            refusal = await self._limiter.enter(call, partial(self._take_slot, call), partial(self._free_slot, call))
        elif call.tool is None or call.tool.origin is None:
            refusal = await _take(self._slots, call)
        else:
            refusal = await self._take_slot(call)
        return last if last and refusal and refusal is not CANCELLED else refusal

    @staticmethod
    def needs_only_a_slot(call: Delivery, tool: Tool) -> bool:
        """Whether `ask_for_slot`, `start` and `ended` are all that `enter` and `run` would do."""
        return not call.limits and tool.origin is None and not _watched(call, tool)

    def ask_for_slot(self, call: Delivery) -> asyncio.Future[bool] | None:
        return _ask(self._slots, call)

    def leave(self, call: Delivery) -> None:
        self._free_slot(call)
        if call.permit:
            self._limiter.leave(call)

    async def _take_slot(self, call: Delivery) -> Outcome | None:
        processes = self._processes_of(call)
        if processes and (refusal := await _take(processes, call)):
            return refusal
        entered = False
        try:
            entered = (refusal := await _take(self._slots, call)) is None
        finally:
            if processes and not entered:
                processes.release(call.request.tenant)
        return refusal

    def _free_slot(self, call: Delivery) -> None:
        self._slots.release(call.request.tenant)
        if processes := self._processes_of(call):
            processes.release(call.request.tenant)

    def _processes_of(self, call: Delivery) -> Slots | None:
        """An isolated tool's few subprocesses are waited for like slots: fairly, unclaimed, and off the clock."""
        tool = call.tool
        if tool is None or tool.origin is None:
            return None
        return self._processes.setdefault(tool, Slots(tool.processes))

    def run(self, call: Delivery, tool: Tool, number: int) -> Awaitable[Outcome]:
        run = self._run if self._tracer is None else partial(self._run_traced, self._tracer)
        if _watched(call, tool):
            return self._quarantine.watch(call, "handler", partial(run, call, tool, number))
        return run(call, tool, number)

    async def _run_traced(self, tracer: Tracer, call: Delivery, tool: Tool, number: int) -> Outcome:
        with tracer.execute(tool.name, call.request.call_id or call.request.id, number) as span:
            outcome = await self._run(call, tool, number)
            tracer.note(span, outcome.error)
            if tracer.with_content and span.is_recording():
                span.set_attributes(messages.span_content(call, outcome))
            return outcome

    async def _run(self, call: Delivery, tool: Tool, number: int) -> Outcome:
        if refusal := call.why_not_start():
            return refusal
        return self.ended(call, tool, await self.start(call, tool, number))

    def start(self, call: Delivery, tool: Tool, number: int) -> asyncio.Future[Outcome]:
        """Start the handler. What the future gives must go through `ended`."""
        assert call.checked is not None
        if call.attempt is None:
            if not call.resumed:  # a person's wait is no queue
                self._metrics.queue_wait.observe(max(time.time() - call.sent_at / 1000, 0))
        elif not (fresh := tool.validate(call.checked.value)).issues:
            call.checked.bound = fresh.bound  # the last attempt may have changed its arguments
        timeout, room = min(tool.timeout, call.seconds_left()), messages.room_for_result(call, self._max_reply_bytes)
        call.attempt = self._runner.start(tool, call.checked, call.context(number), timeout, room)
        return call.attempt.outcome

    def ended(self, call: Delivery, tool: Tool, outcome: Outcome) -> Outcome:
        self._metrics.duration.observe((outcome.duration_ms or 0) / 1000, tool.name)
        return call.redaction.outcome(outcome) if call.redaction else outcome

    def delay_after(self, call: Delivery, tool: Tool, outcome: Outcome, attempts: int) -> float | None:
        """Seconds until the next attempt. None makes the outcome final, and marks it for a dead letter if need be."""
        if outcome.unexpected:
            call.dead_reason = "exception"
        elif retry.may_retry(tool, outcome) and not call.cancelled:
            if (delay := retry.delay_before_retry(tool, attempts, call.seconds_left())) is not None:
                self._metrics.retries(tool.name).inc()
                return delay
            call.dead_reason = "retries_exhausted"
        return None

    async def read(self, call: Delivery, first: Outcome | None = None) -> Outcome:
        """Run a call that needs no ledger. `first` is the outcome of its first attempt, if that has been made."""
        tool = call.tool
        assert tool is not None
        outcome, number = first, 1 if first else 0
        while True:
            if outcome is not None:
                if call.evicted:
                    raise Abandoned
                if (delay := self.delay_after(call, tool, outcome, number)) is None:
                    return outcome
                await call.wait(delay)
            if refusal := await self.enter(call, outcome):
                return refusal
            number += 1
            try:
                outcome = await self.run(call, tool, number)
            finally:
                self.leave(call)


def _watched(call: Delivery, tool: Tool) -> bool:
    return call.suspect and not tool.guarded  # a guarded call never starts again after a death


def _ask(slots: Slots, call: Delivery) -> asyncio.Future[bool] | None:
    """None with a slot. Otherwise a future: True with one, or False when `why_not_start` must be asked."""
    if slots.take(call.request.tenant):
        return None
    granted = call.wait(call.seconds_left())
    slots.queue(call.request.tenant, granted)
    return granted


async def _take(slots: Slots, call: Delivery) -> Outcome | None:
    while (refusal := call.why_not_start()) is None:
        if (granted := _ask(slots, call)) is None or await granted:
            return None
    return refusal
