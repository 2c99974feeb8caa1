"""A small HTTP server on the running loop, and a worker's three routes."""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException

import uvicorn
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from toolfleet.errors import SetupError
from toolfleet.settings import split_address


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # signals belong to the program: the routes must outlive a drain


@asynccontextmanager
async def serving(app: ASGIApp, address: str, option: str = "--http (TOOLFLEET_HTTP)") -> AsyncIterator[str]:
    """Serve `app`, and yield the HOST:PORT that was bound."""
    host, port = split_address(address)
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SetupError(f"cannot listen on {address}: {error.strerror}; choose another with {option}") from None
    config = uvicorn.Config(
        app, log_config=None, log_level="warning", access_log=False, lifespan="off", timeout_graceful_shutdown=1
    )
    server = _Server(config)
    task = asyncio.create_task(server.serve([listener]))
    try:
        yield f"{address.rpartition(':')[0]}:{listener.getsockname()[1]}"
    finally:
        server.should_exit = True
        await task


def probes(metrics: Callable[[], Awaitable[bytes]], why_not_ready: Callable[[], Awaitable[str | None]]) -> Starlette:
    async def scrape(_: Request) -> Response:
        return Response(await metrics(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def healthz(_: Request) -> Response:
        return PlainTextResponse("ok\n")  # answered on the worker's own loop, so a wedged loop fails it

    async def readyz(_: Request) -> Response:
        cause = await why_not_ready()
        return PlainTextResponse(f"{cause or 'ready'}\n", 503 if cause else 200)

    return Starlette(routes=[Route("/metrics", scrape), Route("/healthz", healthz), Route("/readyz", readyz)])


async def fetch(address: str, path: str) -> tuple[int, str] | None:
    """The status and text of one of those routes, or None if it does not answer within two seconds."""

    def get() -> tuple[int, str] | None:
        with closing(HTTPConnection(address, timeout=2)) as connection, suppress(OSError, HTTPException):
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        return None

    return await asyncio.to_thread(get)
