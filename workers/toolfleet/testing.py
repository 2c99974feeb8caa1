"""For tests of your own tools. Nothing here needs a server."""

import asyncio
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Unpack

from toolfleet.client import completions, requests
from toolfleet.client.pending import Pending
from toolfleet.client.requests import CallOptions
from toolfleet.dev import dev_fleet
from toolfleet.settings import Settings, load_settings
from toolfleet.tools import Toolbox, ToolError
from toolfleet.worker import offline
from toolfleet.worker.stand_ins import FilesInMemory
from toolfleet_contracts import Reply, ToolCall, ToolDescriptor
from toolfleet_contracts.decode import InvalidRequest, decode_request
from toolfleet_contracts.descriptor import CATALOG_TOOL

__all__ = ["fleet", "list_tools", "run"]
_NO_COMPLETION: Any = object()


async def run(
    tools: Toolbox,
    name: str,
    arguments: Mapping[str, Any] | str | None = None,
    *,
    id: str | None = None,
    approved: bool = False,
    completion: Any = _NO_COMPLETION,
    max_steps: int = 1000,
    policy: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[CallOptions],
) -> Reply:
    """One call, through a worker's own code: gates, permission, validation, policy, timeout and retries.

    There is no ledger, so an `id` is not remembered and fleet-wide limits do not apply. A call that needs a person
    answers `pending_approval` unless `approved`. Startup and shutdown hooks run around the call.
    `on_update` is given the handler's progress and output, as a client would get them. An argument may be a `File`.

    Steps follow each other at once. A wait for a completion gets `completion`: a result, or a ToolError for a failure.
    Without one, or after `max_steps`, the reply is `in_progress` and `waiting`.
    """
    if isinstance(completion, ToolError):
        said = completions.failure(completion.message, completion.applied)
    else:
        said = {} if completion is _NO_COMPLETION else completions.success(completion)
    resolved = load_settings(**{**(settings or {}), **({"policy": policy} if policy else {})})
    resolved = resolved.model_copy(update={"store": None})  # a variable that is set for real workers
    objects = FilesInMemory(resolved)
    fields = requests.request_fields(ToolCall(name, objects.take_files(arguments), id=id), 0, "test", options)
    try:
        request = decode_request(requests.encode(fields), resolved.max_request_bytes, resolved.max_depth)
    except InvalidRequest as error:
        return requests.refusal(error, fields)
    name_of_request = request.tenant, request.id, fields["request_id"]
    pending = Pending(name_of_request, asyncio.get_running_loop().create_future(), on_update=options.get("on_update"))
    async with offline.hooks_running(tools):
        await offline.perform(
            request,
            tools,
            resolved,
            objects,
            pending.receive,
            approved=approved,
            completion=said or None,
            max_steps=max_steps,
        )
    return pending.interim if pending.interim and not pending.reply.done() else pending.reply.result()


async def list_tools(tools: Toolbox, **options: Unpack[CallOptions]) -> list[ToolDescriptor]:
    """What `client.tools()` would give this caller."""
    fields = requests.request_fields(ToolCall(CATALOG_TOOL, None), 0, "test", options)
    request = decode_request(requests.encode(fields))
    async with offline.hooks_running(tools):
        return await offline.listing(request, tools)


@contextmanager
def fleet(tools: Toolbox, **settings: Any) -> Iterator[dict[str, Any]]:
    """Serves `tools` from another thread, with an embedded Kafka and Redis, which need the `dev` extra.

    Yields keywords for `Client`.
    """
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
        yield ready.result().model_dump(include={"kafka", "redis", "namespace", "store"}, exclude_none=True)
    finally:
        stop.set_result(None)
        thread.join()
    if failures:
        raise failures[0]
