"""The commands that run a worker."""

import asyncio
from typing import Annotated

import typer

from toolfleet.cli.common import EVERY_SETTING, OptionalApp, fail, with_settings
from toolfleet.settings import DEFAULT_POOL, Settings, load_settings
from toolfleet.tools.loading import load_app


@with_settings(*EVERY_SETTING)
def worker(app: OptionalApp = None, *, settings: Settings) -> None:
    """Serve an app's tools.

    On SIGTERM it gives its running calls --drain-seconds to finish, and exits.
    Without APP, it only forwards calls to the other pools.
    """
    from toolfleet.worker.process.running import run_loop, serve_alone
    from toolfleet.worker.process.supervisor import Supervisor

    if app is None and settings.pool != DEFAULT_POOL:
        fail(f"a worker of the pool {settings.pool} needs an APP; only the default pool can run without one", 2)
    if settings.processes == 1:
        serve_alone(app, settings)
    else:
        run_loop(Supervisor(app, settings).run())


@with_settings(*(name for name in EVERY_SETTING if not name.startswith("pool")))
def dev(
    app: OptionalApp = None,
    with_pool: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Let one `toolfleet worker APP --pool NAME` join. May be repeated."),
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Run a worker for development, with no Kafka or Redis.

    An embedded broker and ledger stand in for them, and forget everything when it stops.
    They listen where --kafka and --redis say, so other commands and clients find them with no settings.
    It also serves the gateway and the console on loopback, and prints their addresses and tokens.
    Without APP, it serves one tool, echo. It follows edits to the app, unless --no-reload.
    """
    from toolfleet.dev.foreground import echo_app, serve_in_foreground
    from toolfleet.worker.process.running import on_signals, run_loop

    async def serve() -> None:
        stopping = asyncio.Event()
        on_signals(stopping.set)
        await serve_in_foreground(toolbox, app, settings, pools, stopping)

    pools = [load_settings(**dict(settings) | {"pool": name}).pool for name in with_pool or ()]
    toolbox = load_app(app) if app else echo_app()
    run_loop(serve())
