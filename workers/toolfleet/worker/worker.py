"""Puts a worker together, starts it, and shuts it down in order."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import AsyncExitStack
from typing import Any

import structlog
from prometheus_client import REGISTRY, generate_latest

from toolfleet.broker import Topics
from toolfleet.broker.tail import Tail
from toolfleet.broker.writer import Writer
from toolfleet.errors import SetupError
from toolfleet.ledger.approvals import Parked
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.limits import Permits
from toolfleet.ledger.roster import Roster
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.telemetry.http import probes, serving
from toolfleet.telemetry.metrics import Metrics
from toolfleet.telemetry.tracing import Tracer
from toolfleet.telemetry.watchdog import LoopWatchdog
from toolfleet.tools import Toolbox
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.app.policy_file import PolicyFile
from toolfleet.worker.app.policy_function import load_function
from toolfleet.worker.app.reloading import Reloader
from toolfleet.worker.app.toolbox_watcher import ToolboxWatcher
from toolfleet.worker.call.attempts import Attempts
from toolfleet.worker.call.batched import BatchedPath
from toolfleet.worker.call.effects import Effects
from toolfleet.worker.call.pipeline import Pipeline
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.call.screening import Screening
from toolfleet.worker.fleet.cancellations import Cancellations
from toolfleet.worker.fleet.forwarding import Forwarding
from toolfleet.worker.fleet.ledger_monitor import LedgerMonitor
from toolfleet.worker.fleet.registration import Registration
from toolfleet.worker.intake.intake import Intake
from toolfleet.worker.output.outbox import Outbox
from toolfleet.worker.scheduling.limits import Limiter
from toolfleet.worker.scheduling.slots import Slots
from toolfleet.worker.waiting.sweep import Sweep

log = structlog.get_logger()

_LAST_WORDS_SECONDS = 2  # after the drain, to record and answer the calls that it cut short


class Worker:
    """Serves a toolbox until `stop()`. `run()` raises SetupError if it cannot start."""

    def __init__(self, toolbox: Toolbox, settings: Settings, app: str | None = None) -> None:
        """`app` is where the toolbox was loaded from, which reloading needs."""
        reloader = Reloader(app, toolbox) if app and settings.reload else None
        toolbox = reloader.toolbox if reloader else toolbox
        self.ready = asyncio.Event()
        self.listening = asyncio.Event()
        self.http = ""
        self._toolbox = toolbox
        self._settings = settings
        self._topics = Topics(settings.namespace, settings.tenant_topics)
        self._stopping = asyncio.Event()
        self._hurried = asyncio.Event()
        self._failure: BaseException | None = None

        metrics = self._metrics = Metrics(settings.metric_tenants)
        tracer = self._tracer = Tracer(settings) if settings.tracing else None
        self._writer = Writer(settings)
        self._store = Store(settings)
        self._runner = Runner(max_threads=settings.concurrency)
        self._cancellations = Cancellations()
        policy = self._policy = PolicyFile(settings.policy, toolbox)
        slots = self._slots = Slots(settings.concurrency, lambda tenant: policy.current.quota(tenant).weight)
        ledger = Ledger(self._store)
        outbox = Outbox(self._writer, settings, metrics, toolbox)
        self._limiter = Limiter(Permits(self._store), ledger.new_token, settings.lease_seconds)
        quarantine = Quarantine(ledger, settings.lease_seconds)
        attempts = Attempts(self._runner, slots, self._limiter, quarantine, settings, metrics, tracer)
        self._effects = Effects(ledger, attempts, self._runner, quarantine, outbox, settings)
        screening = Screening(
            toolbox,
            self._runner,
            quarantine,
            policy,
            settings.max_depth,
            load_function(settings),
            settings.max_reply_bytes,
        )
        peers = Forwarding(toolbox, self._store, self._writer, settings, lambda place: place in intake.partitions.owned)
        pipeline = Pipeline(screening, attempts, self._effects, outbox, peers, tracer)
        intake = self._intake = Intake(pipeline, self._cancellations, self._writer, settings, metrics, self._fail)
        self._path = BatchedPath(pipeline, screening, attempts, self._effects, ledger, outbox, intake.unfinished)
        self._group = intake.partitions.group
        self._presence = Registration(Roster(self._store), toolbox, intake, slots, metrics)
        self._sweep = Sweep(Parked(self._store), pipeline, intake, settings)
        self._continuity = LedgerMonitor(self._store, settings, metrics, self._sweep.due)
        self._following = ToolboxWatcher(
            toolbox, reloader, self._runner, screening, intake.calls, settings.drain_seconds
        )

        metrics.running.set_function(lambda: slots.used)
        metrics.slots.set(slots.size)
        metrics.oldest_running.set_function(intake.oldest_running_seconds)
        metrics.open.set_function(lambda: len(intake.unfinished))
        metrics.backlog.set_function(intake.backlog)
        metrics.stuck.set_function(lambda: self._runner.stuck)
        metrics.policy_valid.set_function(lambda: policy.valid)
        metrics.redis_up.set_function(self._store.up.is_set)
        metrics.kafka_up.set_function(lambda: self._group.reachable)

    def stop(self) -> None:
        """Begin the drain."""
        self._stopping.set()

    def hurry(self) -> None:
        """End the drain now."""
        self._stopping.set()
        self._hurried.set()

    async def run(self) -> None:
        settings = self._settings
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._writer)
            self._writer.require(*self._topics.all)
            await stack.enter_async_context(self._store)
            await self._continuity.establish()
            self.http = await stack.enter_async_context(
                serving(probes(self._scrape, self._why_not_ready), settings.http)
            )
            log.info("starting", http=self.http, namespace=settings.namespace, tools=self._toolbox.names())
            await self._start_app(stack)
            if self._tracer:  # after the hooks, which may set up a provider
                self._tracer.export_by_default()
            stack.push_async_callback(self._runner.close)
            await self._following.warm()
            self.listening.set()

            # Cancellations first: one may name a request that is waiting for us.
            since = int((time.time() - settings.retention_seconds) * 1000)
            control = await stack.enter_async_context(Tail(settings, self._topics.control, since))
            async for records in control.existing():
                self._sweep.cancel(self._cancellations.apply(records, ()))

            for work in (
                self._continuity.watch(),
                self._effects.renew_leases(),
                self._writer.watch(),
                self._follow_control(control),
                self._group.run(),
                self._intake.run(self._path.start),
                self._intake.review(lambda: self._slots.used < self._slots.size and self._store.up.is_set()),
                self._limiter.renew(),
                self._limiter.keep_lines_moving(),
                self._sweep.run(),
                self._presence.run(),
                self._policy.follow(),
                self._following.run(on_change=self._policy.warn),
                self._announce(),
                LoopWatchdog(self._metrics.loop_lag.set).run(),
            ):
                self._keep_running(stack, work)
            try:
                await self._stopping.wait()
            finally:
                await self._drain()
        if self._failure is not None:
            raise self._failure
        log.info("stopped")

    async def _start_app(self, stack: AsyncExitStack) -> None:
        try:
            await stack.enter_async_context(self._toolbox.registry.running(self._following.lifespan))
        except Exception as error:
            log.debug("a startup hook failed", exc_info=error)
            raise SetupError(f"a startup hook of the app failed: {error!r}; --log-level debug shows where") from error

    def _keep_running(self, stack: AsyncExitStack, work: Coroutine[Any, Any, None]) -> None:
        """A side task that dies stops the worker, which would otherwise look well and do nothing."""

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        async def end() -> None:
            task.cancel()
            await asyncio.wait([task])

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        stack.push_async_callback(end)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping.set()

    async def _announce(self) -> None:
        await self._group.joined.wait()
        log.info("ready", http=self.http)
        self.ready.set()

    async def _follow_control(self, control: Tail) -> None:
        async for records in control.follow():
            self._sweep.cancel(self._cancellations.apply(records, self._intake.calls))

    async def _drain(self) -> None:
        """Stop intake; go on polling, renewing and committing; cut short what outlasts the drain; commit."""
        intake, unfinished = self._intake, self._intake.unfinished
        intake.close()
        log.info("draining", open=len(unfinished))
        emptied, hurried = asyncio.create_task(unfinished.emptied()), asyncio.create_task(self._hurried.wait())
        await asyncio.wait([emptied, hurried], timeout=self._settings.drain_seconds, return_when="FIRST_COMPLETED")
        if unfinished:
            log.warning("the drain is over; cutting calls short", open=len(unfinished))
            for call in intake.calls:
                call.evict()
        last_words: list[asyncio.Future[Any]] = [emptied, *self._effects.late, *intake.overflow.unconfirmed]
        await asyncio.wait(last_words, timeout=_LAST_WORDS_SECONDS)
        left: list[asyncio.Task[Any]] = [emptied, hurried, *unfinished.end(), *self._effects.late]
        for task in left:
            task.cancel()
        await asyncio.wait(left, timeout=1)
        await self._group.commit()

    async def _scrape(self) -> bytes:
        return generate_latest(self._metrics.registry) + generate_latest(REGISTRY)

    async def _why_not_ready(self) -> str | None:
        if self._stopping.is_set():
            return "draining"
        if not self._group.reachable:
            return "Kafka does not answer"
        return None if self._group.joined.is_set() else "not in the group yet"
