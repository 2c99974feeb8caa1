"""The routes /metrics, /healthz and /readyz, and a client for them."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route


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
