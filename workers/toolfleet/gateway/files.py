"""Uploads and downloads, which pass through in chunks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Any
from urllib.parse import quote

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.types import ASGIApp

from toolfleet.client import Client
from toolfleet.client.client import chunks_of
from toolfleet.client.transfers import ref_in
from toolfleet.gateway.inputs import DownloadQuery, UploadQuery
from toolfleet.settings import Settings
from toolfleet.store import errors
from toolfleet.store.errors import StoreError
from toolfleet.store.objects import Objects
from toolfleet.web.bodies import BODY_SECONDS
from toolfleet_contracts.stored import BINARY

log = structlog.get_logger()

_UPLOADS_AT_ONCE = 16
_LEAST_BYTES_IN_TIME = 64_000


class Uploads:
    """Each is on the gateway's disk until its hash is known, so their number is bounded."""

    def __init__(self, settings: Settings) -> None:
        Objects(settings).require()
        self._limit = settings.max_file_bytes
        self._open = 0

    async def take(self, request: Request, client: Client, tenant: str, query: UploadQuery) -> dict[str, Any]:
        if int(request.headers.get("content-length", 0)) > self._limit:
            raise errors.too_large(self._limit)
        if self._open >= _UPLOADS_AT_ONCE:
            raise HTTPException(503, f"this gateway has {self._open} uploads open; try again", {"Retry-After": "1"})
        self._open += 1
        try:
            about: dict[str, Any] = {"name": query.name, "media_type": query.media_type, "user_id": query.user_id}
            return await client.upload(_body_of(request), tenant=tenant, **about)
        finally:
            self._open -= 1


async def _body_of(request: Request) -> AsyncIterator[bytes]:
    stream, now = request.stream(), asyncio.get_running_loop().time
    while True:
        gathered, ends = bytearray(), now() + BODY_SECONDS
        try:
            async with asyncio.timeout_at(ends):
                while len(gathered) < _LEAST_BYTES_IN_TIME and (chunk := await anext(stream, None)) is not None:
                    gathered += chunk
        except TimeoutError:
            raise HTTPException(408, "the file came too slowly, and was not stored", {"Connection": "close"}) from None
        if not gathered:
            return
        yield bytes(gathered)


async def download(client: Client, tenant: str, query: DownloadQuery) -> ASGIApp:
    ref, chunks = ref_in(query.ref), chunks_of(client, query.ref, tenant, query.user_id)
    first = await anext(chunks, b"")  # so that a bad ref gets a status of its own

    async def body() -> AsyncIterator[bytes]:
        async with aclosing(chunks):
            yield first
            async for chunk in chunks:
                yield chunk

    # Never its own media type: a browser must not show somebody's upload as a page of this site.
    headers = {
        "Content-Length": str(ref.size),
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(ref.file_name, safe='')}",
        "Content-Security-Policy": "sandbox; default-src 'none'",
    }

    async def respond(*asgi: Any) -> None:
        try:
            await StreamingResponse(body(), headers=headers, media_type=BINARY)(*asgi)
        except StoreError as error:  # the server then closes the connection, short of the length
            log.warning("a download was cut off", cause=str(error))

    return respond
