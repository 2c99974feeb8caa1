"""Hands a call to the ledger when a step has finished. The audit trail is written first, for a repair to find."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import orjson

from toolfleet.ledger.approvals import Parked
from toolfleet.ledger.calls import Response, Step, Ticket
from toolfleet.ledger.confirming import UntilConfirmed
from toolfleet.ledger.steps import Wait, Waits
from toolfleet.telemetry.metrics import Metrics
from toolfleet.tools.pause import Pause
from toolfleet.worker.output import audit
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.values import Call
from toolfleet.worker.waiting.records import store_record, stored_deadline
from toolfleet.worker.waiting.tokens import plain_run
from toolfleet_contracts.identity import digest


class Stepping:
    """`due_in` is told of a call's key, and the seconds until it needs a sweep."""

    def __init__(
        self,
        waits: Waits,
        outbox: Outbox,
        until_confirmed: UntilConfirmed,
        due_in: Callable[[str, float], None],
        fresh_seconds: float,
        metrics: Metrics,
    ) -> None:
        self._waits = waits
        self._outbox = outbox
        self._until_confirmed = until_confirmed
        self._due_in = due_in
        self._fresh_seconds = fresh_seconds
        self._metrics = metrics

    async def begin(self, call: Call, ticket: Ticket, token: str, pause: Pause, step: Step, attempts: int) -> Response:
        delivery, wait = call.delivery, _wait(call, pause, step, attempts)
        ends = min(int(time.time() * 1000) + wait.after, wait.deadline or math.inf)
        fields = audit.wait(delivery, run=wait.run, step=wait.n, token=token, ends=ends, completion=wait.completion)
        sent_at, sent = time.monotonic(), self._outbox.audit(call, fields)
        # After the first step the trail has the request already. Then the ledger is written without waiting for Kafka,
        # since a crash during that wait would leave the step unknown.
        if not delivery.under_way:
            await self._outbox.confirm_audit(call, fields, sent)
        response = await self._until_confirmed(partial(self._waits.begin, ticket, token, wait))
        if delivery.under_way:
            await self._outbox.confirm_audit(call, fields, sent)
        if response.kind != "waiting":
            return response
        if time.monotonic() - sent_at > self._fresh_seconds:  # a repair might not read back so far
            await self._write(call, fields)
        if delivery.cancelled:  # the ledger ignored the cancellation, since the step was still running then
            request, parked = delivery.request, Parked(self._waits.store)
            await self._until_confirmed(partial(parked.cancel, request.tenant, request.id, delivery.sent_at))
        self._metrics.waits(delivery.request.tool, "completion" if pause.state is None else "time").inc()
        self._due_in(ticket.key, 0 if delivery.cancelled else pause.seconds)
        return response

    async def announce(self, call: Call, to_wait: Response) -> str:
        """For a request that is to wait for a call which is under way. Returns its record, for the ledger."""
        await self._write(call, audit.wait(call.delivery, **orjson.loads(to_wait.body)))
        return store_record(call.delivery.record, call.delivery.sent_at)

    async def _write(self, call: Call, fields: dict[str, Any]) -> None:
        await self._outbox.confirm_audit(call, fields, self._outbox.audit(call, fields))


def _wait(call: Call, pause: Pause, step: Step, attempts: int) -> Wait:
    delivery = call.delivery
    assert call.tool is not None
    return Wait(
        run=step.run or plain_run(delivery.record, delivery.sent_at),
        n=step.finished + 1,
        attempts=attempts,
        after=math.ceil(pause.seconds * 1000),
        record=store_record(delivery.record, delivery.sent_at),
        state=None if pause.state is None else pause.state.decode(),
        completion=digest(pause.token) if pause.state is None else None,
        deadline=stored_deadline(delivery.request.deadline),
        read=not call.tool.effectful or None,
        unclaimed=not step.run or None,
    )
