"""The scripted tools, and some more.

pay                               guarded; its reconcile hook looks in the journal, or raises if value is "raise"
sign_in                           guarded, with a secret
read, write, upsert + _backoff    three retries, the first after BACKOFF_SECONDS
read, write, upsert + _later      one retry, after LATER_SECONDS
read, write, upsert + _parked     one retry, after longer than any test waits
read, write, upsert + _impatient  times out quickly, and has two quick retries
"""

import os
from pathlib import Path

from tests.faults.common import BACKOFF_SECONDS, LATER_SECONDS
from tests.support import journal
from tests.support.app import add_scripted, tools
from toolfleet import ToolContext


def look_for_payment(ctx, script):
    journal.note("reconcile", id=ctx.id)
    if script.value == "raise":
        raise RuntimeError("the bank's search is down")
    return {"found": True} if journal.Journal(Path(os.environ[journal.FOLDER])).effects(ctx.id) else None


add_scripted(tools, "pay", "guarded", reconcile=look_for_payment)
for _name, _kind in {"read": "read", "write": "guarded", "upsert": "idempotent"}.items():
    add_scripted(tools, f"{_name}_backoff", _kind, retries=3, retry_delay=BACKOFF_SECONDS)
    add_scripted(tools, f"{_name}_later", _kind, retries=1, retry_delay=LATER_SECONDS)
    add_scripted(tools, f"{_name}_parked", _kind, retries=1, retry_delay=600)
    add_scripted(tools, f"{_name}_impatient", _kind, retries=2, retry_delay=0.05, timeout=0.2)


@tools.tool(effect="write", secret=["password"])
async def sign_in(ctx: ToolContext, password: str):
    """Has a secret."""
    journal.begin(ctx, "sign_in", "guarded")("effect")
