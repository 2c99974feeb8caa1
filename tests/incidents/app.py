"""Tools that go wrong in the ways that an incident has."""

from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import Toolbox, ToolContext, ToolError

tools = Toolbox(providers=())
add_scripted(tools, "read", "read")
add_scripted(tools, "read_retried", "read", retries=2, retry_delay=0.01)
add_scripted(tools, "write", "guarded")
add_scripted(tools, "upsert", "idempotent")
add_scripted(tools, "write_retried", "guarded", retries=1, retry_delay=0.01)


def _was_charged(ctx: ToolContext, arrives: bool) -> dict | None:
    journal.note("asked", id=ctx.id, remaining=ctx.remaining)
    return {"charge": ctx.idempotency_key} if arrives else None


@tools.tool(effect="write", reconcile=_was_charged)
async def charge_card(ctx: ToolContext, arrives: bool) -> dict:
    """The bank never answers, whether or not the charge arrives."""
    step = journal.begin(ctx, "charge_card", "guarded")
    step("effect" if arrives else "no_effect")
    raise ToolError("the bank did not answer", "backend")


def _look_up(pin: str) -> str:
    raise LookupError(f"no account of Ada Lovelace has the pin {pin}")


@tools.tool(effect="write", secret=["pin"])
async def buggy(pin: str) -> str:
    """It raises."""
    return _look_up(pin)


@tools.tool(effect="read", secret=["pin"], isolation="process")
def buggy_apart(pin: str) -> str:
    """It raises in a subprocess."""
    return _look_up(pin)


@tools.tool(effect="write", secret=["pin"], check=_look_up)
async def buggy_check(pin: str) -> str:
    """Its check raises."""
    return "never"


@tools.tool(effect="read")
async def export(ctx: ToolContext, pages: int):
    """It takes a step for each page."""
    journal.note("page", id=ctx.id)
    page = ctx.state or 1
    return ctx.resume_later(page + 1, after=0) if page < pages else {"pages": page}
