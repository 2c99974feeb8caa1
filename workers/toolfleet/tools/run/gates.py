"""Which of a name's tools, if any, a caller gets."""

import asyncio
import inspect
from collections.abc import Iterable

import structlog

from toolfleet.tools.context import ToolContext
from toolfleet.tools.define.tool import Tool

log = structlog.get_logger()

_GATE_SECONDS = 5


class Gates:
    """For one request. A gate that several tools share is asked once."""

    def __init__(self, ctx: ToolContext) -> None:
        self._ctx = ctx
        self._answers: dict[int, bool] = {}

    async def choose(self, newest_first: Iterable[Tool]) -> Tool | None:
        for tool in newest_first:
            if tool.available is None or await self._passes(tool):
                return tool
        return None

    async def ask_at_once(self, tools: Iterable[Tool]) -> None:
        """So that a listing takes as long as its slowest gate, and not as long as all of them."""
        distinct = {id(tool.available): tool for tool in tools if tool.available is not None}
        await asyncio.gather(*map(self._passes, distinct.values()))

    async def _passes(self, tool: Tool) -> bool:
        if (key := id(tool.available)) not in self._answers:
            self._answers[key] = await self._ask(tool)
        return self._answers[key]

    async def _ask(self, tool: Tool) -> bool:
        assert tool.available is not None
        try:
            answer: object = tool.available(self._ctx)
            while inspect.isawaitable(answer):  # a coroutine is truthy, so one that is not awaited would open it
                async with asyncio.timeout(min(tool.timeout, _GATE_SECONDS)):
                    answer = await answer
            return bool(answer)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if isinstance(error, asyncio.CancelledError) and (task := asyncio.current_task()) and task.cancelling():
                raise
            log.error("a tool's gate failed, and counts as closed", tool=tool.name, scope=tool.scope, exc_info=error)
            return False
