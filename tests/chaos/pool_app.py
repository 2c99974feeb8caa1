"""The tools of the chaos run's second pool."""

import asyncio
import os
import sys

from tests.chaos.newer_tools import take_step
from tests.chaos.stalls import note_stalls
from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import Toolbox, ToolContext
from toolfleet.integrations.mcp.mounting import mount

_SERVER = [sys.executable, "-m", "tests.chaos.mounted_server"]

tools = Toolbox(providers=())
tools.include(mount(_SERVER, env=dict(os.environ), effects={"mounted": "write"}, timeout=170, connect_timeout=120))
note_stalls(tools)
add_scripted(tools, "pool_read", "read")
add_scripted(tools, "pool_write", "guarded")
add_scripted(tools, "pool_wire", "approved", effect="irreversible")


@tools.tool(effect="write", timeout=170)
async def pool_stepped(ctx: ToolContext, seconds: float):
    """Has an effect in each step."""
    return await take_step(ctx, seconds, "pool_stepped", "guarded")


@tools.tool(effect="write", timeout=170, secret=["key"])
async def pool_secret(ctx: ToolContext, seconds: float, key: str):
    """Only this pool knows that its key is secret."""
    note = journal.begin(ctx, "pool_secret", "guarded")
    await asyncio.sleep(seconds)
    note("effect")
