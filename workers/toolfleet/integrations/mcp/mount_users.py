"""Connections to a mounted HTTP server that carry a user's credentials in their headers.

Each user has a connection of their own. A shared one would not do, whatever each request's headers said: a server may
go by the session, or by a cookie.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace

import httpx2

from toolfleet.errors import SetupError
from toolfleet.integrations.mcp.mount_link import Link
from toolfleet.integrations.mcp.mount_responses import ResponseNotes
from toolfleet.integrations.mcp.mount_transports import Command, Url, is_header_value
from toolfleet.tools import ToolContext
from toolfleet.tools.define.credentials import NAME
from toolfleet.tools.errors import DefinitionError, ToolError

_PLACE = re.compile(rf"\{{({NAME.pattern})\}}")
_IDLE_SECONDS = 30.0
_MOST_IDLE = 100
_REFUSED = "the MCP server refused the user's credential, with HTTP 401"

Key = tuple[str | None, ...]

_refusals = ResponseNotes[bool]("refusals")


class UserLinks:
    def __init__(self, server: Command | Url, templates: Mapping[str, str], connect_timeout: float) -> None:
        if not isinstance(server, Url):
            raise DefinitionError("credential_headers apply only to a URL, since a command serves all users at once")
        for header, text in templates.items():
            if not (isinstance(text, str) and is_header_value(text) and _PLACE.search(text)):
                raise DefinitionError(
                    f'credential_headers[{header!r}] must be one line that names a credential: "Bearer {{github}}"'
                )
        self.credentials = [name for text in templates.values() for name in _PLACE.findall(text)]
        self._server = server
        self._templates = dict(templates)
        self._connect_timeout = connect_timeout
        self._open: dict[Key, _Connection] = {}
        self._idle: dict[_Connection, asyncio.TimerHandle] = {}  # oldest first
        self._closing: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def of(self, ctx: ToolContext) -> AsyncIterator[Link]:
        """For sending one call. Raises ToolError, with no effect, if the server is down or refuses the user."""
        connection = self._take(ctx)
        try:
            await self._opened(connection, ctx)
            with _refusals.collecting("tools/call") as refusals:
                try:
                    yield connection.link
                except Exception as error:
                    if refusals:
                        raise ToolError(_REFUSED, "backend", applied=False) from error
                    raise
        finally:
            self._give_back(connection)

    async def close(self) -> None:
        for connection in list(self._open.values()):
            self._end(connection)
        await asyncio.gather(*self._closing)

    def _take(self, ctx: ToolContext) -> "_Connection":
        own = {
            name: _PLACE.sub(lambda at: ctx.credentials[at[1]].strip(), text) for name, text in self._templates.items()
        }
        if not all(map(is_header_value, own.values())):
            raise ToolError("a credential is not one line of ASCII, so it cannot be a header", "other", applied=False)
        key = ctx.tenant, ctx.user_id, *own.values()
        if (connection := self._open.get(key)) is None:
            replaced = {name.lower() for name in own}
            shared = {name: value for name, value in self._server.headers.items() if name.lower() not in replaced}
            server = replace(self._server, headers=shared | own)
            connection = self._open[key] = _Connection(key, server, self._connect_timeout)
        if timer := self._idle.pop(connection, None):
            timer.cancel()
        connection.calls += 1
        return connection

    async def _opened(self, connection: "_Connection", ctx: ToolContext) -> None:
        try:
            async with asyncio.timeout(ctx.remaining * 0.9):  # the attempt's own timeout would leave the call unknown
                await connection.link.opened()
        except TimeoutError:
            connection.failed = True
            raise ToolError("the MCP server did not let the user connect in time", "transport", applied=False) from None
        except SetupError as error:
            connection.failed = True
            if connection.refused:
                raise ToolError(_REFUSED, "backend", applied=False) from None
            connection.link.throttle.require_open()
            raise ToolError("the user could not connect to the MCP server", "transport", applied=False) from error

    def _give_back(self, connection: "_Connection") -> None:
        connection.calls -= 1
        if connection.calls or self._open.get(connection.key) is not connection:
            return
        if connection.failed or connection.refused:
            self._end(connection)
            return
        self._idle[connection] = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._end, connection)
        if len(self._idle) > _MOST_IDLE:
            self._end(next(iter(self._idle)))

    def _end(self, connection: "_Connection") -> None:
        del self._open[connection.key]
        if timer := self._idle.pop(connection, None):
            timer.cancel()
        self._closing.add(closing := asyncio.create_task(connection.link.close()))
        closing.add_done_callback(self._closing.discard)


class _Connection:
    def __init__(self, key: Key, server: Url, connect_timeout: float) -> None:
        self.key = key
        self.calls = 0
        self.failed = self.refused = False
        self.link = Link(replace(server, on_response=(self._note,)), lambda *_: None, connect_timeout)

    async def _note(self, response: httpx2.Response) -> None:
        if response.status_code != httpx2.codes.UNAUTHORIZED:
            return
        self.refused = True
        _refusals.note(response, True)
