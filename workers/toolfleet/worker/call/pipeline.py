"""The path of one record, from its bytes to its answer."""

import re
from collections.abc import Awaitable, Coroutine
from typing import Any

import structlog

from toolfleet.broker import Record
from toolfleet.broker.record import header
from toolfleet.telemetry.logs import current_request, current_trace_id
from toolfleet.telemetry.tracing import Tracer
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.effects import Effects
from toolfleet.worker.call.screening import Screening
from toolfleet.worker.delivery import Abandoned, Delivery
from toolfleet.worker.fleet.forwarding import Forwarding
from toolfleet.worker.output.outbox import Outbox
from toolfleet_contracts.decode import InvalidRequest

log = structlog.get_logger()

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-([0-9a-f]{32})-")


class Pipeline:
    """When a method here returns, the record is finished. One that raises Abandoned leaves it to another worker."""

    def __init__(
        self,
        screening: Screening,
        attempts: Attempts,
        effects: Effects,
        outbox: Outbox,
        peers: Forwarding,
        tracer: Tracer | None,
    ) -> None:
        self._tracer = tracer
        self._peers = peers
        self._screening = screening
        self._attempts = attempts
        self._effects = effects
        self._outbox = outbox

    @property
    def traced(self) -> bool:
        return self._tracer is not None

    def serve(self, call: Delivery) -> Coroutine[Any, Any, bool]:
        """True once the final reply is in Kafka. False if the ledger or another worker has taken on that debt."""
        return self._serve(call) if self._tracer is None else self._serve_traced(call, self._tracer)

    async def _serve_traced(self, call: Delivery, tracer: Tracer) -> bool:
        with tracer.process(call.record.topic, call.record.headers, call.request.tenant, call.request.id) as span:
            current_trace_id.set(f"{span.get_span_context().trace_id:032x}")
            answered = await self._serve(call)
            tracer.note(span, call.error)
            return answered

    async def _serve(self, call: Delivery) -> bool:
        log_as(call)
        return await self.conclude(call, self._outcome(call))

    async def _outcome(self, call: Delivery) -> Outcome | None:
        self._outbox.redact(call)
        misrouted = await self._outbox.find_route(call)
        refusal = await self._screening.refusal(call)
        if call.tool is None and await self._peers.pass_on(call):
            return None
        if misrouted:  # a refusal like any other: the topic may have been there when an earlier delivery ran
            refusal, call.permitted = _invalid(InvalidRequest([misrouted], None)), False
        return await self.after_screening(call, refusal)

    async def after_screening(self, call: Delivery, refusal: Outcome | None) -> Outcome:
        if call.redaction and call.policy_reason:  # approvers read it
            call.policy_reason = call.redaction.text(call.policy_reason)
        if call.needs_ledger:
            return await self._effects.settle(call, refusal)
        return refusal or await self._attempts.read(call)

    async def conclude(self, call: Delivery, steps: Awaitable[Outcome | None]) -> bool:
        """Answer with the outcome of `steps`, unless they have passed the call to another worker."""
        try:
            if (outcome := await steps) is None:
                return False
            if outcome.error == "invalid_request":
                call.dead_reason = "invalid_request"
        except Abandoned:
            raise
        except Exception:
            # A fault of our own must cost one call, not every worker that the record is delivered to.
            log.exception("toolfleet failed while serving a call")
            call.dead_reason = "exception"
            outcome = Outcome.failure("other", "the worker failed while serving this call")
            if call.needs_ledger:
                outcome = Outcome.unknown("the worker failed while serving this call", retryable=False)
        call.error = outcome.error
        if outcome.error == "pending_approval":
            await self._outbox.notify(call, outcome)
            return False
        await self._outbox.answer(call, outcome)
        return True

    async def reject(self, record: Record, error: InvalidRequest) -> None:
        if error.readable is None:
            return await self._outbox.dead_letter(record, None, "invalid_request", str(error))
        if error.readable.reply_to is not None:
            error.readable.reply_to = error.readable.reply_partition = None
        call = Delivery(record, error.readable)
        log_as(call)
        await self._outbox.find_route(call)
        call.dead_reason = "invalid_request"
        return await self._outbox.answer(call, _invalid(error))


def log_as(call: Delivery) -> None:
    current_request.set(call.request)
    if call.record.headers and (parent := _TRACEPARENT.match(header(call.record.headers, "traceparent") or b"")):
        current_trace_id.set(parent[1].decode())


def _invalid(error: InvalidRequest) -> Outcome:
    return Outcome.refusal("invalid_request", str(error), issues=error.issues)
