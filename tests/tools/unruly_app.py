"""Tools that do not stop when they are told to, for a real worker."""

import asyncio
import time
from contextlib import suppress

from tests.support import journal
from tests.tools import isolated_app
from toolfleet import Toolbox, ToolContext

tools = Toolbox()


@tools.tool(effect="write", timeout=0.3)
def in_thread(ctx: ToolContext, gate: str):
    step = journal.begin(ctx, "in_thread", "guarded")
    journal.pass_gate_blocking(gate)
    step("effect")
    return "done"


@tools.tool(effect="write", timeout=0.3)
async def swallows(ctx: ToolContext):
    journal.begin(ctx, "swallows", "guarded")
    while True:
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(300)


@tools.tool(effect="read")
async def blocks(gate: str):
    while not journal.is_open(gate):
        time.sleep(0.2)


def act(step, how, note):
    pid = isolated_app.act(how, note)
    step("effect")
    return pid


@tools.tool(effect="write", timeout=170, isolation="process", processes=1)
def isolated(ctx: ToolContext, how: str = "return", note: str = ""):
    return act(journal.begin(ctx, "isolated", "guarded"), how, note)


@tools.tool(effect="write", timeout=2, isolation="process", processes=1)
def isolated_hasty(ctx: ToolContext, how: str, note: str):
    return act(journal.begin(ctx, "isolated_hasty", "guarded"), how, note)
