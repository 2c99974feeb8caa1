from typing import Any

from toolfleet import Toolbox, ToolContext, ToolError

tools = Toolbox(providers=())


def throttled_plain(ctx: ToolContext, wait: Any) -> int:
    if ctx.attempt == 1:
        raise ToolError("slow down", retry_after=wait) from OSError("429")
    return ctx.attempt


async def throttled_async(ctx: ToolContext, wait: Any) -> int:
    return throttled_plain(ctx, wait)


tools.tool("async", effect="write", description="A coroutine.")(throttled_async)
tools.tool("plain", effect="write", description="In a thread.")(throttled_plain)
tools.tool("isolated", effect="write", description="Apart.", isolation="process", processes=1)(throttled_plain)
