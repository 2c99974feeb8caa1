"""For tests of your own tools. Nothing here needs a server."""

import asyncio
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from toolfleet.client import requests
from toolfleet.client.requests import CallOptions
from toolfleet.dev import dev_fleet
from toolfleet.settings import Settings, load_settings
from toolfleet.tools import Toolbox
from toolfleet.worker import offline
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.decode import InvalidRequest, decode_request
from toolfleet_contracts.descriptor import CATALOG_TOOL

__all__ = ["fleet", "list_tools", "run"]


async def run(
    tools: Toolbox,
    name: str,
    arguments: Mapping[str, Any] | str | None = None,
    *,
    id: str | None = None,
    approved: bool = False,
    policy: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[CallOptions],
) -> Reply:
    """One call, through a worker's own code: gates, permission, validation, policy, timeout and retries.

    There is no ledger, so an `id` is not remembered and fleet-wide limits do not apply. A call that needs a person
    answers `pending_approval` unless `approved`. Startup and shutdown hooks run around the call.
    """
    resolved = load_settings(**{**(settings or {}), **({"policy": policy} if policy else {})})
    fields = requests.request_fields(ToolCall(name, arguments, id=id), 0, "test", options)
    try:
        request = decode_request(requests.encode(fields), resolved.max_request_bytes, resolved.max_depth)
    except InvalidRequest as error:
        return requests.refusal(error, fields)
    async with offline.hooks_running(tools):
        return await offline.perform(request, tools, resolved, approved=approved)


async def list_tools(tools: Toolbox, **options: Unpack[CallOptions]) -> list[ToolDescriptor]:
    """What `client.tools()` would give this caller."""
    fields = requests.request_fields(ToolCall(CATALOG_TOOL, None), 0, "test", options)
    request = decode_request(requests.encode(fields))
    async with offline.hooks_running(tools):
        return await offline.listing(request, tools)


@contextmanager
def fleet(tools: Toolbox, **settings: Any) -> Iterator[dict[str, Any]]:
    """Serves `tools` from another thread, on the embedded pair. Yields keywords for `Client`. Needs the `dev` extra."""
    ready: Future[Settings] = Future()
    stop: Future[None] = Future()
    failures: list[BaseException] = []

    async def serve() -> None:
        async with dev_fleet(tools, **settings) as resolved:
            ready.set_result(resolved)
            await asyncio.shield(asyncio.wrap_future(stop))

    def main() -> None:
        try:
            asyncio.run(serve())
        except BaseException as error:
            (failures.append if ready.done() else ready.set_exception)(error)

    thread = threading.Thread(target=main, name="toolfleet-fleet", daemon=True)
    thread.start()
    try:
        yield ready.result().model_dump(include={"kafka", "redis", "namespace"})
    finally:
        stop.set_result(None)
        thread.join()
    if failures:
        raise failures[0]
