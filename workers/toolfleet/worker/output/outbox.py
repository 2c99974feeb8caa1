"""Sends replies, audit entries and dead letters. When an async method here returns, Kafka has them."""

import asyncio
from collections.abc import Callable

import structlog

from toolfleet.broker import Record, Topics
from toolfleet.broker.writer import Ack, Rejection, Writer
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import redact_with
from toolfleet.telemetry.metrics import UNKNOWN_TOOL, Metrics
from toolfleet.tools import Toolbox
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome
from toolfleet.tools.secrets.redaction import Redaction
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.output import messages
from toolfleet_contracts import Issue, Request, deadletter

log = structlog.get_logger()

_AUDIT_EXTRA_BYTES = 64_000
_CUT_BYTES = 16_000  # for a topic that is configured smaller than the limits need


class Outbox:
    def __init__(self, writer: Writer, settings: Settings, metrics: Metrics, toolbox: Toolbox) -> None:
        self._secrets_of = toolbox.registry.secrets_of
        self._max_depth = settings.max_depth
        self._writer = writer
        self._topics = Topics(settings.namespace, settings.tenant_topics)
        self._audit_bytes = settings.max_request_bytes + _AUDIT_EXTRA_BYTES
        self._metrics = metrics
        self._complained: Rejection | None = None

    def redact(self, call: Delivery) -> None:
        """Keep the call's secrets out of all that is written from here on. It must come before any of a tool's code."""
        if (secrets := self._secrets_of(call.request.tool)) is not None:
            redaction = call.redaction = Redaction(secrets, call.request.arguments, self._max_depth)
            redact_with(call.request, redaction, everywhere=bool(secrets.shape) and not redaction.swamped)

    def route(self, call: Delivery) -> bool:
        """Set where the reply goes, if the request names a place that is allowed and known to exist."""
        request, writer = call.request, self._writer
        lane = self._topics.lane_from(call.record.topic)
        topic, partition = request.reply_to or lane.replies, request.reply_partition
        if (partition or 0) >= writer.partitions(topic) or (
            request.reply_to and not self._topics.may_answer(lane, topic)
        ):
            return False
        call.route = topic, writer.partition_for(topic, call.key) if partition is None else partition
        return True

    async def find_route(self, call: Delivery) -> Issue | None:
        """As `route`, asking Kafka if need be. If the request names no such place, say why, and use the default."""
        if self.route(call):
            return None
        request, writer = call.request, self._writer
        lane = self._topics.lane_from(call.record.topic)
        topic = request.reply_to or lane.replies
        issue = None
        if not self._topics.may_answer(lane, topic):
            issue = Issue(path="/reply_to", message=f"must be {lane.replies} or {lane.replies}.<name>, and no other's")
        else:
            while not await writer.refresh():  # it may be new
                await call.wait(0.5)
            if self.route(call):
                return None
            if writer.partitions(topic):
                issue = Issue(path="/reply_partition", message=f"must be less than {writer.partitions(topic)}")
            elif request.reply_to:
                issue = Issue(path="/reply_to", message="names a topic that does not exist")
        if issue or request.reply_partition is None:
            call.route = lane.replies, writer.partition_for(lane.replies, call.key)
        else:
            call.route = topic, request.reply_partition
        return issue

    def send_proposal(self, call: Delivery) -> Ack:
        return self._audit(call, None, self._audit_bytes)

    async def propose(self, call: Delivery) -> None:
        if rejection := await self.send_proposal(call):
            await self._insist(rejection, lambda cut: self._audit(call, None, _CUT_BYTES if cut else self._audit_bytes))

    def notify(self, call: Delivery, outcome: Outcome) -> Ack:
        """Send a reply that is not final."""
        return self._reply(call, outcome, final=False)

    async def answer(self, call: Delivery, outcome: Outcome) -> None:
        # The letter goes first: whoever is told "unknown" can count on an operator being able to find it.
        if outcome.status == "unknown" or call.dead_reason:
            await self.bury(call, outcome)
        await self.confirm(call, outcome, *self.send_answer(call, outcome))

    def send_answer(self, call: Delivery, outcome: Outcome) -> tuple[Ack, Ack]:
        """Send the final reply and the audit entry."""
        return self._reply(call, outcome, final=True), self._audit(call, outcome, self._audit_bytes)

    async def confirm(self, call: Delivery, outcome: Outcome, replied: Ack, audited: Ack) -> None:
        if rejection := await audited:
            size = self._audit_bytes
            await self._insist(rejection, lambda cut: self._audit(call, outcome, _CUT_BYTES if cut else size))
        if rejection := await replied:
            await self.dead_letter(call.record, call.request, "undeliverable", rejection.cause, call.tool)
        self.count(call, outcome)

    def count(self, call: Delivery, outcome: Outcome) -> None:
        self._metrics.calls(call.tool.name if call.tool else UNKNOWN_TOOL, outcome.error or "ok").inc()
        if self._metrics.tenants:
            self._metrics.tenant_calls(self._metrics.tenant_label(call.request.tenant), outcome.error or "ok").inc()
        if call.replayed:
            self._metrics.replays.inc()

    async def bury(self, call: Delivery, outcome: Outcome) -> None:
        """Write the letter that this outcome calls for."""
        reason, call.dead_reason = call.dead_reason, None
        if outcome.status == "unknown" and reason != "worker_killer":
            reason = "outcome_unknown"
        if reason:
            detail = call.redaction.text(outcome.detail or "") if call.redaction else outcome.detail or ""
            await self.dead_letter(call.record, call.request, reason, detail, call.tool)

    async def dead_letter(
        self, record: Record, request: Request | None, reason: deadletter.Reason, detail: str, tool: Tool | None = None
    ) -> None:
        topic = self._topics.dead
        secrets = self._secrets_of(request.tool if request else "")
        added = messages.dead_letter_headers(record, request, reason, detail, tool, secrets)

        def send(cut: bool) -> Ack:
            partition = self._writer.partition_for(topic, (record.key or b"")[:256])
            if not cut:
                return self._writer.send(topic, partition, record.key, record.value, [*record.headers, *added])
            value, size = (record.value or b"")[:_CUT_BYTES], str(len(record.value or b"")).encode()
            key = record.key and record.key[:1024]
            return self._writer.send(topic, partition, key, value, [*added, (deadletter.TRUNCATED, size)])

        if rejection := await send(False):
            await self._insist(rejection, send)
        self._metrics.dead_letters(reason).inc()
        log.warning("dead letter", reason=reason, source=f"{record.topic}/{record.partition}/{record.offset}")

    def _reply(self, call: Delivery, outcome: Outcome, *, final: bool) -> Ack:
        headers = messages.reply_headers(call.record) if call.record.headers else ()
        return self._writer.send(*call.route, call.key, messages.reply(call, outcome, final=final), headers)

    def _audit(self, call: Delivery, outcome: Outcome | None, max_bytes: int) -> Ack:
        topic, entry = self._topics.audit, messages.audit_entry(call, outcome, max_bytes)
        return self._writer.send(topic, self._writer.partition_for(topic, call.key), call.key, entry)

    async def _insist(self, rejection: Rejection | None, send: Callable[[bool], Ack]) -> None:
        """Without its audit entry or dead letter a request is not finished, so it waits for the topic to be mended."""
        cut = False
        while rejection:
            if rejection != self._complained:
                self._complained = rejection
                log.error("Kafka refuses a record that must be written", cause=rejection.cause)
            if cut or not rejection.too_large:
                await asyncio.sleep(1)
            cut = cut or rejection.too_large
            rejection = await send(cut)
