"""Runs a call's handler, or asks its reconcile hook how an earlier attempt ended."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial

from toolfleet.telemetry.metrics import Metrics
from toolfleet.telemetry.tracing import Tracer
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.call import decisions
from toolfleet.worker.call.hooks import Hooks
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.output import messages
from toolfleet.worker.scheduling.turn import Turn
from toolfleet.worker.values import Attempt, Call


class Attempts:
    def __init__(
        self,
        runner: Runner,
        hooks: Hooks,
        quarantine: Quarantine,
        max_reply_bytes: int,
        metrics: Metrics,
        tracer: Tracer | None,
    ) -> None:
        self._runner = runner
        self._hooks = hooks
        self._quarantine = quarantine
        self._max_reply_bytes = max_reply_bytes
        self._metrics = metrics
        self._tracer = tracer

    async def run(self, call: Call, turn: Turn, number: int, before: Attempt | None) -> Attempt:
        """`number` counts the attempts of every delivery, and is what the handler sees."""
        tool, delivery = call.tool, call.delivery
        assert tool is not None
        start = self._start_traced if self._tracer and self._tracer.is_sampled() else self._start
        if delivery.suspect and not tool.guarded:  # a guarded call never starts again after a death
            outcome = await self._quarantine.watch(delivery, "handler", partial(start, call, tool, turn, number))
        else:
            outcome = await start(call, tool, turn, number)
        turn.keep_result(len(outcome.body))
        if outcome.duration_ms is not None:
            self._metrics.duration.observe(outcome.duration_ms / 1000, tool.name)
            outcome = call.redaction.outcome(outcome) if call.redaction else outcome
        attempt = decisions.after_attempt(tool, delivery, outcome, before)
        if attempt.retry_in is not None:
            self._metrics.retries(tool.name).inc()
        return attempt

    def _start(self, call: Call, tool: Tool, turn: Turn, number: int) -> Awaitable[Outcome]:
        delivery, checked = call.delivery, call.checked
        assert checked is not None
        if refusal := delivery.why_not_start():
            return asyncio.sleep(0, refusal)
        if delivery.attempt is None:
            if not delivery.resumed:  # a person's wait is no queue
                self._metrics.queue_wait.observe(max(time.time() - delivery.sent_at / 1000, 0))
        elif not (fresh := tool.validate(checked.value)).issues:
            checked = fresh  # the last attempt may have changed its arguments
        timeout = min(tool.timeout, delivery.seconds_left())
        room = messages.room_for_result(call.address, self._max_reply_bytes)
        delivery.started(run := self._runner.start(tool, checked, delivery.context(number), timeout, room))
        return turn.use_for(run)

    async def _start_traced(self, call: Call, tool: Tool, turn: Turn, number: int) -> Outcome:
        tracer, request = self._tracer, call.delivery.request
        assert tracer is not None
        with tracer.execute(tool.name, request.call_id or request.id, number) as span:
            outcome = await self._start(call, tool, turn, number)
            shown = call.redaction.outcome(outcome) if call.redaction else outcome
            tracer.note(span, shown.error)
            if tracer.with_content:
                span.set_attributes(messages.span_content(call, shown))
            return outcome

    async def reconcile(self, call: Call) -> Outcome | None:
        """A success if the hook finds the effect."""
        tool, checked, delivery = call.tool, call.checked, call.delivery
        assert tool is not None and checked is not None
        room = messages.room_for_result(call.address, self._max_reply_bytes)
        start = partial(self._runner.reconcile, tool, checked, delivery.context(1), room)
        # Its turn may never come: the handler that it asks about can hang on to the tool's only place.
        found = await self._hooks.run(delivery.with_time(tool.timeout), "reconcile", start, tool)
        return call.redaction.outcome(found) if call.redaction and found and found.status == "success" else found
