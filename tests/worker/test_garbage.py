"""A finished call is freed at once. Left to the cycle collector, calls cost nearly twice the memory and CPU."""

import asyncio
import gc

from toolfleet import Toolbox, testing
from toolfleet.worker.delivery import Delivery


async def test_a_call_leaves_no_reference_cycle():
    tools = Toolbox()

    @tools.tool(effect="write")
    async def work() -> int:
        """Do nothing."""
        return 1

    def deliveries():
        return sum(type(each) is Delivery and each.request.id == "garbage" for each in gc.get_objects())

    gc.disable()
    try:
        assert (await testing.run(tools, "work", id="garbage", allow_writes=True)).ok
        await asyncio.sleep(0)  # the callback that woke this task may still hold it
        assert deliveries() == 0
    finally:
        gc.enable()
