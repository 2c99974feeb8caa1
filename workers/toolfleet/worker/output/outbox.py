"""Sends replies, audit entries and dead letters. When an async method here returns, Kafka has them."""

import asyncio
from collections.abc import Callable
from typing import Any

import structlog

from toolfleet.broker import Record, Topics
from toolfleet.broker.writer import Ack, Rejection, Writer
from toolfleet.ledger.approvals import Decision
from toolfleet.retrying import until_it_works
from toolfleet.settings import Settings
from toolfleet.telemetry.metrics import UNKNOWN_TOOL, Metrics
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.fault import Fault
from toolfleet.tools.results.outcome import NOT_FINAL, Outcome
from toolfleet.worker.others import Others
from toolfleet.worker.output import audit, messages
from toolfleet.worker.values import Answer, Call
from toolfleet_contracts import Request, deadletter

log = structlog.get_logger()

_AUDIT_EXTRA_BYTES = 64_000
_CUT_BYTES = 16_000  # for a topic that is configured smaller than the limits need
_LEAST_BYTES = 400
_PROMPT_SECONDS = 1


class _Refused(Exception):
    pass


class Outbox:
    def __init__(self, writer: Writer, settings: Settings, metrics: Metrics, others: Others) -> None:
        self._secrets_of = others.secrets_of
        self._writer = writer
        self._topics = Topics(settings.namespace, settings.tenant_topics)
        self._audit_bytes = settings.max_request_bytes + _AUDIT_EXTRA_BYTES
        self._metrics = metrics
        self._complained: Rejection | None = None
        self._prompt: dict[Ack, asyncio.Future[bool]] = {}

    def audit(self, call: Call, fields: dict[str, Any], cut: bool = False, decision: Decision | None = None) -> Ack:
        """Send an audit entry. See `audit.entry`."""
        topic, key = self._topics.audit, call.delivery.key
        entry = audit.entry(call, fields, _CUT_BYTES if cut else self._audit_bytes, decision)
        return self._writer.send(topic, self._writer.partition_for(topic, key), key, entry)

    def promptly(self, ack: Ack) -> asyncio.Future[bool]:
        """Whether Kafka takes a record within a moment. A batch's records share the future, and its timer."""
        if (prompt := self._prompt.get(ack)) is None:
            prompt = self._prompt[ack] = ack.get_loop().create_future()

            def decide(_: object = None) -> None:
                timer.cancel()
                if not prompt.done():  # after the timer, a later record of the batch may have a prompt of its own
                    del self._prompt[ack]
                    prompt.set_result(ack.done() and not ack.cancelled() and ack.result() is None)

            timer = ack.get_loop().call_later(_PROMPT_SECONDS, decide)
            ack.add_done_callback(decide)
        return prompt

    async def confirm_audit(self, call: Call, fields: dict[str, Any], sent: Ack) -> None:
        if rejection := await sent:
            await self._send_until_taken(rejection, lambda cut: self.audit(call, fields, cut))

    def notify(self, call: Call, outcome: Outcome) -> Ack:
        """Send a reply that is not final."""
        return self._reply(call, messages.reply(call.address, outcome, final=False))

    async def answer(self, call: Call, answer: Answer) -> None:
        outcome = answer.outcome
        if outcome.error in NOT_FINAL:
            await self.notify(call, outcome)
            return
        # The letter goes first: whoever is told "unknown" can count on an operator being able to find it.
        if outcome.error and (reason := letter_with(answer)) and not call.delivery.only_asks:
            await self.dead_letter_for(call, outcome, reason)
        # So does the audit entry, since a repair knows only that. If the reply outlived both this worker and Redis'
        # record, a call that was refused, or is idempotent, could run after its answer.
        replied = None if call.must_agree else self._final_reply(call, answer)
        fields = audit.outcome(call, answer)
        if rejection := await self.audit(call, fields, False, answer.decision):
            await self._send_until_taken(rejection, lambda cut: self.audit(call, fields, cut, answer.decision))
        delivery, metrics = call.delivery, self._metrics
        if rejection := await (replied or self._final_reply(call, answer)):
            await self.dead_letter(delivery.record, delivery.request, "undeliverable", rejection.cause, call.tool)
            if rejection.too_large:
                await self._reply_briefly(call, answer, rejection)
        tool, error = call.tool.name if call.tool else UNKNOWN_TOOL, outcome.error
        if answer.replayed or delivery.only_asks or (error and not self._ends_call(call, error)):
            metrics.calls(tool, error or "ok").inc()
            if answer.replayed:
                metrics.replays.inc()
        else:
            metrics.calls.count_call(delivery.request.tenant, tool, error or "ok", outcome.duration_ms)
        if metrics.tenants:
            metrics.tenant_calls(metrics.tenant_label(delivery.request.tenant), error or "ok").inc()

    def _ends_call(self, call: Call, error: str) -> bool:
        """Whether the error counts as a call in the metrics. A repeated error does not, nor does a conflict."""
        delivery = call.delivery
        is_news = self._metrics.calls.is_news(delivery.request.tenant, delivery.request.id, error)
        return error != "conflict" and (is_news or delivery.attempt is not None)

    async def _reply_briefly(self, call: Call, answer: Answer, rejection: Rejection) -> None:
        """The caller still learns how its call ended, and why it gets no more than that."""
        for size in (_CUT_BYTES, _LEAST_BYTES):
            brief = messages.in_brief(answer.outcome, rejection.cause, size)
            if not await self._final_reply(call, answer._replace(outcome=brief)):
                return

    async def dead_letter_for(self, call: Call, outcome: Outcome, reason: deadletter.Reason) -> None:
        detail = call.redaction.text(outcome.detail or "") if call.redaction else outcome.detail or ""
        if (fault := audit.fault_of(call.delivery, outcome)) and call.redaction:
            fault = fault._replace(message=call.redaction.prose(fault.message))
        await self.dead_letter(call.delivery.record, call.delivery.request, reason, detail, call.tool, fault)

    async def dead_letter(
        self,
        record: Record,
        request: Request | None,
        reason: deadletter.Reason,
        detail: str,
        tool: Tool | None = None,
        fault: Fault | None = None,
    ) -> None:
        topic = self._topics.dead
        secrets = self._secrets_of(request.tool if request else "")
        added = messages.dead_letter_headers(record, request, reason, detail, tool, secrets, fault)

        def send(cut: bool) -> Ack:
            partition = self._writer.partition_for(topic, (record.key or b"")[:256])
            if not cut:
                return self._writer.send(topic, partition, record.key, record.value, [*record.headers, *added])
            value, size = (record.value or b"")[:_CUT_BYTES], str(len(record.value or b"")).encode()
            key = record.key and record.key[:1024]
            return self._writer.send(topic, partition, key, value, [*added, (deadletter.TRUNCATED, size)])

        if rejection := await send(False):
            await self._send_until_taken(rejection, send)
        self._metrics.dead_letters(reason).inc()
        log.warning("dead letter", reason=reason, source=f"{record.topic}/{record.partition}/{record.offset}")

    def _final_reply(self, call: Call, answer: Answer) -> Ack:
        return self._reply(call, messages.reply(call.address, answer.outcome, final=True, replayed=answer.replayed))

    def _reply(self, call: Call, reply: bytes) -> Ack:
        delivery = call.delivery
        headers = messages.reply_headers(delivery.record) if delivery.record.headers else ()
        return self._writer.send(call.address.topic, call.address.partition, delivery.key, reply, headers)

    async def _send_until_taken(self, rejection: Rejection, send: Callable[[bool], Ack]) -> None:
        """Without its audit entry or dead letter a request is not finished, so it waits for the topic to be mended."""
        cut = False

        async def send_again() -> None:
            nonlocal cut, rejection
            if rejection != self._complained:
                self._complained = rejection
                log.error("Kafka refuses a record that must be written", cause=rejection.cause)
            cut = cut or rejection.too_large
            if again := await send(cut):
                rejection = again
                raise _Refused

        try:
            await send_again()
        except _Refused as first:
            await until_it_works(send_again, first, on=_Refused, seconds=1)


def letter_with(answer: Answer) -> deadletter.Reason | None:
    """The dead letter that goes with each answer of this kind."""
    if answer.kills_workers:
        return "worker_killer"
    if answer.outcome.status == "unknown":
        return "outcome_unknown"
    return "invalid_request" if answer.outcome.error == "invalid_request" else None
