"""The tools whose calls are in the samples of v1-more/. The samples name them, so keep their names and arguments."""

from tests.support import journal
from tests.support.app import add_scripted
from toolfleet import AuthRequired, Toolbox, ToolContext, ToolError

STEP_SECONDS = 240
STATE = {"n": 2**70, "text": "é"}
SIGN_IN = "https://example.com/connect"
POLICY = "[tenants.acme]\nwaiting = 1\n"

_signed_out = set()

tools, other_version, billing, retired = (Toolbox(providers=()) for _ in range(4))

add_scripted(tools, "read", "read")
add_scripted(tools, "write", "guarded", retries=1, retry_delay=0.05)
add_scripted(tools, "upsert", "idempotent")
add_scripted(tools, "wire", "approved", effect="irreversible")
add_scripted(tools, "fragile", "read", breaker=True)
add_scripted(billing, "charge", "guarded")
add_scripted(retired, "fax", "guarded")


async def job(ctx: ToolContext, step: bool = False, completion: bool = False):
    """Take a second step, or wait for a completion, or both."""
    journal.begin(ctx, "job", "guarded", state=ctx.state)
    journal.note("token", id=ctx.id, token=ctx.completion_token)
    ctx.progress(1, 2, "half")
    if step and ctx.state is None:
        return ctx.resume_later(STATE, after=STEP_SECONDS)
    return ctx.wait_for_completion(timeout=86_400) if completion else ctx.state


tools.tool(effect="write")(job)
tools.tool(name="job_read", effect="read")(job)
billing.tool(name="export", effect="write")(job)


@tools.credential("github")
async def github(ctx: ToolContext) -> str:
    if ctx.id in _signed_out:
        raise AuthRequired(SIGN_IN)
    return "token"


@tools.tool(effect="write", credentials=["github"])
async def sync(ctx: ToolContext):
    """Its user is signed out after the first step, until another worker takes the call."""
    journal.begin(ctx, "sync", "guarded", state=ctx.state)
    _signed_out.add(ctx.id)
    return ctx.state or ctx.resume_later(STATE)


@tools.tool(effect="write")
async def throttled(ctx: ToolContext) -> str:
    """Its backend asks for an hour's rest."""
    journal.begin(ctx, "throttled", "guarded")
    raise ToolError("slow down", retry_after=3600)


@tools.tool(effect="write", reconcile=lambda ctx: {"found": True})
async def pay() -> dict:
    """The bank never answers, but the payment arrives."""
    raise ToolError("the bank did not answer", "backend")


@tools.tool(effect="read")
async def greet(name: str) -> str:
    """Greet somebody."""
    return f"hello, {name}"


@other_version.tool(name="greet", effect="read")
async def greet_by_number(number: int) -> str:
    """Greet somebody."""
    return f"hello, {number}"


@retired.tool(effect="write", secret=["key"])
async def connect(key: str) -> None:
    """Its entry in the catalog outlives its pool."""


async def gated() -> str:
    """Only for one tenant."""
    return "welcome"


for box, name in ((tools, "default_gated"), (billing, "billing_gated")):
    box.tool(name=name, effect="read", available=lambda ctx: ctx.tenant == "acme")(gated)
