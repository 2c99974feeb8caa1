"""Which of a name's tools, if any, a caller gets."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable

from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results.outcome import Outcome


class Gates:
    """For one request. A gate that several tools share is asked once. If that fails, `ask` gives an Outcome."""

    def __init__(self, ask: Callable[[Tool], Awaitable[bool | Outcome]]) -> None:
        self._ask = ask
        self._answers: dict[int, bool | Outcome] = {}

    async def choose(self, newest_first: Iterable[Tool]) -> Tool | Outcome | None:
        for tool in newest_first:
            if answer := tool.available is None or await self._answer(tool):
                return answer if isinstance(answer, Outcome) else tool
        return None

    async def ask_at_once(self, tools: Iterable[Tool]) -> None:
        """So that a listing takes as long as its slowest gate, and not as long as all of them."""
        distinct = {id(tool.available): tool for tool in tools if tool.available is not None}
        await asyncio.gather(*map(self._answer, distinct.values()))

    async def _answer(self, tool: Tool) -> bool | Outcome:
        if (key := id(tool.available)) not in self._answers:
            self._answers[key] = await self._ask(tool)
        return self._answers[key]
