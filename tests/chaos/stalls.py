"""Notes when a worker stands still. On an overloaded machine that happens with no fault, and its leases can lapse."""

import asyncio
import time

from tests.support import journal

STALL_SECONDS = 2  # a lease of 3 s is renewed every second
_tasks = []


def note_stalls(tools):
    async def watch():
        while True:
            before = time.time()
            await asyncio.sleep(0.1)
            if time.time() - before > STALL_SECONDS:
                journal.note("stall", began=before)

    @tools.on_startup
    async def start():
        _tasks.append(asyncio.create_task(watch()))
