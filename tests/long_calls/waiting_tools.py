"""A tool for the tests of each kind of caller. It waits for a time, a completion or a sign-in."""

from typing import Literal

from tests.support import journal
from toolfleet import AuthRequired, ToolContext

PAGE = "https://example.com/connect"


async def publish(ctx: ToolContext, needs: Literal["time", "completion", "sign_in", "later_sign_in"], gate: str = ""):
    """Goes on once the gate is open, or with its completion."""
    step = journal.begin(ctx, "publish", "guarded", step=int(bool(ctx.state)))
    if not journal.is_open(gate) and (ctx.state or needs == "sign_in"):
        step("no_effect")
        if needs == "time":
            return ctx.resume_later(1, after=2)
        raise AuthRequired(PAGE)
    step("effect")
    if needs == "completion":
        journal.note("token", id=ctx.id, token=ctx.completion_token)
        return ctx.wait_for_completion(timeout=3600)
    return "published" if ctx.state or needs == "sign_in" else ctx.resume_later(1, after=2)


def add_waiting(tools):
    tools.tool(effect="write")(publish)
