"""Starts a worker, keeps its loops running, and shuts it down in order."""

import asyncio
import time
import traceback
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from typing import Any

import structlog
from prometheus_client import REGISTRY, generate_latest

from toolfleet import background
from toolfleet.broker import Topics
from toolfleet.broker.tail import Tail
from toolfleet.errors import SetupError
from toolfleet.settings import Settings
from toolfleet.store.spool import remove_orphans
from toolfleet.telemetry.http import serving
from toolfleet.telemetry.probes import probes
from toolfleet.telemetry.watchdog import LoopWatchdog
from toolfleet.tools import Toolbox
from toolfleet.worker.output.topic_sizes import warn_of_small_topics
from toolfleet.worker.wiring import Parts

log = structlog.get_logger()

_KEEP_PARTITIONS_SECONDS = 1  # most calls end by then, and are committed rather than delivered again
_LAST_WORDS_SECONDS = 2  # after the drain, to record and answer the calls that it cut short


class Worker:
    """Serves a toolbox until `stop()`. `run()` raises SetupError if it cannot start."""

    def __init__(self, toolbox: Toolbox, settings: Settings, app: str | None = None) -> None:
        """`app` is where the toolbox was loaded from, which reloading needs."""
        self.ready = asyncio.Event()
        self.listening = asyncio.Event()
        self.http = ""
        self._settings = settings
        self._stopping = asyncio.Event()
        self._hurried = asyncio.Event()
        self._failure: BaseException | None = None
        self._parts = Parts(toolbox, settings, app, self._fail)
        self._group = self._parts.intake.partitions.group

    def stop(self) -> None:
        """Begin the drain."""
        self._stopping.set()

    def hurry(self) -> None:
        """End the drain now."""
        self._stopping.set()
        self._hurried.set()

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            stack.enter_context(self._watching_callbacks())
            control = await self._start(stack)
            for loop in self._loops(control):
                self._keep_running(stack, loop)
            try:
                await self._stopping.wait()
            finally:
                await self._drain()
        if self._failure is not None:
            raise self._failure
        log.info("stopped")

    async def _start(self, stack: AsyncExitStack) -> Tail:
        """Returns the control topic, read up to now."""
        settings, parts = self._settings, self._parts
        topics = Topics.of_worker(settings)
        if settings.store:
            parts.objects.require()
            remove_orphans()
        await stack.enter_async_context(parts.writer)
        parts.writer.require(*topics.all)
        await warn_of_small_topics(settings)
        await stack.enter_async_context(parts.store)
        await parts.monitor.establish()
        self.http = await stack.enter_async_context(serving(probes(self._scrape, self._why_not_ready), settings.http))
        log.info(
            "starting", http=self.http, namespace=settings.namespace, pool=settings.pool, tools=parts.toolbox.names()
        )
        try:
            await stack.enter_async_context(parts.toolbox.registry.running(parts.watcher.lifespan))
        except Exception as error:
            log.debug("a startup hook failed", exc_info=error)
            raise SetupError(f"a startup hook of the app failed: {error!r}; --log-level debug shows where") from error
        if parts.tracer:  # after the hooks, which may set up a provider
            parts.tracer.export_by_default()
        stack.push_async_callback(parts.runner.close)
        await parts.watcher.warm()
        stack.push_async_callback(parts.view.close)
        stack.push_async_callback(parts.registration.leave)
        await parts.view.enter()  # after the hooks, which may add tools
        self.listening.set()

        # Cancellations first: one may name a request that is waiting for us.
        since = int((time.time() - settings.retention_seconds) * 1000)
        control = await stack.enter_async_context(Tail(settings, topics.control, since))
        async for records in control.existing():
            parts.sweep.cancel(parts.cancellations.apply(records, ()))
        await parts.hold_sharing.first_read()
        return control

    def _loops(self, control: Tail) -> list[Coroutine[Any, Any, None]]:
        parts, slots, store = self._parts, self._parts.scheduler.slots, self._parts.store
        return [
            # The servers
            parts.monitor.watch(),
            parts.store.watch(),
            parts.repairer.run(),
            parts.repairer.record_again(),
            parts.writer.watch(),
            parts.leases.renew(),
            parts.limiter.renew(),
            parts.hold_sharing.run(),
            self._follow_control(control),
            self._group.run(),
            # Calls
            parts.intake.run(parts.routing),
            parts.intake.review(lambda: slots.used < slots.size and store.up.is_set() and not store.repairing),
            parts.intake.marks.run(),
            parts.intake.announcements.run(),
            parts.intake.copies.run(),
            parts.scheduler.run(),
            parts.sweep.run(),
            # The app, and this worker's own state
            parts.policy.follow(),
            parts.watcher.run(on_change=parts.policy.warn),
            parts.registration.run(),
            parts.registration.activity.run(),
            parts.view.run(),
            parts.pool_monitor.run(),
            self._announce(),
            LoopWatchdog(parts.metrics.loop_lag.set).run(),
        ]

    def _keep_running(self, stack: AsyncExitStack, work: Coroutine[Any, Any, None]) -> None:
        """A side task that dies stops the worker, which would otherwise look well and do nothing."""

        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (error := task.exception()):
                self._fail(error)

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        stack.push_async_callback(background.end, task)

    @contextmanager
    def _watching_callbacks(self) -> Iterator[None]:
        """A callback of ours that raises stops the worker. The loop would only log it, and a call would hang."""
        loop = asyncio.get_running_loop()
        earlier = loop.get_exception_handler()

        def note(_: object, context: dict[str, Any]) -> None:
            if "handle" in context and (error := context.get("exception")):
                modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__))
                caller = next((name for name in modules if not name.startswith(("asyncio.", "uvloop."))), "")
                if caller.startswith("toolfleet."):
                    self._fail(error)
            earlier(loop, context) if earlier else loop.default_exception_handler(context)

        loop.set_exception_handler(note)
        try:
            yield
        finally:
            loop.set_exception_handler(earlier)

    def _fail(self, error: BaseException) -> None:
        self._failure = self._failure or error
        self._stopping.set()

    async def _announce(self) -> None:
        await self._group.joined.wait()
        log.info("ready", http=self.http)
        self.ready.set()

    async def _follow_control(self, control: Tail) -> None:
        async for records in control.follow():
            self._parts.sweep.cancel(self._parts.cancellations.apply(records, self._parts.intake.calls))

    async def _drain(self) -> None:
        """Start nothing more; hand the partitions over; go on renewing leases; cut short what outlasts the drain."""
        intake, calls, late = self._parts.intake, self._parts.intake.calls, self._parts.leases.background.tasks
        intake.close()
        self._parts.runner.drain()
        log.info("draining", open=len(calls))
        emptied, hurried = asyncio.create_task(calls.emptied()), asyncio.create_task(self._hurried.wait())
        async with AsyncExitStack() as handing_over:
            self._keep_running(handing_over, self._hand_over())
            await asyncio.wait([emptied, hurried], timeout=self._settings.drain_seconds, return_when="FIRST_COMPLETED")
            if calls:
                log.warning("the drain is over; cutting calls short", open=len(calls))
                for call in calls:
                    call.evict()
            self._parts.outputs.give_up()
            last_words: list[asyncio.Future[Any]] = [emptied, *late, *intake.unconfirmed_copies()]
            await asyncio.wait(last_words, timeout=_LAST_WORDS_SECONDS)
        calls.cancel()
        for task in (hurried, *late):
            task.cancel()
        await asyncio.wait([emptied, hurried, *late], timeout=1)
        emptied.cancel()
        # Before the loops are cancelled: that could interrupt a hand-over's last request, and Kafka would then keep
        # the partitions for this worker until its session ran out.
        await self._group.leave()

    async def _hand_over(self) -> None:
        await asyncio.sleep(_KEEP_PARTITIONS_SECONDS)
        # With nobody to take them it keeps them, so that the calls that it finishes are committed.
        while await self._parts.registration.is_alone():
            await asyncio.sleep(0.25)
        await self._parts.intake.partitions.hand_over()
        log.info("handed the partitions over", open=len(self._parts.intake.calls))

    async def _scrape(self) -> bytes:
        return generate_latest(self._parts.metrics.registry) + generate_latest(REGISTRY)

    async def _why_not_ready(self) -> str | None:
        if self._stopping.is_set():
            return "draining"
        if not self._group.reachable:
            return "Kafka does not answer"
        return None if self._group.joined.is_set() else "not in the group yet"
