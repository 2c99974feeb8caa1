"""The client for code that is not async."""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from toolfleet.client.client import Client

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    @wraps(method)
    def wait_for(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._loop is None:
            raise RuntimeError("the client is not open: use it as `with BlockingClient(...) as client`")
        result = asyncio.run_coroutine_threadsafe(method(self._client, *args, **kwargs), self._loop)
        try:
            return result.result()
        finally:
            result.cancel()  # after Ctrl-C

    return wait_for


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
    tools = _blocking(Client.tools)
    cancel = _blocking(Client.cancel)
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
