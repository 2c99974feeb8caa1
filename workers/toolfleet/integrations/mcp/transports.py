"""Carries a gateway over stdio or streamable HTTP, and over HTTP finds out who is calling."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

import anyio
import structlog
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
from toolfleet.errors import UsageError
from toolfleet.integrations.mcp.calls import Caller
from toolfleet.integrations.mcp.server import Gateway, http_caller

log = structlog.get_logger()

PATH = "/mcp"


async def serve_stdio(gateway: Gateway) -> None:
    """Serve until standard input ends."""
    relayed, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
    async with stdio_server() as (read, write), asyncio.TaskGroup() as group:
        group.create_task(gateway.server.run(incoming, write, gateway.server.create_initialization_options()))
        async with relayed:
            async for message in read:
                await relayed.send(message)
            gateway.stop()  # before the server sees the end and cuts off its requests


@asynccontextmanager
async def http_app(
    gateway: Gateway, tokens: Tokens | None, hosts: Collection[str] | None, max_request_bytes: int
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
    manager = StreamableHTTPSessionManager(gateway.server, security_settings=security, max_request_body_size=limit)
    routes = [Route(PATH, _Entrance(gateway, manager, tokens)), Route("/healthz", PlainTextResponse("ok\n"))]
    async with manager.run():
        yield Starlette(routes=routes)


class _Entrance:
    def __init__(self, gateway: Gateway, manager: StreamableHTTPSessionManager, tokens: Tokens | None) -> None:
        self._gateway = gateway
        self._manager = manager
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope)
        caller = self._identify(request, self._tokens) if self._tokens else self._gateway.caller
        assert caller is not None
        request.state.caller = caller
        http_caller.set(caller)
        # The SDK lets a session be used only by the one who opened it.
        scope["user"] = AuthenticatedUser(AccessToken(token="", client_id=repr(caller), scopes=[]))
        if request.method == "GET":
            with self._gateway.listings.watching(caller):  # an older client hears of changes only on this stream
                await self._stream_until_stopped(scope, receive, send)
        else:
            await self._manager.handle_request(scope, receive, send)
        if request.method == "DELETE":
            self._gateway.forget_session(caller, request.headers.get(MCP_SESSION_ID_HEADER, ""))

    async def _stream_until_stopped(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The stream has no end of its own, so it would hold up every shutdown and then be torn down as an error."""
        unfinished = False

        async def watch(message: Message) -> None:
            nonlocal unfinished
            await send(message)
            unfinished = message["type"] == "http.response.start" or message.get("more_body", False)

        async def end(stream: anyio.CancelScope) -> None:
            await self._gateway.stopped.wait()
            stream.cancel()

        if self._gateway.stopped.is_set():
            raise HTTPException(503, "the server is stopping")
        async with anyio.create_task_group() as group:
            group.start_soon(end, group.cancel_scope)
            await self._manager.handle_request(scope, receive, watch)
            group.cancel_scope.cancel()
        if unfinished:
            await send({"type": "http.response.body"})

    def _identify(self, request: Request, tokens: Tokens) -> Caller:
        try:
            token = tokens.find_bearer(request.headers.get("authorization", ""))
        except UsageError as error:
            if tokens.is_new_problem(error):
                log.error("nobody can call until the tokens file is fixed", cause=str(error))
            raise HTTPException(503, "the tokens file cannot be used; the server's log says why") from None
        if token is None:
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "send a valid token as `Authorization: Bearer TOKEN`", challenge)
        if token.role != "caller" or not token.tenants:
            raise HTTPException(403, f"this needs the role caller, and your token has {token.role}")
        return Caller(min(token.tenants), token.allow_writes, token.name)
