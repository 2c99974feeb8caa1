"""The client for code that is not async."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterator
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from toolfleet.client.client import Client
from toolfleet.client.handle import Handle
from toolfleet.client.replies import Update
from toolfleet_contracts import CallStatus, Reply

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    @wraps(method)
    def wait_for(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(partial(method, self._client, *args, **kwargs))

    return wait_for


def _with_blocking_handle(
    method: Callable[Concatenate["BlockingClient", P], Handle],
) -> Callable[Concatenate["BlockingClient", P], "BlockingHandle"]:
    @wraps(method)
    def submit(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> "BlockingHandle":
        return BlockingHandle(method(self, *args, **kwargs), self._run)

    return submit


class BlockingClient:
    """`Client` without `await`: use as `with BlockingClient(tenant="acme") as client`. Threads may share one."""

    def __init__(
        self, tenant: str | None = None, *, timeout: float = 60, reply_to: str | None = None, **settings: Any
    ) -> None:
        self._client = Client(tenant, timeout=timeout, reply_to=reply_to, **settings)
        self.caller_defaults = self._client.caller_defaults
        self._loop: asyncio.AbstractEventLoop | None = None

    call = _blocking(Client.call)
    call_many = _blocking(Client.call_many)
    submit = _with_blocking_handle(_blocking(Client.submit))
    status = _blocking(Client.status)
    result = _blocking(Client.result)
    upload = _blocking(Client.upload)
    fetch = _blocking(Client.fetch)
    download = _blocking(Client.download)
    tools = _blocking(Client.tools)
    cancel = _blocking(Client.cancel)
    ping = _blocking(Client.ping)
    complete = _blocking(Client.complete)
    fail = _blocking(Client.fail)
    _open = _blocking(Client.__aenter__)
    _close = _blocking(Client.__aexit__)

    def __enter__(self) -> Self:
        started = threading.Event()

        async def serve() -> None:
            self._loop, self._done = asyncio.get_running_loop(), asyncio.Event()
            started.set()
            await self._done.wait()

        self._thread = threading.Thread(target=lambda: asyncio.run(serve()), name="toolfleet-client", daemon=True)
        self._thread.start()
        started.wait()
        try:
            self._open()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if (loop := self._loop) is not None:
            try:
                self._close()
            finally:
                self._loop = None
                loop.call_soon_threadsafe(self._done.set)
                self._thread.join()

    def _run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if self._loop is None:
            raise RuntimeError("the client is not open: use it as `with BlockingClient(...) as client`")
        result = asyncio.run_coroutine_threadsafe(work(), self._loop)
        try:
            return result.result()
        finally:
            result.cancel()  # after Ctrl-C


class _Run(Protocol):
    def __call__(self, work: Callable[[], Coroutine[Any, Any, T]], /) -> T: ...


class BlockingHandle:
    """`Handle` without `await`."""

    def __init__(self, handle: Handle, run: _Run) -> None:
        self.tenant, self.id, self.request_id = handle.tenant, handle.id, handle.request_id
        self.sent = handle.sent
        self._handle = handle
        self._run = run

    def __repr__(self) -> str:
        return f"Blocking{self._handle!r}"

    def result(self, *, timeout: float | None = None) -> Reply:
        return self._run(partial(self._handle.result, timeout=timeout))

    def updates(self) -> Iterator[Update]:
        async def next_update() -> Update | None:
            return await anext(updates, None)

        updates = self._handle.updates()
        return iter(partial(self._run, next_update), None)

    def status(self) -> CallStatus:
        return self._run(self._handle.status)

    def cancel(self) -> None:
        self._run(self._handle.cancel)

    def close(self) -> None:
        async def on_the_loop() -> None:
            self._handle.close()

        self._run(on_the_loop)
