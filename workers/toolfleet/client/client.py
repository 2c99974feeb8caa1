"""The client's methods. Each is made of requests, which `transport.py` sends."""

import asyncio
import math
import os
import secrets
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, Unpack

import structlog

from toolfleet.client import completions
from toolfleet.client.handle import Handle
from toolfleet.client.replies import of_user, why_no_result, why_no_status
from toolfleet.client.requests import CallOptions
from toolfleet.client.transfers import Fetchable, Transfers, ref_in
from toolfleet.client.transport import NoReply, Transport
from toolfleet.errors import SetupError
from toolfleet.settings import load_settings
from toolfleet.store import results
from toolfleet.store.objects import Owner
from toolfleet.store.spool import Source
from toolfleet_contracts import CallStatus, Reply, ToolCall, ToolDescriptor, jsontext
from toolfleet_contracts.completion import COMPLETE_TOOL
from toolfleet_contracts.descriptor import CATALOG_TOOL
from toolfleet_contracts.status import STATUS_TOOL
from toolfleet_contracts.stored import JSON
from toolfleet_contracts.words import MAX_NAME_LENGTH

log = structlog.get_logger()

_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 1.0
_COMPLETION_BYTES = 4000  # what a completion's request may take besides its result


@dataclass(frozen=True, slots=True)
class CallerDefaults:
    """The client's values that the agent loop and the adapters fall back on."""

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
        self._transport = Transport(self._settings, tenant, reply_to)
        self._transfers = Transfers(self._settings, self.call)

    async def __aenter__(self) -> Self:
        await self._transport.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._transport.close()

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
        self._transport.require_open()
        # All are checked before any is sent, so that a mistake in one leaves none half done.
        batch = [self._transport.prepare(call, position, options) for position, call in enumerate(calls)]
        timeout = self._timeout if (own := options.get("timeout")) is None else own
        waiting = [pending for pending in batch if not pending.reply.done()]
        for pending in waiting:
            self._transport.send(pending)
        try:
            async with asyncio.timeout(timeout):
                for pending in waiting:
                    await pending.reply
        except TimeoutError:
            if len(answers := [pending.answer for pending in batch if pending.answer]) == len(batch):
                return answers
            raise self._transport.no_reply(batch, timeout) from None
        finally:
            for pending in waiting:
                self._transport.forget(pending)
        return [pending.reply.result() for pending in batch]

    async def submit(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str | None = None,
        *,
        id: str | None = None,
        call_id: str | None = None,
        request_id: str | None = None,
        **options: Unpack[CallOptions],
    ) -> Handle:
        """Send one call, and return once Kafka has it. Its answer is kept, even a read's, for `result` and `status`."""
        self._transport.require_open()
        call = ToolCall(tool, arguments, id=id, call_id=call_id, request_id=request_id)
        options |= {"wait_for_approval": True, "return_waiting": False}
        pending = self._transport.prepare(call, 0, options, keep=True, progress=True)
        tenant, id, _ = pending.name
        timeout = self._timeout if (own := options.get("timeout")) is None else own
        status = partial(self.status, id, tenant=tenant, user_id=options.get("user_id"))
        cancel = partial(self.cancel, id, tenant=tenant)
        handle = Handle(pending, timeout, status, cancel, partial(self._transport.no_reply, [pending]))
        if not handle.sent:
            return handle
        sent = self._transport.send(pending)
        pending.reply.add_done_callback(lambda _: self._transport.forget(pending))
        events: list[asyncio.Future[Any]] = [sent, pending.reply]
        await asyncio.wait(events, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        if not sent.done() and pending.answer is None:
            pending.reply.cancel()
            raise self._transport.no_reply([pending], timeout)
        if sent.done() and (rejection := sent.result()):
            raise SetupError(f"the request was not sent: {rejection.cause}")
        return handle

    async def status(
        self, id: str, *, user_id: str | None = None, tenant: str | None = None, timeout: float | None = None
    ) -> CallStatus:
        """A call's state, by its id and the `user_id` that it was sent with. It runs nothing."""
        reply = await self._ask_status(id, user_id, tenant, timeout)
        if not reply.ok:
            raise SetupError(why_no_status(reply))
        status = CallStatus.model_validate(reply.content)
        if status.reply:
            status.reply.user_id = user_id
        return status

    async def result(
        self, id: str, *, user_id: str | None = None, tenant: str | None = None, timeout: float | None = None
    ) -> Reply:
        """Wait for a call's final reply, by its id and the `user_id` that it was sent with. It runs nothing."""
        timeout = self._timeout if timeout is None else timeout
        cause, pause = None, _FIRST_PAUSE_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while True:
                    # An error may be temporary: Redis comes back, or a deploy replaces a worker that lacks the tool.
                    if not (reply := await self._ask_status(id, user_id, tenant, math.inf)).ok:
                        cause = why_no_status(reply)
                    elif (status := CallStatus.model_validate(reply.content)).reply is None:
                        cause = why_no_result(status)
                    else:
                        return of_user(status.reply, user_id)
                    await asyncio.sleep(pause)
                    pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)
        cause = self._transport.failure or cause or self._transport.why_silent
        raise NoReply(f"no final reply to {id!r} within {timeout:g} s ({cause})", [id], [None])

    async def _ask_status(self, id: str, user_id: str | None, tenant: str | None, timeout: float | None) -> Reply:
        if not (isinstance(id, str) and 0 < len(id) <= MAX_NAME_LENGTH):
            raise ValueError(f"an id is text of 1 to {MAX_NAME_LENGTH} characters")
        try:
            reply = await self.call(STATUS_TOOL, {"id": id}, user_id=user_id, tenant=tenant, timeout=timeout)
        except NoReply:  # its message has the id of the status request, which the caller does not know
            cause = self._transport.why_silent
            raise NoReply(f"the fleet did not tell the status of {id!r} ({cause})", [id], [None]) from None
        if reply.error == "invalid_request":
            raise ValueError(f"invalid request: {reply.detail}")
        return reply

    async def upload(
        self,
        data: Source | AsyncIterable[bytes],
        *,
        name: str | None = None,
        media_type: str | None = None,
        user_id: str | None = None,
        tenant: str | None = None,
    ) -> dict[str, Any]:
        """Store bytes, a `Path`, an open file or a stream. Returns the value to pass for a `File` parameter.

        Only calls with the same tenant and `user_id` can use it. It needs the setting `store`. Raises StoreError.
        """
        owner = Owner.of(*self._tenant_and_user(tenant, user_id))
        return (await self._transfers.upload(data, name, media_type, owner)).as_file()

    async def fetch(self, source: Fetchable, *, user_id: str | None = None, tenant: str | None = None) -> Any:
        """A reply's whole content, stored or not. Given a file, a stored image or the ref of one, its bytes.

        Without the setting `store`, it comes through the fleet. Raises StoreError.
        """
        if isinstance(source, Reply) and source.stored is None:
            return source.content
        chunks = self._transfers.chunks(ref := ref_in(source), *self._tenant_and_user(tenant, user_id, source))
        data = b"".join([chunk async for chunk in chunks])
        return await asyncio.to_thread(results.parse, data) if ref.name is None else data

    async def download(
        self, source: Fetchable, path: str | os.PathLike[str], *, user_id: str | None = None, tenant: str | None = None
    ) -> None:
        """Stream a file, or a stored result's JSON, to a path. The path is written only once the hash is checked."""
        await self._transfers.save(ref_in(source), *self._tenant_and_user(tenant, user_id, source), Path(path))

    def _tenant_and_user(
        self, tenant: str | None, user_id: str | None, source: object = None
    ) -> tuple[str, str | None]:
        if isinstance(source, Reply):
            return tenant or source.tenant, source.user_id if user_id is None else user_id
        if (tenant := tenant or self._tenant) is None:
            raise TypeError("this needs a tenant: pass tenant= to the client or to the call")
        return tenant, user_id

    async def tools(self, *, for_model: bool = False, **options: Unpack[CallOptions]) -> list[ToolDescriptor]:
        """The tools that a call with these options could use, by name. Only reads, without `allow_writes=True`.

        `for_model` adds `toolfleet_read` at the end, if the fleet has a store.
        """
        options["turn"] = None  # a listing must not take the id of the turn's first call
        options["keep"] = False
        found: list[ToolDescriptor] = []
        built_in: list[ToolDescriptor] = []
        cursor = None
        while True:
            reply = await self.call(CATALOG_TOOL, {"cursor": cursor} if cursor else {}, **options)
            if not reply.ok or not isinstance(page := reply.content, dict):
                why = reply.content if reply.ok else f"{reply.error}: {reply.detail}"
                raise SetupError(f"the fleet did not list its tools: {why}")
            found += map(ToolDescriptor.model_validate, page["tools"])
            built_in += map(ToolDescriptor.model_validate, page.get("builtIn", ()) if for_model else ())
            if omitted := page.get("omitted"):
                log.warning("some tools are too large to list; see the worker's log", tools=omitted)
            if not (cursor := page.get("nextCursor")):
                return found + built_in

    async def cancel(self, id: str, *, tenant: str | None = None) -> None:
        """Cancel a call, queued or running. Its reply tells how it ended: it may have been too late."""
        await self._transport.cancel(id, tenant, self._timeout)

    async def ping(self) -> bool:
        """Whether Kafka answers within a few seconds. Raises SetupError if the client itself has stopped working."""
        return await self._transport.ping()

    async def complete(self, token: str, result: Any = None, *, timeout: float | None = None) -> None:
        """End the call that gave out this completion token, with `result` as the content of its reply.

        Raises CompletionError for an unknown or used token, and ValueError for a result that is too large or not JSON.
        After SetupError, send it again: if the token is then used, the first try may have counted.
        """
        outcome = completions.success(result)
        inline_bytes = self._settings.max_request_bytes - _COMPLETION_BYTES
        if self._settings.store and len(text := jsontext.dumps(outcome["result"])) > inline_bytes:
            owner = Owner.of_completion(completions.tenant_of(token), token)
            outcome = {"ref": str(await self._transfers.upload(text, "result.json", JSON, owner))}
        await self._complete(token, outcome, timeout)

    async def fail(
        self, token: str, message: str, *, applied: bool | None = None, timeout: float | None = None
    ) -> None:
        """As `complete`, for work that failed. Unless `applied` is False, an effectful call is `outcome_unknown`."""
        await self._complete(token, completions.failure(message, applied), timeout)

    async def _complete(self, token: str, outcome: dict[str, Any], timeout: float | None) -> None:
        tenant, context = completions.tenant_of(token), {"token": token, **outcome}
        # All tries share one id, or a retry would be told that the first try has used the token.
        id, error = secrets.token_hex(16), None
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout if timeout is None else timeout):
                while not (reply := await self.call(COMPLETE_TOOL, id=id, tenant=tenant, context=context)).ok:
                    if not isinstance(error := completions.error_of(reply), SetupError):
                        raise error
                    await asyncio.sleep(_LONGEST_PAUSE_SECONDS)
                return
        cause = self._transport.why_silent
        raise error or SetupError(f"the fleet did not confirm the completion ({cause}); send it again")


# For the gateway and the MCP server. As methods, these would be public.
def has_failed(client: Client) -> bool:
    """Whether it has to be opened again."""
    return client._transport.failure is not None  # noqa: SLF001


def chunks_of(client: Client, ref: str, tenant: str, user_id: str | None) -> AsyncGenerator[bytes]:
    """A stored object's bytes, as a stream."""
    return client._transfers.chunks(ref_in(ref), tenant, user_id)  # noqa: SLF001


async def complete_inline(client: Client, token: str, result: Any) -> None:
    """As `complete`, but it never uploads: the token is unchecked so far, so anyone could fill the store."""
    await client._complete(token, completions.success(result), None)  # noqa: SLF001
