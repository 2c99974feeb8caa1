"""Serves MCP over stdio or streamable HTTP, and over HTTP finds out who is calling."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

import anyio
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.stdio import stdio_server
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import DEFAULT_MAX_REQUEST_BODY_SIZE, TransportSecuritySettings
from mcp.shared.message import SessionMessage
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolfleet.admin.tokens import Tokens
from toolfleet.integrations.mcp.calls import Caller
from toolfleet.integrations.mcp.server import McpService, http_caller
from toolfleet.web import access

PATH = "/mcp"


async def serve_stdio(service: McpService) -> None:
    """Serve until standard input ends."""
    relayed, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    async with stdio_server() as (read, write), asyncio.TaskGroup() as group:
        group.create_task(service.server.run(incoming, write, service.server.create_initialization_options()))
        async with relayed:
            async for message in read:
                await relayed.send(message)
            service.stop()  # before the server sees the end and cuts off its requests


@asynccontextmanager
async def http_app(
    service: McpService, tokens: Tokens | None, hosts: Collection[str] | None, max_request_bytes: int
) -> AsyncIterator[ASGIApp]:
    """`hosts` are the names that requests may be addressed to and come from. With None, any Host and no Origin."""
    names = [f"[{name}]" if ":" in name else name for name in hosts or ()]
    names += [f"{name}:*" for name in names]
    security = TransportSecuritySettings(
        validate_host=hosts is not None,
        allowed_hosts=names,
        allowed_origins=[f"{scheme}://{name}" for scheme in ("http", "https") for name in names],
    )
    limit = max(DEFAULT_MAX_REQUEST_BODY_SIZE, 4 * max_request_bytes)  # a client may escape what we would not
    manager = StreamableHTTPSessionManager(service.server, security_settings=security, max_request_body_size=limit)
    routes = [Route(PATH, _Endpoint(service, manager, tokens)), Route("/healthz", PlainTextResponse("ok\n"))]
    async with manager.run():
        yield Starlette(routes=routes)


class _Endpoint:
    def __init__(self, service: McpService, manager: StreamableHTTPSessionManager, tokens: Tokens | None) -> None:
        self._service = service
        self._manager = manager
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        caller = self._identify(request, self._tokens) if self._tokens else self._service.caller
        assert caller is not None
        request.state.caller = caller
        http_caller.set(caller)
        # The SDK lets a session be used only by the one who opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=repr(caller), scopes=[]))
        if request.method == "GET":
            with self._service.listings.watching(caller):  # an older client hears of changes only on this stream
                await self._stream_until_stopped(scope, receive, send)
        else:
            await self._manager.handle_request(scope, receive, send)
        if request.method == "DELETE":
            self._service.forget_session(caller, request.headers.get(MCP_SESSION_ID_HEADER, ""))

    async def _stream_until_stopped(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The stream has no end of its own, so it would hold up every shutdown and then be torn down as an error."""
        unfinished = False

        async def watch(message: Message) -> None:
            nonlocal unfinished
            await send(message)
            unfinished = message["type"] == "http.response.start" or message.get("more_body", False)

        async def end(stream: anyio.CancelScope) -> None:
            await self._service.stopped.wait()
            stream.cancel()

        if self._service.stopped.is_set():
            raise HTTPException(503, "the server is stopping")
        async with anyio.create_task_group() as group:
            group.start_soon(end, group.cancel_scope)
            await self._manager.handle_request(scope, receive, watch)
            group.cancel_scope.cancel()
        if unfinished:
            await send({"type": "http.response.body"})

    def _identify(self, request: Request, tokens: Tokens) -> Caller:
        token = access.caller(request, tokens)
        if token.only_tenant is None:
            raise HTTPException(403, "MCP cannot name a tenant, so it needs a token that has only one")
        return Caller(token.only_tenant, token.allow_writes, token.name)
