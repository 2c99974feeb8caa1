"""Sends requests and matches their replies."""

import asyncio
import random
from collections.abc import Iterable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self, Unpack

import structlog

from toolfleet.broker import Headers, Topics
from toolfleet.broker.tail import Tail
from toolfleet.broker.writer import Ack, Writer
from toolfleet.client import requests
from toolfleet.client.replies import name_of
from toolfleet.client.requests import CallOptions
from toolfleet.errors import SetupError, UsageError
from toolfleet.settings import load_settings
from toolfleet.telemetry import tracing
from toolfleet_contracts import Cancel, Reply, ToolCall, ToolDescriptor, jsontext
from toolfleet_contracts.decode import InvalidRequest, decode_request
from toolfleet_contracts.descriptor import CATALOG_TOOL

log = structlog.get_logger()


class NoReply(TimeoutError):
    """No final reply came in time. The calls may still run.

    `ids` are the unanswered calls'. `replies` has an entry for each call that was sent, None for those.
    """

    def __init__(self, message: str, ids: list[str], replies: list[Reply | None]) -> None:
        super().__init__(message)
        self.ids = ids
        self.replies = replies


@dataclass(slots=True, eq=False)
class _Pending:
    name: tuple[str, str, str]
    reply: asyncio.Future[Reply]
    value: bytes = b""
    sent: Ack | None = None
    interim: Reply | None = None
    wait_for_approval: bool = False
    span: Any = None

    @property
    def answer(self) -> Reply | None:
        answered = self.reply.done() and not self.reply.cancelled() and not self.reply.exception()
        return self.reply.result() if answered else None


@dataclass(frozen=True, slots=True)
class CallerDefaults:
    """What the agent's side takes from a client, where its caller gives no value."""

    tenant: str | None
    retention_seconds: float


class Client:
    """Use as `async with Client(tenant="acme") as client`. Further keywords are settings, such as `kafka`.

    `timeout` is how many seconds a call waits for its reply. `reply_to` is a reply topic of your own.
    """

    def __init__(
        self, tenant: str | None = None, *, timeout: float = 60, reply_to: str | None = None, **settings: Any
    ) -> None:
        self._tenant = tenant
        self._timeout = timeout
        self._settings = load_settings(**settings)
        self.caller_defaults = CallerDefaults(tenant, self._settings.retention_seconds)
        self._topics = Topics(self._settings.namespace, self._settings.tenant_topics)
        self._lane = self._topics.lane_of(tenant)
        self._reply_to = reply_to or self._lane.replies
        if not self._topics.may_answer(self._lane, self._reply_to):
            raise UsageError(f"reply_to must be {self._lane.replies} or {self._lane.replies}.<name>")
        self._tracer = tracing.for_caller(self._settings)
        self._pending: dict[tuple[str, str, str], list[_Pending]] = {}
        self._stack: AsyncExitStack | None = None
        self._failure: str | None = None

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._writer = await stack.enter_async_context(Writer(self._settings))
            self._writer.require(self._lane.calls, self._reply_to)
            # One partition, so that a client reads a small part of the fleet's replies. Its position is known before
            # any request goes out, or a fast reply would be missed.
            self._partition = random.randrange(self._writer.partitions(self._reply_to))
            tail = await stack.enter_async_context(Tail(self._settings, self._reply_to, "end", [self._partition]))
            self._tail = tail
            self._failure = None
            self._tasks = [asyncio.create_task(self._listen(tail)), asyncio.create_task(self._writer.watch())]
            for task in self._tasks:
                task.add_done_callback(self._task_ended)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        stack, self._stack = self._stack, None
        if stack is not None:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
            await stack.aclose()

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        id: str | None = None,
        call_id: str | None = None,
        request_id: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Reply:
        """Run one call. A tool's failure is a reply that is not `ok`; only silence raises, as NoReply."""
        call = ToolCall(tool, arguments, id=id, call_id=call_id, request_id=request_id)
        return (await self.call_many([call], **options))[0]

    async def call_many(self, calls: Iterable[ToolCall], **options: Unpack[CallOptions]) -> list[Reply]:
        """Run calls at once, and return their replies in the same order."""
        self._require_open()
        # All are checked before any is sent, so that a mistake in one leaves none half done.
        batch = [self._prepare(call, position, options) for position, call in enumerate(calls)]
        timeout = self._timeout if (own := options.get("timeout")) is None else own
        waiting = [pending for pending in batch if not pending.reply.done()]
        for pending in waiting:
            self._pending.setdefault(pending.name, []).append(pending)
            self._send(pending)
        try:
            async with asyncio.timeout(timeout):
                for pending in waiting:
                    await pending.reply
        except TimeoutError:
            raise self._no_reply(batch, timeout) from None
        finally:
            for pending in waiting:
                self._pending[pending.name].remove(pending)
                if not self._pending[pending.name]:
                    del self._pending[pending.name]
                if self._tracer is not None:
                    self._tracer.note(pending.span, reply.error if (reply := pending.answer) else "no_reply")
                    pending.span.end()
        return [pending.reply.result() for pending in batch]

    async def tools(self, **options: Unpack[CallOptions]) -> list[ToolDescriptor]:
        """The tools that a call with these options could use, by name. Only reads, without `allow_writes=True`."""
        options["turn"] = None  # a listing must not take the id of the turn's first call
        found: list[ToolDescriptor] = []
        cursor = None
        while True:
            reply = await self.call(CATALOG_TOOL, {"cursor": cursor} if cursor else {}, **options)
            if not reply.ok or not isinstance(page := reply.content, dict):
                raise SetupError(f"the fleet did not list its tools: {reply.error}: {reply.detail}")
            found += map(ToolDescriptor.model_validate, page["tools"])
            if omitted := page.get("omitted"):
                log.warning("some tools are too large to list; see the worker's log", tools=omitted)
            if not (cursor := page.get("nextCursor")):
                return found

    async def cancel(self, id: str, *, tenant: str | None = None) -> None:
        """Cancel a call, queued or running. Its reply tells how it ended: it may have been too late."""
        self._require_open()
        message = Cancel(type="cancel", tenant=tenant or self._tenant or "", id=id)
        key, topic = message.tenant.encode(), self._topics.control
        self._writer.require(topic)
        sent = self._writer.send(topic, self._writer.partition_for(topic, key), key, message.model_dump_json().encode())
        events: list[asyncio.Future[Any]] = [sent, *self._tasks]
        await asyncio.wait(events, timeout=self._timeout, return_when=asyncio.FIRST_COMPLETED)
        if not sent.done():
            self._require_open()
            raise SetupError(f"Kafka at {self._settings.kafka} has not taken the cancellation; send it again")
        if rejection := sent.result():
            raise SetupError(f"the cancellation was not sent: {rejection.cause}")

    def _require_open(self) -> None:
        if self._stack is None:
            raise RuntimeError("the client is not open: use it as `async with Client(...) as client`")
        if self._failure:
            raise SetupError(f"{self._failure}; open a new one, and send this again")

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled() or (error := task.exception()) is None or self._failure:
            return
        log.error("the client has stopped working", exc_info=error)
        self._failure = f"this client has stopped working after an unexpected {type(error).__name__}"
        # Their wait ends as NoReply, not as SetupError, which would tell the caller that nothing was sent.
        for pending in chain.from_iterable(self._pending.values()):
            if not pending.reply.done():
                pending.reply.set_exception(TimeoutError())

    def _prepare(self, call: ToolCall, position: int, options: CallOptions) -> _Pending:
        fields = requests.request_fields(call, position, self._tenant, options)
        if isinstance(fields["tenant"], str) and self._topics.lane_of(fields["tenant"]) != self._lane:
            raise UsageError(f"{fields['tenant']!r} uses other topics than this client: give it a client of its own")
        fields["reply_partition"] = self._partition
        if self._reply_to != self._lane.replies:
            fields["reply_to"] = self._reply_to
        name = fields["tenant"], fields["id"], fields["request_id"]
        pending = _Pending(name, asyncio.get_running_loop().create_future(), requests.encode(fields))
        pending.wait_for_approval = options.get("wait_for_approval", False)
        try:
            decode_request(pending.value, self._settings.max_request_bytes, self._settings.max_depth)
        except InvalidRequest as error:
            pending.reply.set_result(requests.refusal(error, fields))
        return pending

    def _send(self, pending: _Pending) -> None:
        def acknowledged(sent: Ack) -> None:
            if (rejection := sent.result()) and not pending.reply.done():
                pending.reply.set_exception(SetupError(f"the request was not sent: {rejection.cause}"))

        key, topic = pending.name[0].encode(), self._lane.calls
        headers: Headers = ()
        if self._tracer is not None:
            pending.span, headers = self._tracer.send(topic, *pending.name[:2])
        pending.sent = self._writer.send(topic, self._writer.partition_for(topic, key), key, pending.value, headers)
        pending.sent.add_done_callback(acknowledged)

    async def _listen(self, tail: Tail) -> None:
        async for records in tail.follow():
            for record in records if self._pending else ():
                value = record.value or b""
                try:
                    for pending in self._pending.get(name_of(value), ()):
                        self._deliver(pending, Reply.model_validate(jsontext.loads(value, jsontext.ANY_DEPTH)))
                except (ValueError, TypeError, KeyError):
                    log.warning("ignored a record that is not a reply", topic=record.topic, offset=record.offset)

    def _deliver(self, pending: _Pending, reply: Reply) -> None:
        if not reply.final and (reply.error != "pending_approval" or pending.wait_for_approval):
            pending.interim = reply
        elif not pending.reply.done():
            pending.reply.set_result(reply)

    def _no_reply(self, batch: list[_Pending], timeout: float) -> NoReply:
        replies = [pending.answer for pending in batch]
        missing = [pending for pending, reply in zip(batch, replies, strict=True) if reply is None]
        first = missing[0]
        if self._failure:
            cause = f"{self._failure}; open a new one"
        elif first.interim is not None:
            cause = f"it is {first.interim.error}"
        elif self._tail.refusal:
            cause = str(self._tail.refusal)
        elif first.sent is not None and not first.sent.done():
            cause = f"Kafka at {self._settings.kafka} has not acknowledged it"
        else:
            cause = f"is a worker running in the namespace {self._settings.namespace}?"
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        within = "" if self._failure else f" within {timeout:g} s"
        return NoReply(
            f"no final reply to {first.name[1]!r}{others}{within} ({cause}). The call may still run: "
            "to ask again safely, send it with the same id, never a new one",
            [pending.name[1] for pending in missing],
            replies,
        )
