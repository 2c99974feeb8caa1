import asyncio

import pytest

from toolfleet import Client, Toolbox
from toolfleet.dev import dev_fleet


async def test_a_block_that_raises_still_drains_and_keeps_its_exception():
    tools, started, finished = Toolbox(), asyncio.Event(), []

    @tools.tool(effect="write")
    async def slow() -> None:
        """Take a moment."""
        started.set()
        await asyncio.sleep(0.5)
        finished.append(True)

    with pytest.raises(LookupError, match="mine"):
        async with (
            dev_fleet(tools, namespace="other") as settings,
            Client(tenant="acme", kafka=settings.kafka, namespace="other") as client,
        ):
            call = asyncio.create_task(client.call("slow", {}, allow_writes=True))
            await started.wait()
            call.cancel()
            raise LookupError("mine")
    assert finished == [True]


async def test_a_worker_that_cannot_start_raises_instead_of_hanging(monkeypatch):
    async def fail(self):
        raise OSError("no start")

    monkeypatch.setattr("toolfleet.worker.Worker.run", fail)
    with pytest.raises(OSError, match="no start"):
        async with dev_fleet(Toolbox()):
            pytest.fail("the block ran without a worker")
