"""`toolfleet_tools`, the built-in tool that tells a caller which tools it has."""

from dataclasses import dataclass
from typing import Any

import structlog

from toolfleet.tools import Toolbox, ToolContext, ToolError
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.define.describing import describe
from toolfleet.tools.define.signature import Handler
from toolfleet.tools.define.tool import Tool
from toolfleet.tools.results import encoding
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.app.gates import Gates
from toolfleet.worker.others import Choices, Others
from toolfleet_contracts import ToolDescriptor
from toolfleet_contracts.descriptor import CATALOG_TOOL

log = structlog.get_logger()

_FRAME_BYTES = 250  # the reply's own fields, and the cursor
_SCHEMA = {"type": "object", "properties": {"cursor": {"type": "string"}}, "additionalProperties": False}
_REMEMBERED = 10_000
_entries: dict[str, tuple[dict[str, Any], int | None]] = {}  # by version


@dataclass(slots=True)
class Question:
    toolbox: Toolbox
    others: Others
    choices: Choices
    gates: Gates
    cursor: str
    allow_writes: bool
    max_bytes: int
    for_models: list[Tool]
    """The built-in tools that a model should be offered too."""


async def visible(toolbox: Toolbox, gates: Gates, *, allow_writes: bool, after: str = "") -> list[Tool]:
    """For each name in order, the tool that this caller's call would go to, if it is one to list."""
    names = [toolbox.registry.candidates(name) for name in toolbox.names() if name > after]
    await gates.ask_at_once(tool for tools in names for tool in tools)
    chosen = [await gates.choose(tools) for tools in names]
    for failure in chosen:
        if isinstance(failure, Outcome):  # a list without that tool would be wrong, and callers keep lists
            raise ToolError(failure.detail or "", "transport")
    return [tool for tool in chosen if isinstance(tool, Tool) and is_listed(tool, allow_writes=allow_writes)]


def is_listed(tool: Tool, *, allow_writes: bool) -> bool:
    return tool.listed and (allow_writes or not tool.effectful)


async def _answer(ctx: ToolContext, question: Question) -> dict[str, Any]:
    page: dict[str, Any] = {"tools": []}
    room = whole = question.max_bytes - _FRAME_BYTES
    last = ""
    for entry, size in (_entry(describe(built_in)) for built_in in question.for_models if not question.cursor):
        if size and size < room // 2:
            page.setdefault("builtIn", []).append(entry)
            room -= size + 15
    for tool in await _of_every_pool(question):
        entry, size = _entry(tool)
        fits = size is not None and size < whole
        room -= size + 1 if size and fits else len(tool.name) + 3
        if room < 0 and (last or "builtIn" in page):
            return page | {"nextCursor": last or " "}  # a space sorts before every name
        if fits:
            page["tools"].append(entry)
        else:
            log.error("a tool's descriptor is too large or too deep for a reply, and is not listed", tool=tool.name)
            page.setdefault("omitted", []).append(tool.name)
        last = tool.name
    return page


async def _of_every_pool(question: Question) -> list[ToolDescriptor]:
    if failed := [pool for pool, choices in question.choices.items() if choices is None]:
        raise ToolError(f"a gate of the pool {failed[0]} could not be asked", "transport")
    allow_writes, after, others = question.allow_writes, question.cursor, question.others
    own = await visible(question.toolbox, question.gates, allow_writes=allow_writes, after=after)
    tools = [describe(tool) for tool in own if tool.name not in others.elsewhere]
    variants = others.visible(question.choices, allow_writes=allow_writes)
    tools += [variant.descriptor for name, variant in variants.items() if name > after]
    return sorted(tools, key=lambda tool: tool.name)


def _entry(tool: ToolDescriptor) -> tuple[dict[str, Any], int | None]:
    """The descriptor and its size, which is None if a reply cannot carry it unchanged."""
    if tool.version not in _entries:
        if len(_entries) >= _REMEMBERED:
            _entries.clear()
        entry = {name: value for name, value in tool.model_dump().items() if value is not None}
        text, lossy = encoding.encode_content({"tools": [entry]}, 1 << 30)
        _entries[tool.version] = entry, None if lossy else len(text)
    return _entries[tool.version]


CATALOG = Tool(
    name=CATALOG_TOOL,
    description="List the tools that this caller may use.",
    effect="read",
    trust="trusted",
    handler=Handler(_answer, is_async=True),
    validator=Validator(_SCHEMA),
)
