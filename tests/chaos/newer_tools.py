"""The chaos run's tools that are served after the upgrade. Most use features that the last release does not have."""

import asyncio
import os
import time
from pathlib import Path

from tests.support import journal
from toolfleet import File, Toolbox, ToolContext, ToolError

PLANTED = "planted-"
"""How each secret and credential begins."""
TOKENS = "tokens"
"""The folder whose journal gets the completion tokens, as a service outside would."""
BACKEND_DOWN = "backend-down"
"""The gate that makes the calls of `fragile` fail while it is open."""
STEPS = 3
FORM, FORM_NAME = b"a form to stamp\n" * 100, "form.txt"
"""A file that each tenant has uploaded."""

tools = Toolbox(providers=())


async def take_step(ctx, seconds, tool, kind):
    number = ctx.state or 0
    note = journal.begin(ctx, tool, kind, step=number)
    ctx.progress(number, STEPS)
    await asyncio.sleep(seconds)
    note("effect")
    return ctx.resume_later(number + 1, after=0.2 * number) if number + 1 < STEPS else {"steps": STEPS}


@tools.tool(effect="write", timeout=170)
async def stepped(ctx: ToolContext, seconds: float):
    """Has an effect in each step."""
    return await take_step(ctx, seconds, "stepped", "guarded")


@tools.tool(effect="write", idempotent=True, timeout=170)
async def stepped_upsert(ctx: ToolContext, seconds: float):
    """May repeat a step."""
    return await take_step(ctx, seconds, "stepped_upsert", "idempotent")


@tools.tool(effect="write", timeout=170)
async def handed_off(ctx: ToolContext, seconds: float, timeout: float):
    """Gives the work to a service, and waits for its completion."""
    journal.begin(ctx, "handed_off", "guarded")
    job = {"tenant": ctx.tenant, "id": ctx.id, "request_id": ctx.request_id, "token": ctx.completion_token}
    journal.append(Path(os.environ[journal.FOLDER], TOKENS), job)
    await asyncio.sleep(seconds)
    return ctx.wait_for_completion(timeout=timeout)


@tools.tool(effect="write", timeout=170, breaker=True)
async def fragile(ctx: ToolContext, seconds: float, retry_after: float | None = None):
    """Its backend may be down, or ask for a pause."""
    note = journal.begin(ctx, "fragile", "guarded")
    await asyncio.sleep(seconds)
    if retry_after and ctx.attempt == 1:
        note("no_effect")
        raise ToolError("too many requests", retry_after=retry_after)
    if journal.is_open(BACKEND_DOWN):
        note("no_effect")
        raise ToolError("the service is unreachable", "transport", applied=False)
    note("effect")


@tools.credential("vault")
async def _credential(ctx: ToolContext) -> str:
    return f"{PLANTED}credential-{os.urandom(8).hex()}"


@tools.tool(effect="write", timeout=170, credentials=["vault"], secret=["key"])
async def careless(ctx: ToolContext, seconds: float, key: str, fails: bool = False):
    """Repeats its credential wherever it can, and its secret everywhere but in its result, which is the caller's."""
    note, both = journal.begin(ctx, "careless", "guarded"), f"{key} and {ctx.credentials['vault']}"
    ctx.output(f"using {both}\n")
    await asyncio.sleep(seconds)
    if fails:
        note("no_effect")
        raise ToolError(f"refused: {both}")
    note("effect")
    return {"used": ctx.credentials["vault"]}


def export_of(tenant, id):
    """Past the store's threshold, and different for each call."""
    return {"tenant": tenant, "id": id, "lines": [f"{n} {'.' * 1000}" for n in range(90)]}


@tools.tool(effect="write", timeout=170)
async def exported(ctx: ToolContext, seconds: float):
    """Its result goes to the store."""
    note = journal.begin(ctx, "exported", "guarded")
    await asyncio.sleep(seconds)
    note("effect")
    return export_of(ctx.tenant, ctx.id)


def stamp_of(form, tenant, id):
    return form + f"stamped for {tenant} {id}".encode()


@tools.tool(effect="write", timeout=170)
async def stamped(ctx: ToolContext, seconds: float, form: File):
    """Takes a file, and returns another."""
    note = journal.begin(ctx, "stamped", "guarded")
    await asyncio.sleep(seconds)
    note("effect")
    return File(stamp_of(await form.read(), ctx.tenant, ctx.id), name="stamped.txt")


@tools.tool(effect="write", timeout=170, isolation="process", processes=1)
def isolated(ctx: ToolContext, seconds: float):
    """Runs in a subprocess."""
    note = journal.begin(ctx, "isolated", "guarded")
    time.sleep(seconds)
    note("effect")
    return {"pid": os.getpid()}


def _mark(ctx):
    """What a backend remembers of a call. Redis may lose the count of attempts."""
    return Path(os.environ[journal.FOLDER], f"mark-{ctx.tenant}-{ctx.id}")


@tools.tool(effect="write", timeout=170)
async def request_lost(ctx: ToolContext, seconds: float):
    """Its first start has no effect, and cannot tell. So an operator may resolve that one as not applied."""
    note = journal.begin(ctx, "request_lost", "guarded")
    if not _mark(ctx).exists():
        _mark(ctx).touch()
        note("no_effect")
        raise ToolError("the service did not answer", "transport")
    await asyncio.sleep(seconds)
    note("effect")


async def _look_up(ctx: ToolContext):
    return {"found": True} if _mark(ctx).exists() else None


@tools.tool(effect="write", timeout=170, reconcile=_look_up)
async def answer_lost(ctx: ToolContext, seconds: float):
    """Has its effect, and cannot tell. Its hook can."""
    note = journal.begin(ctx, "answer_lost", "guarded")
    await asyncio.sleep(seconds)
    note("effect")
    _mark(ctx).touch()
    raise ToolError("the service did not answer", "transport")
