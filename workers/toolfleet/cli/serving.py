"""The commands that run a worker."""

import asyncio
from typing import Annotated

import typer

from toolfleet.cli.common import EVERY_SETTING, with_settings
from toolfleet.settings import Settings
from toolfleet.tools.loading import load_app

_APP = "The toolbox, as module:attribute, imported from the current folder."


@with_settings(*EVERY_SETTING)
def worker(app: Annotated[str, typer.Argument(metavar="APP", help=_APP)], *, settings: Settings) -> None:
    """Serve an app's tools until SIGTERM, then drain."""
    from toolfleet.worker.process.running import run_loop, serve_alone
    from toolfleet.worker.process.supervisor import Supervisor

    if settings.processes == 1:
        serve_alone(app, settings)
    else:
        run_loop(Supervisor(app, settings).run())


@with_settings(*EVERY_SETTING)
def dev(app: Annotated[str | None, typer.Argument(metavar="[APP]", help=_APP)] = None, *, settings: Settings) -> None:
    """Run a worker on an embedded broker and ledger, which forget everything when it stops.

    They listen where --kafka and --redis say, so other commands and clients find them with no settings.
    Without APP, it serves one tool, echo. It follows edits to the app, unless --no-reload.
    """
    from toolfleet.dev.foreground import echo_app, serve_in_foreground
    from toolfleet.worker.process.running import on_signals, run_loop

    async def serve() -> None:
        stopping = asyncio.Event()
        on_signals(stopping.set)
        await serve_in_foreground(toolbox, app, settings, stopping)

    toolbox = load_app(app) if app else echo_app()
    run_loop(serve())
