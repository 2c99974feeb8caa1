"""Tools that do their worst with a credential. A user is signed in once the gate of that name is open."""

import logging

from tests.support import journal
from toolfleet import AuthRequired, Toolbox, ToolContext, ToolError, ToolOutput

TOKEN = "planted/token+of="
PAGE = "https://example.com/connect?user="

tools = Toolbox()


@tools.credential("github")
async def github(ctx: ToolContext) -> str:
    journal.note("fetch", id=ctx.id)
    if not journal.is_open(ctx.user_id) or journal.is_open(f"{ctx.user_id}-left"):
        raise AuthRequired(PAGE + ctx.user_id)
    return TOKEN + ctx.user_id


def act(ctx: ToolContext, then: str, tool: str, kind: str):
    token, step = ctx.credentials["github"], journal.begin(ctx, tool, kind)
    assert token == TOKEN + ctx.user_id
    logging.getLogger("app").warning("sending %s", token)
    ctx.progress(1, 2, f"with {token}")
    ctx.output(f"out {token[:9]}")
    ctx.output(f"{token[9:]}\n")
    if then == "revoked" or (then == "flaky" and ctx.attempt == 1):
        step("no_effect")
        raise AuthRequired(PAGE) if then == "revoked" else ToolError(f"no line for {token}", "transport", applied=False)
    step("effect")
    if then == "raise":
        raise RuntimeError(f"401 for {token}")
    effects = [{"type": "used", "resource": token}]
    return ToolOutput.untrusted({"header": f"Bearer {token}", token: 1}, summary=f"as {token}", effects=effects)


def look(ctx: ToolContext):
    return {"found with": ctx.credentials["github"]}


@tools.tool(effect="write", credentials=["github"], reconcile=look)
async def write(ctx: ToolContext, then: str = ""):
    return act(ctx, then, "write", "guarded")


@tools.tool(effect="write", credentials=["github"], secret="pin")
def plain(ctx: ToolContext, then: str = "", pin: str = ""):
    return act(ctx, then, "plain", "guarded")


@tools.tool(effect="write", credentials=["github"], isolation="process", processes=1, timeout=60)
def isolated(ctx: ToolContext, then: str = ""):
    return act(ctx, then, "isolated", "guarded")


@tools.tool(effect="irreversible", credentials=["github"], retries=1, retry_delay=0.01)
async def wire(ctx: ToolContext, then: str = ""):
    return act(ctx, then, "wire", "approved")
