"""Tools for fleet tests. Each follows a `Script` given as its arguments, and notes what it does in the journal.

read, write (guarded), upsert (idempotent)    async, with no retries and a timeout that no test reaches
read_plain, write_plain, upsert_plain         plain functions, which ignore cancellation
any of those six + _hasty                     times out after HASTY_SECONDS
any of those six + _retried                   two quick retries
email (external), wire (irreversible)
"""

import asyncio
import os
import signal
import time
from typing import Literal

from pydantic import BaseModel, ConfigDict, JsonValue

from tests.support import journal
from toolfleet import Toolbox, ToolError

HASTY_SECONDS = 0.5
SECRET = "text-of-an-exception"

tools = Toolbox(providers=())


class Script(BaseModel):
    """In order: gate, seconds, the failures with no effect, the effect, gate_after, the other failures, the result."""

    model_config = ConfigDict(extra="forbid")

    value: JsonValue = None
    gate: str | None = None
    seconds: float = 0
    gate_after: str | None = None
    fail: (
        Literal["other", "invalid_arguments", "unreachable", "die_before", "backend", "transport", "exception", "die"]
        | None
    ) = None
    """The first four come before the effect; unreachable is a transport failure that says applied=False."""
    fail_times: int | None = None
    """Only so many attempts fail."""
    size: int = 0
    """Characters of padding in the result."""
    unserializable: bool = False


def _act(ctx, script, step, kind):
    failure = _failure(ctx, script)
    if failure == "die_before":
        os.kill(os.getpid(), signal.SIGKILL)
    if failure in ("other", "invalid_arguments", "unreachable"):
        step("no_effect")
        if failure == "unreachable":
            raise ToolError("the service is unreachable", "transport", applied=False)
        raise ToolError("the tool says no", failure)
    if kind != "read":
        step("effect")


def _finish(ctx, script, step):
    failure = _failure(ctx, script)
    step("end")
    if failure == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if failure == "exception":
        raise RuntimeError(SECRET)
    if failure:
        raise ToolError("the service did not answer", failure) from OSError(SECRET)
    # The pid and the time make a second run's result differ from the first's.
    result = {"value": script.value, "tenant": ctx.tenant, "attempt": ctx.attempt, "pid": os.getpid()}
    result["time"] = time.time()
    if script.size:
        result["padding"] = os.urandom(script.size // 2).hex()
    return object() if script.unserializable else result


def _failure(ctx, script):
    return script.fail if script.fail_times is None or ctx.attempt <= script.fail_times else None


def add_scripted(toolbox, name, kind, *, plain=False, **options):
    """Register a tool that follows a Script. `kind` is as for `journal.begin`; options are the toolbox's."""

    async def handle(ctx, script):
        step = journal.begin(ctx, name, kind)
        if script.gate:
            await journal.pass_gate(script.gate)
        if script.seconds:
            await asyncio.sleep(script.seconds)
        _act(ctx, script, step, kind)
        if script.gate_after:
            await journal.pass_gate(script.gate_after)
        return _finish(ctx, script, step)

    def handle_plain(ctx, script):
        step = journal.begin(ctx, name, kind)
        if script.gate:
            journal.pass_gate_blocking(script.gate)
        time.sleep(script.seconds)
        _act(ctx, script, step, kind)
        if script.gate_after:
            journal.pass_gate_blocking(script.gate_after)
        return _finish(ctx, script, step)

    defaults = {"effect": "read" if kind == "read" else "write", "timeout": 170, "retries": 0}
    if kind == "idempotent":
        defaults["idempotent"] = True
    handler = handle_plain if plain else handle
    toolbox.add(name, handler, Script, description="Follows its script.", **defaults | options)


for _name, _kind in {"read": "read", "write": "guarded", "upsert": "idempotent"}.items():
    for _style in ("", "_plain"):
        add_scripted(tools, _name + _style, _kind, plain=bool(_style))
        add_scripted(tools, f"{_name}{_style}_hasty", _kind, plain=bool(_style), timeout=HASTY_SECONDS)
        add_scripted(tools, f"{_name}{_style}_retried", _kind, plain=bool(_style), retries=2, retry_delay=0.05)
add_scripted(tools, "email", "approved", effect="external")
add_scripted(tools, "wire", "approved", effect="irreversible")


@tools.on_startup
def _started():
    journal.note("startup")


@tools.on_shutdown
async def _stopped():
    journal.note("shutdown")
