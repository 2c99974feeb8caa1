"""A person who decides every pending call as its arguments say, and tries again through outages."""

import asyncio
import threading
import traceback
from contextlib import contextmanager, suppress

from toolfleet.admin.approvals import Approvals
from toolfleet.admin.connections import Connections, Refused
from toolfleet.errors import SetupError
from toolfleet.ledger.failures import LedgerDown
from toolfleet.settings import Settings

_PASSING = (Refused, SetupError, LedgerDown)


@contextmanager
def deciding(scene):
    over = threading.Event()

    async def decide(approvals, asked):
        with suppress(*_PASSING):
            approve = asked.arguments["value"] == "approve"
            await approvals.decide(asked.tenant, asked.id, approve=approve, by="approver", level="user")

    async def work():
        async with Connections(Settings(**scene.fleet.settings)) as connections:
            approvals = Approvals(connections)
            while not over.is_set():
                with suppress(*_PASSING):
                    await asyncio.gather(*(decide(approvals, asked) for asked in (await approvals.pending()).items))
                await asyncio.sleep(1)

    def run():
        try:
            asyncio.run(work())
        except Exception:
            scene.mishaps.append(f"the approver: {traceback.format_exc()}")

    thread = threading.Thread(target=run, name="approver", daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
