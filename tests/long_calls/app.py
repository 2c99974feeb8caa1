"""Tools that report: `say` is async, `say_plain` runs in a thread, and `say_isolated` in a subprocess."""

import asyncio
import time

from tests.support import journal
from toolfleet import Toolbox, ToolContext

tools = Toolbox()
OPTIONS = {"effect": "write", "timeout": 170, "secret": "password"}


def _report(ctx, number, pieces):
    ctx.progress(number + 1, len(pieces), f"said {pieces[number]}")
    ctx.output(pieces[number])


@tools.tool(**OPTIONS)
async def say(ctx: ToolContext, pieces: list[str], pause: float = 0, gate: str = "", password: str = "") -> str:
    """Report each piece, and wait at the gate."""
    for number in range(len(pieces)):
        _report(ctx, number, pieces)
        await asyncio.sleep(pause)
    if gate:
        await journal.pass_gate(gate)
    return "said"


@tools.tool(**OPTIONS)
def say_plain(ctx: ToolContext, pieces: list[str], pause: float = 0, gate: str = "", password: str = "") -> str:
    """Report each piece, and wait at the gate."""
    for number in range(len(pieces)):
        _report(ctx, number, pieces)
        time.sleep(pause)
    if gate:
        journal.pass_gate_blocking(gate)
    return "said"


@tools.tool(**OPTIONS, isolation="process", processes=1)
def say_isolated(ctx: ToolContext, pieces: list[str], pause: float = 0, gate: str = "", password: str = "") -> str:
    """Report each piece, and wait at the gate."""
    return say_plain(ctx, pieces, pause, gate)
