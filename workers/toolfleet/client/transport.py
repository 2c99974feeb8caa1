"""The client's side of Kafka: sends requests, and matches replies to them."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress
from itertools import chain
from typing import Any

import structlog

from toolfleet import background
from toolfleet.broker import Headers, Topics
from toolfleet.broker.tail import Tail
from toolfleet.broker.writer import Ack, Writer
from toolfleet.client import requests
from toolfleet.client.pending import Pending
from toolfleet.client.replies import name_of
from toolfleet.client.requests import CallOptions
from toolfleet.errors import SetupError, UsageError
from toolfleet.settings import Settings
from toolfleet.telemetry import tracing
from toolfleet_contracts import Cancel, Reply, ToolCall, jsontext
from toolfleet_contracts.completion import COMPLETE_TOOL
from toolfleet_contracts.decode import InvalidRequest, decode_request
from toolfleet_contracts.stored import FETCH_TOOL

log = structlog.get_logger()

_PING_SECONDS = 5
_CLOSED = "this client is closed"


class NoReply(TimeoutError):
    """No final reply came in time. The calls may still run.

    `ids` are the unanswered calls'. `replies` has an entry for each call that was sent, None for those.
    """

    def __init__(self, message: str, ids: list[str], replies: list[Reply | None]) -> None:
        super().__init__(message)
        self.ids = ids
        self.replies = replies


class Transport:
    """It can be opened again after it was closed. `failure` says why it has stopped working, if it has."""

    def __init__(self, settings: Settings, tenant: str | None, reply_to: str | None) -> None:
        self._settings = settings
        self._tenant = tenant
        self._topics = Topics(self._settings.namespace, self._settings.tenant_topics)
        self._lane = self._topics.lane_of(tenant)
        self._reply_to = reply_to or self._lane.replies
        if not self._topics.may_answer(self._lane, self._reply_to):
            raise UsageError(f"reply_to must be {self._lane.replies} or {self._lane.replies}.<name>")
        self._tracer = tracing.for_caller(self._settings)
        self._pending: dict[tuple[str, str, str], list[Pending]] = {}
        self._stack: AsyncExitStack | None = None
        self.failure: str | None = None

    @property
    def why_silent(self) -> str:
        """The likeliest cause when no reply has come, for an error message."""
        return self.failure or f"is a worker running in the namespace {self._settings.namespace}?"

    async def open(self) -> None:
        async with AsyncExitStack() as stack:
            self._writer = await stack.enter_async_context(Writer(self._settings))
            self._writer.require(self._lane.calls, self._reply_to)
            # One partition, so that a client reads a small part of the fleet's replies. Its position is known before
            # any request goes out, or a fast reply would be missed.
            self._partition = random.randrange(self._writer.partitions(self._reply_to))
            tail = await stack.enter_async_context(Tail(self._settings, self._reply_to, "end", [self._partition]))
            self._tail = tail
            self.failure = None
            self._tasks = [asyncio.create_task(self._listen(tail)), asyncio.create_task(self._writer.watch())]
            for task in self._tasks:
                task.add_done_callback(self._task_ended)
            self._stack = stack.pop_all()

    async def close(self) -> None:
        stack, self._stack = self._stack, None
        if stack is not None:
            await background.end(*self._tasks)
            self._stop_working(_CLOSED)
            await stack.aclose()

    async def cancel(self, id: str, tenant: str | None, timeout: float) -> None:
        self.require_open()
        message = Cancel(type="cancel", tenant=tenant or self._tenant or "", id=id)
        key, topic = message.tenant.encode(), self._topics.control
        self._writer.require(topic)
        sent = self._writer.send(topic, self._writer.partition_for(topic, key), key, message.model_dump_json().encode())
        events: list[asyncio.Future[Any]] = [sent, *self._tasks]
        await asyncio.wait(events, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not sent.done():
            self.require_open()
            raise SetupError(f"Kafka at {self._settings.kafka} has not taken the cancellation; send it again")
        if rejection := sent.result():
            raise SetupError(f"the cancellation was not sent: {rejection.cause}")

    async def ping(self) -> bool:
        self.require_open()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PING_SECONDS):
                return await self._writer.refresh()
        return False

    def require_open(self) -> None:
        if self.failure not in (None, _CLOSED):  # also while a server is opening it again
            raise SetupError(f"{self.failure}; open a new one, and send this again")
        if self._stack is None:
            raise RuntimeError("the client is not open: use it as `async with Client(...) as client`")

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or (error := task.exception()) is None or self.failure:
            return
        log.error("the client has stopped working", exc_info=error)
        self._stop_working(f"this client has stopped working after an unexpected {type(error).__name__}")

    def _stop_working(self, cause: str) -> None:
        self.failure = self.failure or cause
        # Open calls end with NoReply. SetupError would wrongly tell their callers that nothing was sent.
        for pending in chain.from_iterable(self._pending.values()):
            if not pending.reply.done():
                pending.reply.set_exception(TimeoutError())

    def prepare(self, call: ToolCall, position: int, options: CallOptions, **more: Any) -> Pending:
        """Encode a request. If a worker would refuse it, its reply is set already, and it must not be sent."""
        fields = requests.request_fields(call, position, self._tenant, options) | more
        if isinstance(fields["tenant"], str) and self._topics.lane_of(fields["tenant"]) != self._lane:
            raise UsageError(f"{fields['tenant']!r} uses other topics than this client: give it a client of its own")
        fields["reply_partition"] = self._partition
        if self._reply_to != self._lane.replies:
            fields["reply_to"] = self._reply_to
        name = fields["tenant"], fields["id"], fields["request_id"]
        pending = Pending(name, asyncio.get_running_loop().create_future(), requests.encode(fields))
        pending.wait_for_approval = options.get("wait_for_approval", False)
        pending.return_waiting = options.get("return_waiting", False)
        pending.on_update, pending.user_id = options.get("on_update"), options.get("user_id")
        # The previous release lacks these tools. On the tenant's partition, each retry would reach the same old worker.
        pending.any_partition = call.tool in (COMPLETE_TOOL, FETCH_TOOL)
        try:
            decode_request(pending.value, self._settings.max_request_bytes, self._settings.max_depth)
        except InvalidRequest as error:
            pending.reply.set_result(requests.refusal(error, fields))
        return pending

    def send(self, pending: Pending) -> Ack:
        """Replies go to `pending` from now until `forget`."""

        def acknowledged(sent: Ack) -> None:
            if (rejection := sent.result()) and not pending.reply.done():
                pending.reply.set_exception(SetupError(f"the request was not sent: {rejection.cause}"))

        self._pending.setdefault(pending.name, []).append(pending)
        key, topic = pending.name[0].encode(), self._lane.calls
        headers: Headers = ()
        if self._tracer is not None:
            pending.span, headers = self._tracer.send(topic, *pending.name[:2])
        writer = self._writer
        if pending.any_partition:
            partition = random.randrange(writer.partitions(topic))
        else:
            partition = writer.partition_for(topic, key)
        pending.sent = writer.send(topic, partition, key, pending.value, headers)
        pending.sent.add_done_callback(acknowledged)
        pending.value = b""  # frees the memory, since a handle may wait for days
        return pending.sent

    def forget(self, pending: Pending) -> None:
        reply = pending.answer  # reading it also keeps asyncio from logging an exception that nobody awaited
        self._pending[pending.name].remove(pending)
        if not self._pending[pending.name]:
            del self._pending[pending.name]
        if self._tracer is not None:
            self._tracer.note(pending.span, reply.error if reply else "no_reply")
            pending.span.end()

    async def _listen(self, tail: Tail) -> None:
        async for records in tail.follow():
            for record in records if self._pending else ():
                value = record.value or b""
                try:
                    for pending in self._pending.get(name_of(value), ()):
                        pending.receive(Reply.model_validate(jsontext.loads(value, jsontext.ANY_DEPTH)))
                except (ValueError, TypeError, KeyError):
                    log.warning("ignored a record that is not a reply", topic=record.topic, offset=record.offset)

    def no_reply(self, batch: list[Pending], timeout: float) -> NoReply:
        replies = [pending.answer for pending in batch]
        missing = [pending for pending, reply in zip(batch, replies, strict=True) if reply is None]
        first = missing[0]
        if self.failure:
            cause = f"{self.failure}; open a new one"
        elif first.interim is not None:
            cause = f"it is {'waiting' if first.interim.waiting else first.interim.error}"
        elif self._tail.refusal:
            cause = str(self._tail.refusal)
        elif first.sent is not None and not first.sent.done():
            cause = f"Kafka at {self._settings.kafka} has not acknowledged it"
        else:
            cause = self.why_silent
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        within = "" if self.failure else f" within {timeout:g} s"
        return NoReply(
            f"no final reply to {first.name[1]!r}{others}{within} ({cause}). The call may still run: "
            "to ask again safely, send it with the same id, never a new one",
            [pending.name[1] for pending in missing],
            replies,
        )
