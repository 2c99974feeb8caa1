"""Several workers' quarantines on one real ledger."""

import asyncio

import pytest

from toolfleet.broker import Record
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.store import Store
from toolfleet.ledger.strikes import Strikes
from toolfleet.settings import Settings
from toolfleet.worker.call.decisions import KILLER
from toolfleet.worker.call.quarantine import Quarantine
from toolfleet.worker.delivery import Delivery
from toolfleet_contracts import Request

pytestmark = pytest.mark.real_kafka

LEASE = 2


@pytest.fixture
async def ledger(redis_url, namespace):
    async with Store(Settings(redis=redis_url, namespace=namespace, lease_seconds=LEASE)) as store:
        yield Ledger(store)


def delivery():
    return Delivery(Record("calls", 0, 7, 1, None, b"", ()), Request(id="1", tenant="acme", tool="look"), suspect=True)


async def test_starts_that_still_run_elsewhere_are_no_deaths(ledger):
    started, gate = asyncio.Semaphore(0), asyncio.Event()

    async def run():
        started.release()
        await gate.wait()
        return "ran"

    watches = []
    for number in range(4):
        watches.append(
            asyncio.create_task(
                Quarantine(Strikes(ledger.store), ledger.new_token, LEASE).watch(delivery(), "handler", run)
            )
        )
        if number < 3:
            await started.acquire()

    assert not (await asyncio.wait(watches, timeout=1.5 * LEASE))[0]
    gate.set()
    assert await asyncio.gather(*watches) == ["ran"] * 4


async def test_three_deaths_in_one_step_set_a_call_aside_in_that_step_alone(ledger):
    for known in range(3):
        await Strikes(ledger.store).add("calls/0/7/1/check", ledger.new_token(), known)
    quarantine, call = Quarantine(Strikes(ledger.store), ledger.new_token, LEASE), delivery()

    assert await quarantine.watch(call, "handler", lambda: asyncio.sleep(0, "ran")) == "ran"
    assert await quarantine.watch(call, "check", lambda: asyncio.sleep(0, "ran")) is KILLER
