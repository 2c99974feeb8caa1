"""The fleet as an MCP server, for the older and the modern protocol, and any transport."""

import asyncio
import math
from collections import defaultdict
from contextlib import ExitStack, nullcontext, suppress
from contextvars import ContextVar
from importlib.metadata import version
from typing import Any, Self

import structlog
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.models import InitializationOptions
from mcp.server.session import ServerSession
from mcp.server.streamable_http import MCP_SESSION_ID_HEADER
from mcp.server.streamable_http_manager import DEFAULT_MAX_SESSIONS
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ToolsListChanged
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from toolfleet.agent.images import with_images
from toolfleet.client import Client
from toolfleet.client.connection import Connection
from toolfleet.integrations.mcp import resources, wording
from toolfleet.integrations.mcp.calls import Caller, McpCall, McpCalls
from toolfleet.integrations.mcp.listing import UNAVAILABLE, Listings
from toolfleet.integrations.mcp.progress import reporting
from toolfleet.integrations.mcp.tickets import read_ticket
from toolfleet_contracts import ToolDescriptor
from toolfleet_contracts.trust import UNTRUSTED_NOTICE

log = structlog.get_logger()

Context = ServerRequestContext[Any]
DRAIN_SECONDS = 5
_TICK_SECONDS = 1

http_caller: ContextVar[Caller] = ContextVar("http_caller")
"""Who is calling, for `_input_schema`, to which the SDK passes no request."""


class _AnnouncingServer(Server[Any]):
    def create_initialization_options(self, *_: Any, **__: Any) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(tools_changed=True))


class McpService:
    """A context manager whose `server` serves `caller`, or over HTTP whoever is in the request's `state.caller`."""

    def __init__(
        self,
        client: Client,
        caller: Caller | None,
        *,
        wait_seconds: float,
        poll_seconds: float,
        max_chars: int | None = None,
    ) -> None:
        self._max_chars = max_chars
        self.caller = caller
        self._connection = Connection(client)
        self.listings = Listings(self._connection, poll_seconds, self._announce)
        self.stopped = asyncio.Event()
        self._calls = McpCalls(self._connection)
        self._wait_seconds = wait_seconds
        self._closes_at = math.inf
        self._waiting = 0
        self._stack = ExitStack()
        self._sessions: dict[str | None, tuple[Caller, ServerSession]] = {}
        self._buses: defaultdict[Caller, InMemorySubscriptionBus] = defaultdict(InMemorySubscriptionBus)
        self._listens: dict[Caller, ListenHandler] = {}
        self.server: Server[Any] = _AnnouncingServer(
            "toolfleet",
            version=version("toolfleet"),
            instructions=UNTRUSTED_NOTICE,
            get_tool_input_schema=self._input_schema,  # without it, each call over HTTP would list the tools first
            on_list_tools=self._list,
            on_call_tool=self._call,
            on_list_resources=resources.list_none,
            on_read_resource=self._read,
            on_subscriptions_listen=self._listen,
        )
        self.server.add_notification_handler("notifications/initialized", types.NotificationParams, self._greet)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._stack.close()
        await self._calls.close()
        await self._connection.__aexit__()

    def stop(self) -> None:
        """From now on, a request that is cut off is no cancellation: that would interrupt writes that are running."""
        self.stopped.set()
        self._closes_at = min(self._closes_at, asyncio.get_running_loop().time() + DRAIN_SECONDS)
        for listen in self._listens.values():
            listen.close()

    async def drain(self) -> None:
        """Stop, and return once each waiting client has its result or has been told that there is none yet."""
        self.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout_at(self._closes_at + 2 * _TICK_SECONDS):
                while self._waiting:
                    await asyncio.sleep(0.05)

    def forget_session(self, caller: Caller, id: str) -> None:
        if id in self._sessions and self._sessions[id][0] == caller:
            del self._sessions[id]

    def _caller(self, ctx: Context) -> Caller:
        caller = self.caller if ctx.request is None else ctx.request.state.caller
        assert isinstance(caller, Caller)
        return caller

    async def _call(self, ctx: Context, params: types.CallToolRequestParams) -> types.CallToolResult:
        caller, arguments, key = self._caller(ctx), params.arguments or {}, wording.key_of(params.meta)
        if params.name == wording.WAIT_TOOL.name:
            if not (named := read_ticket(caller, arguments.get("ticket"))):
                return wording.error(wording.UNKNOWN_TICKET)
            await self._wait(ctx, call := self._calls.find(caller, *named))
            return await self._result(call, None)
        call = self._calls.start(caller, key, params.name, arguments, updates=_wants_progress(ctx))
        try:
            await self._wait(ctx, call)
        except BaseException:
            # In the modern protocol over HTTP, a dropped stream looks the same as a cancellation. A client with a key
            # can ask again, and must then find the write finished, not interrupted.
            may_return = key and ctx.request is not None and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
            self._calls.abandon(call, cancel=not (self.stopped.is_set() or may_return))
            raise
        if not call.ended:
            self._calls.keep(call)
        is_partial = call.reply and (call.reply.truncated or wording.is_cut(call.reply, self._max_chars))
        if is_partial and not self.listings.last_seen(caller, call.tool):
            with suppress(*UNAVAILABLE):  # the client may know of an output schema that this process has not seen
                await self.listings.fetch(caller)
        return await self._result(call, self.listings.last_seen(caller, call.tool))

    async def _result(self, call: McpCall, listed: ToolDescriptor | None) -> types.CallToolResult:
        if (reply := call.reply) and reply.stored_images:
            with suppress(*UNAVAILABLE):
                reply = await with_images(await self._connection.client(), reply, call.caller.user_id)
        return wording.result_of(call, reply, listed, self._max_chars)

    async def _read(self, ctx: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        return await resources.read(self._connection, self._caller(ctx), str(params.uri))

    async def _wait(self, ctx: Context, call: McpCall) -> None:
        now = asyncio.get_running_loop().time
        ends = now() + self._wait_seconds
        self._waiting += 1
        call.waiters += 1
        try:
            async with reporting(ctx.session, call) if _wants_progress(ctx) else nullcontext():
                while not call.following.done() and (left := min(ends, self._closes_at) - now()) > 0:
                    await asyncio.wait([call.following], timeout=min(left, _TICK_SECONDS))
        finally:
            self._waiting -= 1
            call.waiters -= 1
        call.collected = call.ended
        if call.following.done() and not call.following.cancelled():
            call.following.result()  # raises a bug of ours, which must not be reported as "not finished"

    async def _list(self, ctx: Context, _: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        try:
            tools = await self.listings.fetch(self._caller(ctx))
        except UNAVAILABLE as error:
            log.warning("cannot list the tools", cause=str(error))
            message = "the fleet did not list its tools: is a worker running? The log of `toolfleet mcp` says more"
            raise MCPError(types.INTERNAL_ERROR, message) from None
        listed = sorted([*map(wording.tool_of, tools), wording.WAIT_TOOL], key=lambda tool: tool.name)
        return types.ListToolsResult(tools=listed, ttl_ms=0, cache_scope="private")

    def _input_schema(self, name: str) -> dict[str, Any] | None:
        tool = self.listings.last_seen(http_caller.get(), name)
        return tool.input_schema if tool else None

    async def _listen(
        self, ctx: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        caller = self._caller(ctx)
        with self.listings.watching(caller):
            return await self._listens.setdefault(caller, ListenHandler(self._buses[caller]))(ctx, params)

    async def _greet(self, ctx: Context, _: types.NotificationParams) -> None:
        """In the older protocol there are no subscriptions: every session is told when the tools change."""
        caller = self._caller(ctx)
        if ctx.request is None and None not in self._sessions:
            self._stack.enter_context(self.listings.watching(caller))
        id = None if ctx.request is None else ctx.request.headers.get(MCP_SESSION_ID_HEADER)
        self._sessions[id] = caller, ctx.session
        if len(self._sessions) > DEFAULT_MAX_SESSIONS:  # the SDK does not say when one expires
            del self._sessions[next(iter(self._sessions))]

    async def _announce(self, caller: Caller) -> None:
        await self._buses[caller].publish(ToolsListChanged())
        sessions = [session for owner, session in self._sessions.values() if owner == caller]
        with suppress(TimeoutError):
            async with asyncio.timeout(_TICK_SECONDS):  # a client that has stopped reading holds up nobody
                await asyncio.gather(*(session.send_tool_list_changed() for session in sessions))


def _wants_progress(ctx: Context) -> bool:
    # The SDK hides the progress token of a modern client in its own process. It drops progress that was not asked for.
    may_be_hidden = ctx.request is None and ctx.protocol_version in MODERN_PROTOCOL_VERSIONS
    return may_be_hidden or (ctx.meta or {}).get("progress_token") is not None
