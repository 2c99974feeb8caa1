"""Keeps a running worker in step with its toolbox: hooks, subprocesses and, when asked to, the app's files."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress

import structlog

from toolfleet.errors import SetupError
from toolfleet.tools import Toolbox
from toolfleet.tools.define.hooks import Hook, Lifespan
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.loading import describe_failure
from toolfleet.tools.review import review
from toolfleet.tools.run.runner import Runner
from toolfleet.worker.app.reloading import Reloader
from toolfleet.worker.delivery import Delivery

log = structlog.get_logger()

_LOOK_SECONDS = 0.15


class ToolboxWatcher:
    def __init__(
        self,
        toolbox: Toolbox,
        reloader: Reloader | None,
        runner: Runner,
        pause_screening: Callable[[bool], None],
        calls: Iterable[Delivery],
        drain_seconds: float,
    ) -> None:
        self.lifespan = Lifespan()
        self._toolbox = toolbox
        self._reloader = reloader
        self._runner = runner
        self._pause_screening = pause_screening
        self._calls = calls
        self._drain_seconds = drain_seconds
        self._tools: set[Tool] = set()
        self._leaving: set[Tool] = set()
        self._warnings: list[str] = []

    async def warm(self) -> None:
        self._tools = set(self._toolbox.registry.tools())
        await self._runner.warm(self._toolbox.registry.tools())
        self._review()

    async def run(self, on_change: Callable[[], Awaitable[None]]) -> None:
        changed, loop = asyncio.Event(), asyncio.get_running_loop()

        def wake() -> None:
            if not changed.is_set():
                loop.call_soon_threadsafe(changed.set)  # a plain handler may register a tool from its thread

        self._toolbox.registry.listeners.append(wake)
        try:
            while True:
                changed.clear()
                if self._reloader and self._reloader.due():
                    await self._reload(self._reloader)
                if await self._catch_up():
                    await on_change()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_SECONDS if self._reloader or self._leaving else None):
                        await changed.wait()
        finally:
            self._toolbox.registry.listeners.remove(wake)

    async def _catch_up(self) -> bool:
        await self._start()
        before, self._tools = self._tools, set(self._toolbox.registry.tools())
        new, old = self._tools - before, before - self._tools
        for tool in new:
            try:
                await self._runner.warm([tool])
            except SetupError as error:
                log.error("a new tool cannot run", cause=str(error))
        if new or old:
            now, then = {tool.name for tool in new}, {tool.name for tool in old}
            log.info(
                "the tools changed", added=sorted(now - then), replaced=sorted(now & then), removed=sorted(then - now)
            )
            self._review()
        # A call that waits for a slot or a retry has chosen its tool, and still needs that tool's subprocesses.
        if leaving := (self._leaving | old) - self._tools:
            self._leaving = leaving & {call.tool for call in self._calls}
            for tool in leaving - self._leaving:
                self._runner.retire(tool)
        else:
            self._leaving = set()
        return bool(new or old)

    async def _reload(self, reloader: Reloader) -> None:
        registry = self._toolbox.registry
        try:
            with reloader.attempt():
                async with self._hooks_changed():
                    tools = [
                        tool for part in registry.inclusions for each in part.registry.index.values() for tool in each
                    ]
                    self._leaving |= set(tools) - self._tools  # so that they are retired if the reload fails
                    await self._runner.warm(tools)
        except (Exception, SystemExit) as error:
            cause = describe_failure(error.__cause__ if isinstance(error, SetupError) and error.__cause__ else error)
            log.error("the edit cannot be loaded; the old tools stay", cause=cause)
            await self._start()  # the old hooks again, if they were stopped
        else:
            log.info("reloaded")
        finally:
            self._pause_screening(False)

    @asynccontextmanager
    async def _hooks_changed(self) -> AsyncIterator[None]:
        hooks = self._toolbox.registry.hooks
        old = [hook for hook in self.lifespan.seen if hook not in hooks()]
        if any(not hook.at_startup for hook in old):
            # Old hooks end before new ones start, since both may use one resource. No call may run in between.
            self._pause_screening(True)
            ends = time.monotonic() + self._drain_seconds
            while any(call.tool for call in self._calls) and time.monotonic() < ends:
                await asyncio.sleep(0.02)
        await self._stop(old)
        kept = self.lifespan.seen.copy()
        try:
            await self.lifespan.start(hooks)
            yield
        except BaseException:
            await self._stop([hook for hook in self.lifespan.seen if hook not in kept])
            raise

    async def _start(self) -> None:
        try:
            await self.lifespan.start(self._toolbox.registry.hooks)
        except Exception:
            log.exception("a startup hook failed")

    async def _stop(self, hooks: list[Hook]) -> None:
        try:
            await self.lifespan.stop(hooks)
        except Exception:
            log.exception("a shutdown hook failed")

    def _review(self) -> None:
        earlier, self._warnings = self._warnings, review(self._toolbox)
        for warning in self._warnings:
            if warning not in earlier:
                log.warning("a tool can never be called", cause=warning)
