"""Three teams' toolboxes. Their scripted tools are those of tests/support/app.py."""

import os
from pathlib import Path

from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import Toolbox, ToolContext

front, billing, search, rival = (Toolbox(providers=()) for _ in range(4))

add_scripted(front, "note", "guarded")
add_scripted(billing, "charge", "guarded")
add_scripted(billing, "refund", "guarded")
add_scripted(billing, "balance", "read")
add_scripted(search, "find", "read")
add_scripted(rival, "charge", "guarded")
add_scripted(rival, "note", "guarded")


@billing.tool(effect="write", secret=["api_key"])
async def connect(api_key: str, bank: str = "") -> int:
    """Store a bank's key."""
    return len(api_key)


@billing.tool(effect="write")
async def export(ctx: ToolContext, pages: int, after: float = 0):
    """Export, a page for each step."""
    page = ctx.state or 0
    return ctx.resume_later(page + 1, after=after) if page + 1 < pages else pages


@billing.tool(effect="write")
async def render(ctx: ToolContext):
    """Wait for somebody outside."""
    Path(os.environ[journal.FOLDER], f"token-{ctx.id}").write_text(ctx.completion_token)
    return ctx.wait_for_completion(timeout=600)


for box, name in ((front, "front_vip"), (billing, "billing_vip"), (search, "search_vip")):

    @box.tool(name=name, effect="read", available=lambda ctx: ctx.tenant == "vip")
    async def for_vip() -> str:
        """Only for one tenant."""
        return "welcome"
