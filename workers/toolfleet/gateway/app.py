"""The gateway's server: routing, probes, metrics and shutdown."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import asynccontextmanager

from prometheus_client import REGISTRY, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from toolfleet.admin.tokens import Tokens
from toolfleet.client import NoReply
from toolfleet.errors import SetupError
from toolfleet.gateway.answers import as_json
from toolfleet.gateway.clients import FLEET_SECONDS, Clients
from toolfleet.gateway.files import Uploads
from toolfleet.gateway.openapi import document
from toolfleet.gateway.routes import COMPLETIONS, Routes
from toolfleet.gateway.waits import Waits
from toolfleet.settings import Settings
from toolfleet.telemetry.http import serving
from toolfleet.telemetry.metrics import GatewayMetrics
from toolfleet.telemetry.probes import probes
from toolfleet.web import access
from toolfleet.web.bodies import discarding_unread
from toolfleet.web.problems import problem_of

_PROBES = ("/healthz", "/readyz", "/metrics")
_OTHER = "(other)"
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]
_GRACE_SECONDS = FLEET_SECONDS + 3  # for a request that Kafka has yet to acknowledge, and then its status


class Gateway:
    """`hosts` are the names that requests may be addressed to, or None for any."""

    def __init__(
        self, settings: Settings, tokens: Tokens, hosts: Collection[str] | None, max_requests: int = 10_000
    ) -> None:
        self._tokens = tokens
        self._hosts = hosts
        self._max_requests = max_requests
        self._open = 0
        self._draining = False
        self._clients, self._waits = Clients(settings), Waits()
        self._metrics = GatewayMetrics()
        self._probes = probes(self._scrape, self._why_not_ready)
        routes = Routes(settings, tokens, self._clients, self._waits, Uploads(settings))
        self._routes: dict[str, dict[str, Callable[[Request], Awaitable[ASGIApp]]]] = {
            "/v1/calls": {"POST": routes.send},
            "/v1/call": {"GET": routes.status, "DELETE": routes.cancel},
            "/v1/tools": {"GET": routes.tools},
            "/v1/files": {"POST": routes.upload},
            "/v1/file": {"GET": routes.download},
            f"{COMPLETIONS}TOKEN": {"POST": routes.complete},
            "/openapi.json": {"GET": _describe},
        }

    @asynccontextmanager
    async def serving(self, address: str, option: str = "--listen") -> AsyncIterator[str]:
        """Yields the HOST:PORT that was bound. On exit, each waiting request is answered with its call's status."""
        app = discarding_unread(self._serve)
        async with self._clients, serving(app, address, option, grace_seconds=_GRACE_SECONDS) as bound:
            self._watching = asyncio.create_task(self._clients.watch())
            try:
                yield bound
            finally:
                self._watching.cancel()
                self._waits.end_all()

    async def run_until(self, stopping: asyncio.Event, delay_seconds: float = 0) -> None:
        """Wait for `stopping`, then fail /readyz and go on serving for the delay. Raises if the Kafka check dies."""
        stopped = asyncio.create_task(stopping.wait())
        await asyncio.wait([stopped, self._watching], return_when=asyncio.FIRST_COMPLETED)
        stopped.cancel()
        self._draining = True
        if self._watching.done():
            self._watching.result()
        await asyncio.sleep(delay_seconds)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["path"] in _PROBES:
            return await self._probes(scope, receive, send)
        route, start = self._route_of(scope["path"]), time.monotonic()

        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_HEADERS]
                self._metrics.requests(route, str(message["status"])).inc()
                self._metrics.duration.observe(time.monotonic() - start, route)
            await send(message)

        self._open += 1
        try:
            response = await self._answer(Request(scope, receive), route)
            await response(scope, receive, counted)
        finally:
            self._open -= 1

    def _route_of(self, path: str) -> str:
        """What metrics and logs show. A path itself may hold a completion token."""
        if path.startswith(COMPLETIONS):
            return f"{COMPLETIONS}TOKEN"
        return path if path in self._routes else _OTHER

    async def _answer(self, request: Request, route: str) -> ASGIApp:
        try:
            access.check_host(request, self._hosts)
            if not (methods := self._routes.get(route)):
                raise HTTPException(404, "there is no such route; /openapi.json lists them")
            if request.method not in methods:
                raise HTTPException(405, f"{route} takes {' or '.join(methods)}", {"Allow": ", ".join(methods)})
            if self._open > self._max_requests:
                detail = f"this gateway has {self._max_requests} requests open, so nothing was sent; try again"
                raise HTTPException(503, detail, {"Retry-After": "1"})
            return await methods[request.method](request)
        except Exception as error:
            return problem_of(SetupError(error) if isinstance(error, NoReply) else error, route).as_json()

    async def _scrape(self) -> bytes:
        self._metrics.open.set(self._open)
        self._metrics.waiting.set(len(self._waits))
        self._metrics.kafka_up.set(self._clients.kafka_up)
        return generate_latest(self._metrics.registry) + generate_latest(REGISTRY)

    async def _why_not_ready(self) -> str | None:
        try:
            access.check_tokens(self._tokens)
        except HTTPException as error:
            return error.detail
        return "draining" if self._draining else None if self._clients.kafka_up else "Kafka does not answer"


async def _describe(_: Request) -> ASGIApp:
    return as_json(document())
