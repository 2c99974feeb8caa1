"""`toolfleet_tools`, the built-in tool that tells a caller which tools it has."""

from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import structlog

from toolfleet.tools import Toolbox, ToolContext, ToolError
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results import encoding
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.app.gates import Gates
from toolfleet_contracts.descriptor import CATALOG_TOOL

log = structlog.get_logger()

_FRAME_BYTES = 250  # the reply's own fields, and the cursor
_SCHEMA = {"type": "object", "properties": {"cursor": {"type": "string"}}, "additionalProperties": False}
_entries: WeakKeyDictionary[Tool, tuple[dict[str, Any], int | None]] = WeakKeyDictionary()


@dataclass(slots=True)
class Question:
    toolbox: Toolbox
    gates: Gates
    cursor: str
    allow_writes: bool
    max_bytes: int


async def visible(toolbox: Toolbox, gates: Gates, *, allow_writes: bool, after: str = "") -> list[Tool]:
    """For each name in order, the tool that this caller's call would go to, if it is one to list."""
    names = [toolbox.registry.candidates(name) for name in toolbox.names() if name > after]
    await gates.ask_at_once(tool for tools in names for tool in tools)
    chosen = [await gates.choose(tools) for tools in names]
    for failure in chosen:
        if isinstance(failure, Outcome):  # a list without that tool would be wrong, and callers keep lists
            raise ToolError(failure.detail or "", "transport")
    return [tool for tool in chosen if isinstance(tool, Tool) and tool.listed and (allow_writes or not tool.effectful)]


async def _answer(ctx: ToolContext, question: Question) -> dict[str, Any]:
    page: dict[str, Any] = {"tools": []}
    room = whole = question.max_bytes - _FRAME_BYTES
    last = ""
    for tool in await visible(
        question.toolbox, question.gates, allow_writes=question.allow_writes, after=question.cursor
    ):
        entry, size = _entry(tool)
        fits = size is not None and size < whole
        room -= size + 1 if size and fits else len(tool.name) + 3
        if room < 0 and last:
            return page | {"nextCursor": last}
        if fits:
            page["tools"].append(entry)
        else:
            log.error("a tool's descriptor is too large or too deep for a reply, and is not listed", tool=tool.name)
            page.setdefault("omitted", []).append(tool.name)
        last = tool.name
    return page


def _entry(tool: Tool) -> tuple[dict[str, Any], int | None]:
    """The descriptor and its size, which is None if a reply cannot carry it unchanged."""
    if tool not in _entries:
        entry = {name: value for name, value in describe(tool).model_dump().items() if value is not None}
        text, lossy = encoding.encode_content({"tools": [entry]}, 1 << 30)
        _entries[tool] = entry, None if lossy else len(text)
    return _entries[tool]


CATALOG = Tool(
    name=CATALOG_TOOL,
    description="List the tools that this caller may use.",
    effect="read",
    trust="trusted",
    handler=Handler(_answer, is_async=True),
    validator=Validator(_SCHEMA),
)
