"""A worker as a whole process: its loop, signals and garbage collection."""

import asyncio
import gc
import signal
from collections.abc import Callable, Coroutine
from multiprocessing.connection import Connection
from typing import Any

import uvloop

from toolfleet.errors import SetupError
from toolfleet.settings import Settings
from toolfleet.telemetry.logs import configure_logging
from toolfleet.tools import Toolbox
from toolfleet.tools.loading import load_app
from toolfleet.worker.worker import Worker


def run_loop(main: Coroutine[Any, Any, None]) -> None:
    # Calls make many short-lived objects and few cycles, so collecting as often as the default is time wasted.
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)
    # Not asyncio.run, which on its way out would wait for ever for a handler that swallows cancellation.
    loop = uvloop.new_event_loop()
    asyncio.set_event_loop(loop)
    loop.run_until_complete(main)


def on_signals(first: Callable[[], None], later: Callable[[], None] = lambda: None) -> None:
    actions = iter([first])
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, lambda: next(actions, later)())


def _toolbox(app: str | None) -> Toolbox:
    return Toolbox() if app is None else load_app(app)


def serve_alone(app: str | None, settings: Settings) -> None:
    async def serve() -> None:
        worker = Worker(toolbox, settings, app)
        on_signals(worker.stop, worker.hurry)
        await worker.run()

    toolbox = _toolbox(app)
    run_loop(serve())


def serve_supervised(app: str | None, settings: Settings, supervisor: Connection) -> None:
    """Tells the supervisor its HTTP address and then True once it is ready, or why it cannot start."""

    async def serve() -> None:
        def obey() -> None:
            try:
                (worker.hurry if supervisor.recv() == "hurry" else worker.stop)()
            except (EOFError, OSError):  # the supervisor was killed
                loop.remove_reader(supervisor.fileno())
                worker.stop()

        worker, loop = Worker(toolbox, settings, app), asyncio.get_running_loop()
        on_signals(worker.stop)  # never hurry: one Ctrl-C reaches us from the terminal and from the supervisor
        loop.add_reader(supervisor.fileno(), obey)
        introduction = asyncio.create_task(worker.listening.wait())
        introduction.add_done_callback(lambda _: supervisor.send(worker.http))
        joining = asyncio.create_task(worker.ready.wait())
        joining.add_done_callback(lambda _: supervisor.send(True))
        await worker.run()

    configure_logging(settings)
    try:
        toolbox = _toolbox(app)
        run_loop(serve())
    except SetupError as error:
        supervisor.send(error)
        raise SystemExit(1) from None
