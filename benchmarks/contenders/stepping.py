"""A write that waits for a day after its first step."""

from toolfleet import Toolbox, ToolContext

tools = Toolbox()


@tools.tool(effect="write")
async def work(ctx: ToolContext, n: int) -> object:
    """Return the number tomorrow."""
    return ctx.resume_later(n, after=86_400) if ctx.state is None else n
