"""Several workers behind one address: starts them, replaces those that die or hang, and merges their metrics."""

import asyncio
import multiprocessing
import time
from contextlib import suppress
from multiprocessing.connection import Connection

import structlog

from toolfleet.errors import SetupError
from toolfleet.settings import Settings
from toolfleet.telemetry.http import serving
from toolfleet.telemetry.metrics import SupervisorMetrics
from toolfleet.telemetry.probes import fetch, probes
from toolfleet.worker.process.running import on_signals, serve_supervised

log = structlog.get_logger()

_HUNG_LEASES = 4
_LONGEST_PAUSE_SECONDS = 30
_EXIT_SECONDS = 15  # beyond the drain


class Supervisor:
    def __init__(self, app: str | None, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._pipes: dict[int, Connection] = {}
        self._addresses: dict[int, str] = {}
        self._stopping = asyncio.Event()
        self._stopped_at = float("inf")
        self._failure: SetupError | None = None
        self._ever_ready = False
        self._metrics = SupervisorMetrics()

    async def run(self) -> None:
        on_signals(self._stop, lambda: self._tell("hurry"))
        async with serving(probes(self._scrape, self._why_not_ready), self._settings.http) as address:
            log.info("supervising", http=address, processes=self._settings.processes)
            await asyncio.gather(*(self._keep(number) for number in range(self._settings.processes)))
        if self._failure:
            raise self._failure

    def _stop(self) -> None:
        self._stopping.set()
        self._stopped_at = min(self._stopped_at, time.monotonic())
        self._tell("stop")

    def _tell(self, order: str) -> None:
        for pipe in self._pipes.values():
            with suppress(OSError):
                pipe.send(order)

    async def _keep(self, number: int) -> None:
        pause = 0.0
        while not self._stopping.is_set():
            began = time.monotonic()
            code, error = await self._live(number)
            if not self._ever_ready and not self._stopping.is_set():  # what is wrong now is wrong for good
                self._failure = error or SetupError(f"a worker ended with code {code} as it started; see its log above")
                self._stop()
            elif not self._stopping.is_set():
                log.error("a worker process ended; starting another", process=number, code=code, cause=str(error or ""))
                self._metrics.restarts.inc()
                pause = 0 if time.monotonic() - began > _LONGEST_PAUSE_SECONDS else pause
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause):
                        await self._stopping.wait()
                pause = min(pause * 2 + 0.5, _LONGEST_PAUSE_SECONDS)

    async def _live(self, number: int) -> tuple[int | None, SetupError | None]:
        """One process, from its start to its end."""
        context = multiprocessing.get_context("spawn")
        pipe, far_end = context.Pipe()
        settings = self._settings.model_copy(update={"http": "127.0.0.1:0"})
        process = context.Process(target=serve_supervised, args=(self._app, settings, far_end))
        process.start()
        far_end.close()
        self._pipes[number] = pipe
        log.info("started a worker process", process=number, pid=process.pid)
        error, heard = None, time.monotonic()
        while True:
            alive, now = process.is_alive(), time.monotonic()
            with suppress(EOFError, OSError):
                while pipe.poll():
                    if isinstance(message := pipe.recv(), SetupError):
                        error = message
                    elif message is True:
                        self._ever_ready = True
                    else:
                        self._addresses[number] = message
            if not alive:
                break
            if number not in self._addresses or await fetch(self._addresses[number], "/healthz"):
                heard = now
            overdue = now > self._stopped_at + self._settings.drain_seconds + _EXIT_SECONDS
            if overdue or now > heard + _HUNG_LEASES * self._settings.lease_seconds:
                log.error("a worker process does not answer; killing it", process=number)
                process.kill()
            await asyncio.sleep(0.1 if self._stopping.is_set() or number not in self._addresses else 0.5)
        self._addresses.pop(number, None)
        self._pipes.pop(number).close()
        return process.exitcode, error

    async def _ask_all(self, path: str) -> dict[int, tuple[int, str]]:
        addresses = dict(self._addresses)
        answers = await asyncio.gather(*(fetch(address, path) for address in addresses.values()))
        return {number: answer for number, answer in zip(addresses, answers, strict=True) if answer}

    async def _scrape(self) -> bytes:
        return self._metrics.merged({number: text for number, (_, text) in (await self._ask_all("/metrics")).items()})

    async def _why_not_ready(self) -> str | None:
        answers = await self._ask_all("/readyz")
        for number in range(self._settings.processes):
            status, text = answers.get(number, (0, "not started"))
            if status != 200:
                return f"process {number}: {text.strip()}"
        return None
