"""One connection to a mounted server, kept up: listed again when it changes, and opened again when it breaks."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, Self

import anyio
import mcp_types as types
import structlog
from mcp import Client, MCPError
from mcp.shared.dispatcher import ProgressFnT
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from toolfleet.errors import SetupError
from toolfleet.integrations.mcp.mount_answers import mended_page, mended_result
from toolfleet.integrations.mcp.mount_throttle import Throttle, Throttled
from toolfleet.integrations.mcp.mount_transports import Command, Streams, Url

log = structlog.get_logger()
_FIRST_DELAY, _LONGEST_DELAY = 0.25, 15.0
_RELIST_SECONDS = 30.0
_MAX_PAGES = 1000
Listed = Callable[[list[types.Tool], dict[str, str]], None]
"""Takes the server's tools, and for each that cannot be served, its name and why."""


class Down(Exception):
    """There is no connection, so nothing was sent."""


class Link:
    def __init__(self, server: Command | Url, listed: Listed, connect_timeout: float) -> None:
        self.throttle = Throttle()
        if isinstance(server, Url):
            server = replace(server, on_response=(*server.on_response, self.throttle.note))
        self._server = server
        self._listed = listed
        self._connect_timeout = connect_timeout
        self._client: Client | None = None  # set while calls may be sent
        self._stale = asyncio.Event()
        self._idle = asyncio.Event()
        self._calls = 0
        self._malformed: dict[str, str] = {}
        self._version = ""
        self._scope = anyio.CancelScope()
        self._opened: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        # The SDK's contexts must be entered and left by one task, so they get their own.
        self._task = asyncio.create_task(self._keep_up())

    async def opened(self) -> None:
        """Wait for the first listing. Raises SetupError if there is none."""
        await asyncio.shield(self._opened)

    async def close(self) -> None:
        self._scope.cancel()  # Task.cancel() would cut short the SDK's ending of the process
        await asyncio.wait([self._task])

    async def call(self, name: str, arguments: dict[str, Any], meta: Any, progress: ProgressFnT) -> types.Result:
        """Send a call, once. Cancelling this tells the server. Raises Throttled if the server wants a wait."""
        if self._client is None:
            self.throttle.require_open()
            raise Down
        self._calls += 1
        self._idle.clear()
        try:
            # Not Client.call_tool, which sends again after some errors and whenever the server asks it to.
            with self.throttle.watching("tools/call"):
                return await self._client.session.call_tool(
                    name, arguments, progress_callback=progress, meta=meta, allow_input_required=True
                )
        except Throttled:
            raise
        except Exception:
            self._stale.set()  # a listing shows whether the server has changed or gone
            raise
        finally:
            self._calls -= 1
            if not self._calls:
                self._idle.set()

    async def _keep_up(self) -> None:
        delay = _FIRST_DELAY
        with self._scope:
            while True:
                began = time.monotonic()
                error = await self._connection()
                while isinstance(error, ExceptionGroup):
                    error = error.exceptions[0]
                if not self._opened.done():
                    if not isinstance(error, SetupError):
                        error = SetupError(f"cannot mount {self._server.label}: {self._explain(error)}")
                    self._opened.set_exception(error)
                    return
                if time.monotonic() - began > 2 * _LONGEST_DELAY:
                    delay = _FIRST_DELAY
                log.warning("mounted server is down", server=self._server.label, reason=self._explain(error))
                await asyncio.sleep(delay * random.uniform(0.5, 1))
                delay = min(2 * delay, _LONGEST_DELAY)

    async def _connection(self) -> Exception:
        """Serve calls over one connection, and return what ended it."""
        ended: Exception = TimeoutError()

        def closed() -> None:
            nonlocal ended
            if self._client is not None:
                self._client, ended = None, ConnectionError("it closed the connection")
                scope.cancel()

        @asynccontextmanager
        async def watched() -> AsyncIterator[Streams]:
            async with self._server.open() as (incoming, outgoing):
                yield _Incoming(incoming, closed), outgoing

        try:
            with anyio.move_on_after(self._connect_timeout) as scope:
                # Results are not checked against output schemas: that would turn a done effect into an error.
                async with Client(
                    watched(),
                    cache=None,
                    validate_tool_results=False,
                    message_handler=self._notified,
                    middleware=[self._mended],
                ) as client:
                    scope.deadline = float("inf")
                    try:
                        await self._serve(client)
                    except Exception as error:
                        ended = error
                    finally:
                        self._client = None
                    if self._calls:  # a server that fails to list may only be busy with them
                        await self._idle.wait()
                    scope.cancel()  # which also bounds the time that the SDK takes to close the session
        except Exception as error:
            return error
        return ended

    async def _serve(self, client: Client) -> None:
        self._version = client.protocol_version
        await self._list(client)
        self._client = client
        log.info("mounted server is up", server=self._server.label, protocol=self._version)
        if not self._opened.done():
            self._opened.set_result(None)
        async with anyio.create_task_group() as group:
            offered = client.server_capabilities.tools
            if self._version in MODERN_PROTOCOL_VERSIONS and offered and offered.list_changed:
                group.start_soon(self._listen, client)
            while True:
                # Also without being told: some servers announce no changes, and one that hangs says nothing.
                with anyio.move_on_after(_RELIST_SECONDS):
                    await self._stale.wait()
                with suppress(Throttled), self.throttle.watching("tools/list"):  # it is up, and its last listing stands
                    await self._list(client)
                await asyncio.sleep(_FIRST_DELAY)  # a burst of changes or errors costs one more listing

    async def _list(self, client: Client) -> None:
        self._stale.clear()  # first, so that a change in mid-listing leads to another
        self._malformed = {}
        with anyio.fail_after(self._connect_timeout):
            tools = await self._all_pages(client)
        self._listed(tools, self._malformed)

    async def _all_pages(self, client: Client) -> list[types.Tool]:
        """An empty cursor is a cursor, but some servers mean "no more" by it, and then start over or refuse it."""
        tools: list[types.Tool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            try:
                page = await client.list_tools(cursor=cursor)
            except MCPError as error:
                if cursor == "" and error.code == types.INVALID_PARAMS:
                    return tools
                raise
            has_news = not {tool.name for tool in page.tools} <= {tool.name for tool in tools}
            if cursor == "" and not has_news and (page.tools or not page.next_cursor):
                return tools
            tools += page.tools
            if (cursor := page.next_cursor) is None:
                return tools
        raise ValueError(f"its listing has not ended after {_MAX_PAGES} pages")

    async def _listen(self, client: Client) -> None:
        delay = _FIRST_DELAY
        while True:
            with suppress(Exception):  # whether the server is gone is for the listing to say
                async with client.listen(tools_list_changed=True) as changes:
                    self._stale.set()  # for what changed before we listened
                    async for _ in changes:
                        delay = _FIRST_DELAY
                        self._stale.set()
            self._stale.set()
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LONGEST_DELAY)

    async def _notified(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._stale.set()

    async def _mended(self, message: Any, call_next: Any) -> Any:
        answer = await call_next(message)
        if message.method == "tools/call":
            return mended_result(answer, self._version)
        if message.method == "tools/list":
            answer, skipped = mended_page(answer, self._version)
            self._malformed |= skipped
        return answer

    def _explain(self, error: BaseException) -> str:
        if isinstance(error, TimeoutError):
            return f"it did not answer within {self._connect_timeout:g} s"
        reason = " ".join(f"{error} {error.__cause__ or ''}".split())[:500] or type(error).__name__
        if isinstance(error, OSError):
            return reason
        if isinstance(self._server, Url):
            return f"{reason}; check the URL and headers, and that the server is up"
        return f"{reason}; see what it wrote to standard error, and note that it has no variables but those of env="


class _Incoming:
    """A transport's read stream that reports its end, which the SDK shows only by failing the next request."""

    def __init__(self, stream: Any, closed: Callable[[], None]) -> None:
        self._stream = stream
        self._closed = closed

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def __aiter__(self) -> Any:
        return self._stream.__aiter__()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._closed()
        await self._stream.aclose()
