"""A pool for each isolated tool. Keyed by the tool itself, since a name can have several, or pass to a new one."""

import asyncio
from collections.abc import Iterable
from weakref import WeakSet

import structlog

from toolfleet.errors import SetupError
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.errors import DefinitionError
from toolfleet.tools.run.ending import NotStarted
from toolfleet.tools.run.isolation.pool import NO_PROCESS, REPLACED, Pool, SubprocessCall

log = structlog.get_logger()


class Pools:
    def __init__(self) -> None:
        self._pools: dict[Tool, Pool] = {}
        self._retired: WeakSet[Tool] = WeakSet()

    async def warm(self, tools: Iterable[Tool]) -> None:
        # In turn: on a small machine, starting them all at once could take each past its time limit.
        for tool in tools:
            if tool.origin is None or tool in self._retired:
                continue
            try:
                reason = await self._pool(tool).warm()
            except DefinitionError as error:
                raise SetupError(f"tool {tool.name!r}: {error}") from None
            if reason is not None:
                raise SetupError(f"tool {tool.name!r}: its subprocess could not start: {reason}")

    def submit(self, tool: Tool, job: SubprocessCall) -> None:
        if tool in self._retired and tool not in self._pools:
            job.done(NotStarted(REPLACED))
            return
        try:
            pool = self._pool(tool)
        except DefinitionError as error:
            log.error("a tool's subprocess could not start", tool=tool.name, reason=str(error))
            job.done(NotStarted(NO_PROCESS))
        else:
            pool.submit(job)

    def abandon(self, tool: Tool, job: SubprocessCall) -> bool:
        return self._pools[tool].abandon(job)

    def retire(self, tool: Tool) -> None:
        self._retired.add(tool)
        if tool in self._pools:
            self._pools[tool].retire()
        self._pools = {tool: pool for tool, pool in self._pools.items() if not pool.finished}

    def drain(self) -> None:
        for pool in self._pools.values():
            pool.drain()

    async def close(self) -> None:
        await asyncio.gather(*(pool.close() for pool in self._pools.values()))

    def _pool(self, tool: Tool) -> Pool:
        if tool not in self._pools:
            self._pools[tool] = Pool(tool)
        return self._pools[tool]
