"""Steps that need a credential, or whose backend asks for a wait. A user is signed in once that gate is open."""

from tests.long_calls.steps_app import tools as jobs
from tests.support import journal
from toolfleet import AuthRequired, Toolbox, ToolContext, ToolError

PAGE = "https://example.com/connect"

tools = Toolbox(providers=())
tools.include(jobs)
_begun = set()


@tools.credential("github")
async def github(ctx: ToolContext) -> str:
    trouble = (ctx.context or {}).get("resolver")
    if trouble and ctx.id in _begun and not journal.is_open(ctx.user_id):
        raise AuthRequired(PAGE) if trouble == "sign_in" else ToolError("the vault is busy", retry_after=1)
    return "planted-token"


@tools.tool(effect="write", credentials=["github"], max_wait=0.1)
async def sync(ctx: ToolContext, second: str = ""):
    """Two steps. `second` says what the second meets until its user's gate is open."""
    step = journal.begin(ctx, "sync", "guarded", step=int(bool(ctx.state)))
    if ctx.state and second and not journal.is_open(ctx.user_id):
        step("no_effect")
        raise AuthRequired(PAGE) if second == "revoked" else ToolError("slow down", retry_after=0.5)
    step("effect")
    _begun.add(ctx.id)
    return ctx.state or ctx.resume_later({"next": f"/page/2?token={ctx.credentials['github']}", "big": 2**70})
