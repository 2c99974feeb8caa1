"""What each route does with the client."""

import math
from contextlib import closing, suppress
from dataclasses import dataclass

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Send

from toolfleet.admin.tokens import Token, Tokens
from toolfleet.client import Client, CompletionError, Handle, NoReply
from toolfleet.client.client import complete_inline
from toolfleet.client.completions import tenant_of
from toolfleet.errors import SetupError, UsageError
from toolfleet.gateway import files, inputs
from toolfleet.gateway.answers import EVENT_STREAM, Emit, Status, accepted, as_json, event_stream
from toolfleet.gateway.clients import Clients
from toolfleet.gateway.waits import Waits
from toolfleet.settings import Settings
from toolfleet.web import access
from toolfleet.web.bodies import read_body
from toolfleet_contracts import CallStatus, Reply
from toolfleet_contracts.providers import definitions

COMPLETIONS = "/v1/completions/"
_QUICK_STATUS_SECONDS = 1  # for the status in a 202, which must come even when no worker is up
_QUEUED = CallStatus(state="not_found")


@dataclass(frozen=True, slots=True)
class _Sent:
    client: Client
    handle: Handle
    user_id: str | None

    async def reply_or_status(self) -> Reply | Status:
        """When the wait is over: the status, or the reply if it has come meanwhile."""
        tenant, id = self.handle.tenant, self.handle.id
        status = await _quick_status(self.client, tenant, id, self.user_id)
        with suppress(NoReply):
            return await self.handle.result(timeout=_QUICK_STATUS_SECONDS if status.reply else 0)
        # What has finished may be an earlier request under the same id. This one is then still queued.
        return Status.of(tenant, id, _QUEUED if status.reply else status)


@dataclass(frozen=True)
class Routes:
    settings: Settings
    tokens: Tokens
    clients: Clients
    waits: Waits
    uploads: files.Uploads

    async def send(self, request: Request) -> ASGIApp:
        token = access.caller(request, self.tokens)
        wait = inputs.read_query(inputs.SendQuery, request.query_params).wait
        sent = await self._submit(request, token)
        if EVENT_STREAM in request.headers.get("accept", ""):
            return lambda _, __, send: self._stream(request, sent, inputs.LONGEST_WAIT if wait is None else wait, send)
        last = await self._follow(request, sent, inputs.DEFAULT_WAIT if wait is None else wait)
        return as_json(last) if isinstance(last, Reply) else accepted(last, sent.user_id)

    async def status(self, request: Request) -> ASGIApp:
        client, tenant, query = await self._about_a_call(request)
        status = await self._wait_until_finished(request, client, tenant, query)
        status = status or await client.status(query.id, tenant=tenant, user_id=query.user_id)
        return as_json(Status.of(tenant, query.id, status))

    async def cancel(self, request: Request) -> ASGIApp:
        client, tenant, query = await self._about_a_call(request)
        await client.cancel(query.id, tenant=tenant)
        status = await self._wait_until_finished(request, client, tenant, query)
        status = Status.of(tenant, query.id, status or await _quick_status(client, tenant, query.id, query.user_id))
        return as_json(status) if status.reply else accepted(status, query.user_id)

    async def tools(self, request: Request) -> ASGIApp:
        token = access.caller(request, self.tokens)
        query = inputs.read_query(inputs.ToolsQuery, request.query_params)
        tenant = _tenant(token, query.tenant)
        writes = _writes(token, token.allow_writes if query.allow_writes is None else query.allow_writes)
        client = await self.clients.of(tenant)
        try:
            found = await client.tools(
                for_model=bool(query.provider), tenant=tenant, user_id=query.user_id, allow_writes=writes
            )
        except NoReply:
            raise SetupError("the fleet did not list its tools; is a worker running?") from None
        if query.provider:
            return as_json({"tools": definitions(query.provider, found)})
        return as_json({"tools": [tool.model_dump(exclude_none=True) for tool in found]})

    async def upload(self, request: Request) -> ASGIApp:
        token = access.caller(request, self.tokens)
        query = inputs.read_query(inputs.UploadQuery, request.query_params)
        tenant = _tenant(token, query.tenant)
        return as_json(await self.uploads.take(request, await self.clients.of(tenant), tenant, query), 201)

    async def download(self, request: Request) -> ASGIApp:
        token = access.caller(request, self.tokens)
        query = inputs.read_query(inputs.DownloadQuery, request.query_params)
        tenant = _tenant(token, query.tenant)
        return await files.download(await self.clients.of(tenant), tenant, query)

    async def complete(self, request: Request) -> ASGIApp:
        """The completion token is the credential. Only a worker can tell whether it is genuine."""
        token = request.scope["path"].removeprefix(COMPLETIONS)
        try:
            tenant = tenant_of(token)
            body = await read_body(request, self.settings.max_request_bytes)
            said = inputs.read_completion(body, self.settings.max_depth)
            client = await self.clients.of(tenant)
            if isinstance(said, inputs.Succeeded):
                await complete_inline(client, token, said.result)
            else:
                await client.fail(token, said.error, applied=said.applied)
        except CompletionError as error:
            raise HTTPException(409 if error.reason == "used_token" else 404, str(error)) from None
        except ValueError as error:
            raise UsageError(str(error)) from None
        return as_json({"ok": True})

    async def _submit(self, request: Request, token: Token) -> _Sent:
        """A function of its own, so that the body is freed before the request starts to wait."""
        body = await read_body(request, self.settings.max_request_bytes)
        call = inputs.read_request(body, self.settings.max_depth, token.only_tenant, request.headers["authorization"])
        tenant, writes = _tenant(token, call.tenant), _writes(token, call.allow_writes)
        client = await self.clients.of(tenant)
        handle = await client.submit(
            call.tool,
            call.arguments,
            id=call.id,
            call_id=call.call_id,
            request_id=call.request_id,
            tenant=tenant,
            allow_writes=writes,
            session_id=call.session_id,
            user_id=call.user_id,
            user_request=call.user_request,
            context=call.context,
            deadline=call.deadline,
            priority=call.priority if "priority" in call.model_fields_set else None,
        )
        if not handle.sent:  # it was valid, so the fields that the client adds took it past the limit
            raise HTTPException(413, (await handle.result()).detail)
        return _Sent(client, handle, call.user_id)

    async def _follow(self, request: Request, sent: _Sent, seconds: float, emit: Emit | None = None) -> Reply | Status:
        with closing(sent.handle):
            async with self.waits.at_most(seconds, request):
                async for update in sent.handle.updates():  # even with no stream, or they would pile up
                    if emit:
                        await emit("update", update)
                return await sent.handle.result()
            return await sent.reply_or_status()

    async def _stream(self, request: Request, sent: _Sent, seconds: float, send: Send) -> None:
        async with event_stream(send) as emit:
            last = await self._follow(request, sent, seconds, emit)
            await emit("reply" if isinstance(last, Reply) else "status", last)

    async def _about_a_call(self, request: Request) -> tuple[Client, str, inputs.CallQuery]:
        token = access.caller(request, self.tokens)
        query = inputs.read_query(inputs.CallQuery, request.query_params)
        tenant = _tenant(token, query.tenant)
        return await self.clients.of(tenant), tenant, query

    async def _wait_until_finished(
        self, request: Request, client: Client, tenant: str, query: inputs.CallQuery
    ) -> CallStatus | None:
        if query.wait:
            async with self.waits.at_most(query.wait, request):
                reply = await client.result(query.id, tenant=tenant, user_id=query.user_id, timeout=math.inf)
                return CallStatus(state="finished", reply=reply)
        return None


def _tenant(token: Token, named: str | None) -> str:
    if not (tenant := named or token.only_tenant):
        raise UsageError("tenant: is required, since your token has several")
    return access.permit(token, tenant)


def _writes(token: Token, wanted: bool) -> bool:
    if wanted and not token.allow_writes:
        raise HTTPException(403, "your token does not allow writes; leave out allow_writes")
    return wanted


async def _quick_status(client: Client, tenant: str, id: str, user_id: str | None) -> CallStatus:
    with suppress(NoReply, SetupError):
        return await client.status(id, tenant=tenant, user_id=user_id, timeout=_QUICK_STATUS_SECONDS)
    return _QUEUED
