"""The usual tools, and 2,000 more that each take a second."""

import asyncio
from typing import Any

from benchmarks.contenders.toolfleet import tools
from benchmarks.workloads import MANY_TOOLS
from toolfleet import ToolContext

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": False}


async def slow(ctx: ToolContext, arguments: dict[str, Any]) -> Any:
    await asyncio.sleep(1)
    return arguments["n"]


for name in MANY_TOOLS:
    tools.add(name, slow, SCHEMA, effect="write", description="Take a second.")
