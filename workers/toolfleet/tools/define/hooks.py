"""Running startup and shutdown hooks, each once, for a toolbox whose hooks can change while it serves."""

import inspect
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from toolfleet.tools.define.ownership import Owner, current_owner, hook_owner
from toolfleet.tools.define.wrappers import refusing_unstarted


@dataclass(slots=True, eq=False)
class Hook:
    function: Callable[[], Any]
    at_startup: bool
    owner: Owner = field(default_factory=current_owner)

    async def run(self) -> None:
        token = hook_owner.set(self.owner)
        try:
            if inspect.isawaitable(returned := refusing_unstarted(self.function)()):
                await returned
        finally:
            hook_owner.reset(token)


class Lifespan:
    def __init__(self) -> None:
        self.seen: list[Hook] = []

    async def start(self, hooks: Callable[[], list[Hook]]) -> None:
        """Run the startup hooks that have not run, including any that they register."""
        while new := [hook for hook in hooks() if hook not in self.seen]:
            self.seen += new
            for hook in new:
                if hook.at_startup:
                    await hook.run()

    async def stop(self, hooks: list[Hook]) -> None:
        """Run the shutdown hooks among these, last first, even if one fails."""
        async with AsyncExitStack() as stack:
            for hook in hooks:
                if hook in self.seen:
                    self.seen.remove(hook)
                    if not hook.at_startup:
                        stack.push_async_callback(hook.run)

    @asynccontextmanager
    async def running(self, hooks: Callable[[], list[Hook]]) -> AsyncIterator[None]:
        failed: BaseException | None = None
        try:
            await self.start(hooks)
            yield
        except BaseException as error:
            failed = error
        try:
            self.seen += [hook for hook in hooks() if hook not in self.seen]
            await self.stop(self.seen.copy())
        except Exception as error:
            if failed is None:
                raise
            # After a failed startup a shutdown hook often fails too, and must not hide the first error.
            failed.add_note(f"A shutdown hook then failed too: {error!r}")
        if failed is not None:
            raise failed
