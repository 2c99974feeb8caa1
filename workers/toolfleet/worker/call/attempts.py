"""Runs a call's handler, or asks its reconcile hook how an earlier attempt ended."""

import asyncio
import time
from collections.abc import Awaitable
from functools import partial

from toolfleet.ledger.calls import Step
from toolfleet.telemetry.metrics import Metrics
from toolfleet.telemetry.tracing import Tracer
from toolfleet.tools.arguments.files import attach_all, spools_of
from toolfleet.tools.context import set_token
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.reports import Reports
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.call import decisions
from toolfleet.worker.call.credentials import Credentials
from toolfleet.worker.call.hooks import Hooks
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.output import messages
from toolfleet.worker.output.updates import Updates
from toolfleet.worker.scheduling.holds import Holds
from toolfleet.worker.scheduling.turn import Turn
from toolfleet.worker.values import Attempt, Call
from toolfleet.worker.waiting.tokens import LazyToken, Signer
from toolfleet_contracts import jsontext


class Attempts:
    def __init__(
        self,
        runner: Runner,
        hooks: Hooks,
        holds: Holds,
        quarantine: Quarantine,
        updates: Updates,
        signer: Signer,
        max_reply_bytes: int,
        metrics: Metrics,
        tracer: Tracer | None,
    ) -> None:
        self._runner = runner
        self._hooks = hooks
        self._holds = holds
        self._quarantine = quarantine
        self._updates = updates
        self._signer = signer
        self._max_reply_bytes = max_reply_bytes
        self._metrics = metrics
        self._tracer = tracer

    async def run(self, call: Call, turn: Turn, number: int, step: Step, before: Attempt | None) -> Attempt:
        """`number` counts the attempts of every delivery, and is what the handler sees."""
        tool, delivery = call.tool, call.delivery
        assert tool is not None
        start = self._start_traced if self._tracer and self._tracer.is_sampled() else self._start
        reports = self._updates.of(call, number)
        try:
            if delivery.suspect and not tool.guarded:  # a guarded call never starts again after a death
                watched = partial(start, call, tool, turn, number, step, reports)
                outcome = await self._quarantine.watch(delivery, "handler", watched)
            else:
                outcome = await start(call, tool, turn, number, step, reports)
        finally:
            if reports is not None:
                reports.close()
        turn.keep_result(len(outcome.pause.state or b"" if outcome.pause else outcome.body))
        if outcome.duration_ms is not None:
            self._metrics.duration.observe(outcome.duration_ms / 1000, tool.name)
            if delivery.spent or outcome.status != "success":
                delivery.count_attempt(outcome.duration_ms, outcome.fault)
            outcome = call.redaction.outcome(outcome) if call.redaction else outcome
        held = self._holds.ended(tool, delivery, outcome)
        attempt = decisions.after_attempt(tool, delivery, outcome, before, held=held)
        if step.finished and attempt.retry_in is None:
            attempt = decisions.after_steps(tool, attempt, step.finished)
        if attempt.retry_in is not None:
            self._metrics.retries(tool.name).inc()
        return attempt

    def _start(
        self, call: Call, tool: Tool, turn: Turn, number: int, step: Step, reports: Reports | None
    ) -> Awaitable[Outcome]:
        delivery, checked = call.delivery, call.checked
        assert checked is not None
        if refusal := delivery.why_not_start():
            return asyncio.sleep(0, refusal)
        if delivery.attempt is None:
            if not (delivery.resumed or delivery.holding):  # a wait for a person or a hold is no queue
                self._metrics.waited(max(time.time() - delivery.sent_at / 1000, 0), delivery.request.priority)
        elif not (fresh := tool.validate(checked.value)).issues:
            if tool.takes_files:
                attach_all(fresh.bound, spools_of(checked.bound))
            checked = fresh  # the last attempt may have changed its arguments
        timeout = min(tool.timeout, delivery.seconds_left())
        room = messages.room_for_result(call.address, self._max_reply_bytes)
        set_token(ctx := call.context(number), LazyToken(self._signer, delivery, step.run))
        if step.state:
            ctx.state = jsontext.loads(step.state)
        delivery.started(run := self._runner.start(tool, checked, ctx, timeout, room, reports))
        if tool.breaker:
            self._holds.began(tool, delivery, run)
        return turn.use_for(run)

    async def _start_traced(
        self, call: Call, tool: Tool, turn: Turn, number: int, step: Step, reports: Reports | None
    ) -> Outcome:
        tracer, request = self._tracer, call.delivery.request
        assert tracer is not None
        with tracer.execute(tool.name, request.call_id or request.id, number) as span:
            outcome = await self._start(call, tool, turn, number, step, reports)
            tracer.note(span, None if outcome.pause else outcome.error)
            if tracer.with_content:
                shown = call.redaction.outcome(outcome) if call.redaction else outcome
                span.set_attributes(messages.span_content(call, shown))
            return outcome

    async def reconcile(self, call: Call, credentials: Credentials) -> Outcome | None:
        """A success if the hook finds the effect."""
        tool, checked, delivery = call.tool, call.checked, call.delivery
        assert tool is not None and checked is not None
        room = messages.room_for_result(call.address, self._max_reply_bytes)
        if tool.credentials:
            call, refusal = await credentials.fetch(call, delivery.with_time(None))
            if refusal:
                return refusal
        start = partial(self._runner.reconcile, tool, checked, call.context(1), room)
        # Its turn may never come: the handler that it asks about can hang on to the tool's only place.
        found = await self._hooks.run(delivery.with_time(tool.timeout), "reconcile", start, tool)
        return call.redaction.outcome(found) if call.redaction and found and found.status == "success" else found
