"""A shop's tools, beside the scripted ones. They note their effects in the journal."""

from pydantic import JsonValue, SecretStr

from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import Toolbox, ToolContext, ToolError

tools = Toolbox(providers=())
add_scripted(tools, "read", "read")
add_scripted(tools, "write", "guarded")
add_scripted(tools, "write_retried", "guarded", retries=1, retry_delay=0.01)


@tools.tool(effect="irreversible")
async def pay(ctx: ToolContext, to: str, cents: int, details: JsonValue = None, pin: SecretStr | None = None) -> dict:
    """Send money from the shop's account. <b>It cannot be called back.</b>"""
    step = journal.begin(ctx, "pay", "approved")
    step("effect")
    step("end")
    return {"paid_cents": cents} | ({"pin": pin.get_secret_value()} if pin else {})


@tools.tool(effect="write", secret=["pin"])
async def book(ctx: ToolContext, value: JsonValue = None, pin: str = "") -> str:
    """Book a courier. The first attempt books nothing, but cannot tell."""
    step = journal.begin(ctx, "book", "guarded")
    if ctx.attempt == 1:
        step("no_effect")
        raise ToolError(f"no answer for {pin}", "backend")
    step("effect")
    step("end")
    return "booked"


@tools.tool(effect="irreversible")
async def close_account(ctx: ToolContext, account: str, erase_backups: bool = True, refuse: str = "") -> dict:
    """Close a customer's account.

    Args:
        account: The customer's number.
        erase_backups: Nothing can be restored afterwards.
    """
    step = journal.begin(ctx, "close_account", "approved")
    if refuse:
        step("no_effect")
        raise ToolError(refuse, "backend", applied=False)
    step("effect")
    step("end")
    return {"erased": erase_backups}


@tools.tool(effect="write", timeout=170, secret=["pin"])
async def send_email(ctx: ToolContext, gate: str = "", later: float = 0, pin: str = "") -> object:
    """Mail the newsletter to every subscriber."""
    ctx.progress(3, 10, f"mailing {pin}")
    if gate:
        await journal.pass_gate(gate)
    return ctx.resume_later(1, after=later) if later else "sent"
