"""Tools whose hooks note when they run, a slow policy function, and a name for each of many tools."""

import asyncio
import time

from tests.support import journal
from tests.support.app import add_scripted, tools


async def check(ctx, script):
    journal.note("backend", change=1)
    await asyncio.sleep(0.02)
    journal.note("backend", change=-1)


async def handler(ctx, arguments):
    await check(ctx, None)


def decide(call):
    time.sleep(0.25)


tools.add("fragile", handler, {"type": "object"}, effect="read", description="A tool.", concurrency=1, check=check)
add_scripted(tools, "hangs", "guarded", plain=True, timeout=0.5, concurrency=1, reconcile=lambda ctx, script: None)
for number in range(300):
    add_scripted(tools, f"tool{number}", "read")
