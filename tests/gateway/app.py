"""The scripted tools, and some whose arguments, updates or approval matter to the gateway."""

from decimal import Decimal
from pathlib import Path

from tests.long_calls.waiting_tools import add_waiting
from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import Toolbox, ToolContext

tools = Toolbox(providers=())
add_scripted(tools, "read", "read")
add_scripted(tools, "write", "guarded")
add_scripted(tools, "wire", "approved", effect="irreversible")
add_waiting(tools)


@tools.tool(effect="read")
async def about(ctx: ToolContext, amount: Decimal = Decimal(0)) -> dict:
    """Say what arrived."""
    return {"amount": amount, "user_id": ctx.user_id, "session_id": ctx.session_id, "context": dict(ctx.context)}


@tools.tool(effect="read", timeout=170)
async def narrate(ctx: ToolContext, text: str, gate: str) -> str:
    """Report, and wait for the gate."""
    ctx.progress(1, 2, "half")
    ctx.output(text)
    await journal.pass_gate(gate)
    return "told"


@tools.tool(effect="write")
async def render(ctx: ToolContext, file: str):
    """Leave the completion token in a file, and wait."""
    Path(file).write_text(ctx.completion_token)
    return ctx.wait_for_completion(timeout=3600)
