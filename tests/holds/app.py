"""Tools whose backend asks for waits, or hangs."""

from tests.support import journal
from tests.support.app import add_scripted, tools
from toolfleet import ToolContext, ToolError

HANG_SECONDS = 1


@tools.tool(effect="write")
async def throttled(ctx: ToolContext, wait: float | None = None, shared: bool = False) -> int:
    """Its first attempt is told to wait, if `wait` is given."""
    step = journal.begin(ctx, "throttled", "guarded")
    if wait is not None and ctx.attempt == 1:
        step("no_effect")
        raise ToolError("slow down", retry_after=wait, shared=shared)
    step("effect")
    return ctx.attempt


add_scripted(tools, "fragile", "guarded", breaker=True, timeout=HANG_SECONDS)
add_scripted(tools, "fragile_read", "read", breaker=True)
