"""A write whose backend never says whether it took effect."""

from toolfleet import Toolbox, ToolError

tools = Toolbox()


@tools.tool(effect="write")
async def work(n: int) -> int:
    """End with an unknown outcome."""
    raise ToolError("the backend did not answer", "backend")
