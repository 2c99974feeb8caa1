"""The scripted tools, the shop's, and a few whose results are hard to hand to a model."""

from examples import shop
from tests.long_calls.waiting_tools import add_waiting
from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import Toolbox, ToolContext, ToolOutput

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="

tools = Toolbox(providers=())
add_scripted(tools, "read", "read")
add_scripted(tools, "write", "guarded")
add_scripted(tools, "wire", "approved", effect="irreversible")
add_scripted(tools, "late", "read", available=lambda ctx: journal.is_open(f"late-{ctx.user_id}"))
tools.on_startup(shop.open_shop)
tools.tool(effect="read")(shop.get_order)
tools.tool(effect="write")(shop.refund)
add_waiting(tools)


@tools.tool(effect="read", strict=True)
async def say(text: str, trusted: bool = False) -> ToolOutput:
    """Say it back."""
    return ToolOutput.trusted(text) if trusted else ToolOutput.untrusted(text)


@tools.tool(effect="read", timeout=170)
async def scan(ctx: ToolContext, gate: str) -> str:
    """Reports before and after its gate."""
    ctx.progress(1, 2, "scanning")
    await journal.pass_gate(gate)
    ctx.progress(2, 2)
    ctx.output("last words")
    return "clean"


@tools.tool(effect="read")
async def photo() -> ToolOutput:
    """Take a picture."""
    return ToolOutput.untrusted("a dot", images=[{"media_type": "image/png", "data": PNG}])


@tools.tool(effect="read")
async def deploy(config: str, runtime: str) -> str:
    """Has arguments whose names LangChain's own tools reserve."""
    return f"{config} on {runtime}"
