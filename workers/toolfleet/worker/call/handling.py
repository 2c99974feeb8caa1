"""What surrounds `serve`: a call's log lines and span, a fault of the worker's own, and a record that is no request."""

import re

import structlog

from toolfleet.broker import Record
from toolfleet.broker.record import header
from toolfleet.telemetry.logs import current_request, current_trace_id, redacted
from toolfleet.telemetry.tracing import Tracer
from toolfleet.tools.results.outcome import NOT_FINAL, Outcome
from toolfleet.worker.call import decisions
from toolfleet.worker.call.serve import Steps, serve
from toolfleet.worker.delivery import Abandoned, Delivery, ScreenAgain
from toolfleet.worker.values import Answer
from toolfleet_contracts.decode import InvalidRequest

log = structlog.get_logger()

_TRACEPARENT = re.compile(rb"[0-9a-f]{2}-([0-9a-f]{32})-")
_FAULT = "the worker failed while serving this call"


class Handling:
    """Each method needs context variables of its own. When it returns, the record is finished."""

    def __init__(self, steps: Steps, tracer: Tracer | None) -> None:
        self._steps = steps
        self._tracer = tracer

    async def handle(self, delivery: Delivery) -> bool:
        """True once the final reply is in Kafka. False if the ledger or another worker is now responsible for it."""
        _log_as(delivery)
        record, request, tracer, answer = delivery.record, delivery.request, self._tracer, None
        if span := tracer and tracer.process(record.topic, record.headers, request.tenant, request.id):
            current_trace_id.set(f"{span.get_span_context().trace_id:032x}")
        try:
            while True:
                try:
                    answer = await serve(delivery, self._steps)
                    break
                except ScreenAgain:
                    continue
        except Abandoned:
            raise
        except Exception as error:
            # A fault of our own must cost one call, not every worker that the record is delivered to.
            log.error("toolfleet failed while serving a call", **redacted(exc_info=error))
            answer = await self._answer_fault(delivery)
        finally:
            if delivery.holding:
                self._steps.holds.leave(delivery)
            if tracer and span:
                tracer.note(span, answer.outcome.error if answer and answer.outcome.error != "in_progress" else None)
                span.end()
        return answer is not None and answer.outcome.error not in NOT_FINAL

    async def reject(self, record: Record, error: InvalidRequest) -> None:
        outbox = self._steps.outbox
        if error.readable is None:
            return await outbox.dead_letter(record, None, "invalid_request", str(error))
        if error.readable.reply_to is not None:
            error.readable.reply_to = error.readable.reply_partition = None
        _log_as(delivery := Delivery(record, error.readable))
        call = await self._steps.screening.refuse(delivery, refusal := decisions.invalid(error.issues))
        return await outbox.answer(call, Answer(refusal))

    async def _answer_fault(self, delivery: Delivery) -> Answer:
        call = await self._steps.screening.refuse(delivery, outcome := Outcome.failure("other", _FAULT))
        if call.must_agree:
            outcome = Outcome.unknown(_FAULT, retryable=False)
        else:
            await self._steps.outbox.dead_letter_for(call, outcome, "exception")
        await self._steps.outbox.answer(call, answer := Answer(outcome))
        return answer


def _log_as(delivery: Delivery) -> None:
    current_request.set(delivery.request)
    if (headers := delivery.record.headers) and (parent := _TRACEPARENT.match(header(headers, "traceparent") or b"")):
        current_trace_id.set(parent[1].decode())
