"""The commands that run a worker."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine
from typing import Annotated, Any

import typer
import uvloop

from toolfleet.cli.common import EVERY_SETTING, with_settings
from toolfleet.settings import Settings
from toolfleet.tools.loading import load_app

_APP = "The toolbox, as module:attribute, imported from the current folder."


def _run(main: Coroutine[Any, Any, None]) -> None:
    # Not asyncio.run, which on its way out would wait for ever for a handler that swallows cancellation.
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(main)


def _on_signals(stop: Callable[[], None]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)


@with_settings(*EVERY_SETTING)
def worker(app: Annotated[str, typer.Argument(metavar="APP", help=_APP)], *, settings: Settings) -> None:
    """Serve an app's tools until SIGTERM, then drain."""
    from toolfleet.worker import Worker

    async def serve() -> None:
        worker = Worker(toolbox, settings)
        _on_signals(worker.stop)
        await worker.run()

    toolbox = load_app(app)
    # Calls make many short-lived objects and few cycles, so collecting as often as the default is time wasted.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    _run(serve())


@with_settings(*EVERY_SETTING)
def dev(app: Annotated[str | None, typer.Argument(metavar="[APP]", help=_APP)] = None, *, settings: Settings) -> None:
    """Run a worker on an embedded broker and ledger, which forget everything when it stops.

    They listen where --kafka and --redis say, so other commands and clients find them with no settings.
    Without APP, it serves one tool, echo.
    """
    from toolfleet.dev.foreground import echo_app, serve_in_foreground

    async def serve() -> None:
        stopping = asyncio.Event()
        _on_signals(stopping.set)
        await serve_in_foreground(toolbox, settings, stopping)

    toolbox = load_app(app) if app else echo_app()
    _run(serve())
