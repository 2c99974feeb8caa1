"""The two ways to reach a mounted server."""

import json
import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from toolfleet.integrations.mcp import mount_keeper
from toolfleet.integrations.mcp.mount_text import CODEC, MAX_MESSAGE_BYTES, mend_response
from toolfleet.tools.errors import DefinitionError

Streams = tuple[Any, Any]
Folder = str | os.PathLike[str] | None


@dataclass(slots=True)
class Command:
    words: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    cwd: Folder

    @property
    def label(self) -> str:
        """For logs. Arguments may hold secrets."""
        return Path(self.words[0]).name

    def open(self) -> AbstractAsyncContextManager[Streams]:
        if (program := shutil.which(self.words[0], path=self.env.get("PATH"))) is None:
            raise FileNotFoundError(f"there is no program {self.words[0]!r}; install it, or give its full path")
        keeper = ["-I", "-S", mount_keeper.__file__, str(os.getpid()), str(Path(program).absolute()), *self.words[1:]]
        env = {mount_keeper.ENVIRONMENT: json.dumps(self.env)}
        cwd = None if self.cwd is None else Path(self.cwd)
        # The SDK starts it in a new session, so a Ctrl-C does not end the calls that the drain is waiting for.
        parameters = StdioServerParameters(command=sys.executable, args=keeper, env=env, cwd=cwd, encoding=CODEC)
        return stdio_client(parameters, sys.__stderr__ or sys.stderr)


@dataclass(slots=True)
class Url:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    on_response: tuple[Callable[[httpx2.Response], Awaitable[None]], ...] = ()

    @property
    def label(self) -> str:
        """For logs. The rest of a URL may hold secrets."""
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @asynccontextmanager
    async def open(self) -> AsyncIterator[Streams]:
        # Idle connections go before common servers drop them, at 5 s: a call that met such a drop would be unknown.
        limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
        timeout = httpx2.Timeout(None, connect=5)  # each call has its tool's own
        hooks: dict[str, Any] = {"response": [mend_response, *self.on_response]}
        async with (
            httpx2.AsyncClient(headers=self.headers, limits=limits, timeout=timeout, event_hooks=hooks) as http,
            streamable_http_client(
                self.url, http_client=http, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams


def is_header_value(text: str) -> bool:
    return text.isascii() and text.isprintable() and text == text.strip()


def transport(
    server: str | Sequence[str | os.PathLike[str]],
    env: Mapping[str, str] | None,
    cwd: Folder,
    headers: Mapping[str, str] | None,
) -> Command | Url:
    for option, given in {"env": env, "headers": headers}.items():
        for name, value in (given or {}).items():
            if not isinstance(value, str):
                raise DefinitionError(f"{option}[{name!r}] is a {type(value).__name__}; use text")
            if option == "headers" and not is_header_value(value):
                raise DefinitionError(f"headers[{name!r}] is not one line of ASCII; strip spaces and line breaks")
    if isinstance(server, str):
        if not server.startswith(("http://", "https://")):
            raise DefinitionError('the server is not an http(s) URL; give a command as a list: ["program", "argument"]')
        if env is not None or cwd is not None:
            raise DefinitionError("env and cwd apply only to a command; for a URL use headers")
        return Url(server, dict(headers or {}))
    if not isinstance(server, Sequence) or not server or not all(isinstance(w, str | os.PathLike) for w in server):
        raise DefinitionError('give the server as an http(s) URL, or as a list of text: ["program", "argument"]')
    if headers is not None:
        raise DefinitionError("headers apply only to a URL; for a command use env")
    return Command([os.fspath(word) for word in server], dict(env or {}), cwd)
