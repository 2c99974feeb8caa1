"""Tools that run in steps. Each step is a start of its own in the journal, and a token is noted before it is used.

job (guarded), job_plain, job_isolated, job_read, job_upsert (idempotent), job_approved
"""

import asyncio
import time
from typing import Literal

from pydantic import BaseModel

from tests.support import journal
from toolfleet import Toolbox, ToolContext, ToolError

tools = Toolbox(providers=())


class Job(BaseModel):
    steps: int = 1
    after: float = 0
    completion: float | None = None
    """The last step waits so long for one."""
    gates: dict[int, str] = {}
    pauses: dict[int, float] = {}
    """In place of `after`, for these steps."""
    until_draining: list[int] = []
    fail: dict[int, Literal["other", "unreachable", "too_large", "not_json"]] = {}
    """Except for `other`, only the first time."""


def _begin(ctx, job, name, kind):
    number = ctx.state["next"] if ctx.state else 0
    step = journal.begin(ctx, name, kind, step=number)
    if job.completion is not None:
        journal.note("token", id=ctx.id, token=ctx.completion_token)
    return number, step


def _end(ctx, job, kind, number, step):
    failure = job.fail.get(number)
    if failure == "other" or (failure == "unreachable" and ctx.attempt == number + 1):
        step("no_effect")
        raise ToolError("the tool says no", "other" if failure == "other" else "transport", applied=False)
    if kind != "read" and (job.completion is None or job.steps > 1):  # otherwise the effect is whoever completes it's
        step("effect")
    ctx.progress(number + 1, job.steps)
    if number + 1 < job.steps:
        padding = {"too_large": "x" * 1_000_000, "not_json": {1, 2}}.get(failure, f"state-of-{ctx.id}")
        return ctx.resume_later(
            {"next": number + 1, "big": 2**70, "text": padding}, after=job.pauses.get(number, job.after)
        )
    return ctx.state if job.completion is None else ctx.wait_for_completion(timeout=job.completion)


def _handler(name, kind):
    async def handle(ctx, job):
        number, step = _begin(ctx, job, name, kind)
        if gate := job.gates.get(number):
            await journal.pass_gate(gate)
        while number in job.until_draining and not ctx.draining:
            await asyncio.sleep(0.01)
        return _end(ctx, job, kind, number, step)

    return handle


def _plain(ctx, job, name):
    number, step = _begin(ctx, job, name, "guarded")
    while number in job.until_draining and not ctx.draining:
        time.sleep(0.01)
    return _end(ctx, job, "guarded", number, step)


def _check(ctx, job):
    journal.note("check", id=ctx.id)


_OPTIONS = {"description": "Runs in steps.", "timeout": 170, "retries": 1, "retry_delay": 0.05}
tools.add("job", _handler("job", "guarded"), Job, effect="write", check=_check, **_OPTIONS)
tools.add("job_read", _handler("job_read", "read"), Job, effect="read", **_OPTIONS)
tools.add("job_upsert", _handler("job_upsert", "idempotent"), Job, effect="write", idempotent=True, **_OPTIONS)
tools.add("job_approved", _handler("job_approved", "approved"), Job, effect="irreversible", **_OPTIONS)


@tools.tool(effect="write", timeout=170)
def job_plain(ctx: ToolContext, job: Job):
    """Runs in steps, in a thread."""
    return _plain(ctx, job, "job_plain")


@tools.tool(effect="write", timeout=170, isolation="process", processes=1)
def job_isolated(ctx: ToolContext, job: Job):
    """Runs in steps, in a subprocess."""
    return _plain(ctx, job, "job_isolated")
