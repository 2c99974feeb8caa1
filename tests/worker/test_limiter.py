"""One worker's limiter, on the real script."""

import asyncio
from types import SimpleNamespace

import pytest

from toolfleet.broker import Record
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.limits import Permits
from toolfleet.ledger.store import Store
from toolfleet.policy.quotas import Quota
from toolfleet.settings import Settings
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.scheduling.limits import Limiter, tenant_limits
from toolfleet_contracts import Request

pytestmark = pytest.mark.real_kafka


class Counted(Permits):
    asked = 0

    async def acquire(self, token, limits):
        self.asked += 1
        return await super().acquire(token, limits)


@pytest.fixture
async def permits(redis_url, namespace):
    async with Store(Settings(redis=redis_url, namespace=namespace)) as store:
        yield Counted(store)


@pytest.fixture
def limiter(permits):
    return Limiter(permits, Ledger(permits.store).new_token, lease_seconds=60)


def call_under(**quota):
    call = Delivery(Record("calls", 0, 0, 0, None, b"", ()), Request(id="1", tenant="acme", tool="pay"))
    call.limits = tenant_limits("acme", Quota(**quota))
    return call


async def enter(limiter, call):
    """None once it holds its limits, with a slot that is always to be had."""
    return await limiter.enter(call, lambda: asyncio.sleep(0), lambda: None)


async def test_a_line_under_a_rate_and_a_concurrency_does_not_all_ask_for_each_start(limiter, permits):
    async def run(call):
        assert await enter(limiter, call) is None
        await asyncio.sleep(0)
        limiter.leave(call)

    await asyncio.gather(*(run(call_under(rate=50, concurrency=1)) for _ in range(120)))

    assert permits.asked < 120 * 10


async def test_a_stuck_handler_keeps_its_own_permit_and_no_later_one(limiter):
    stuck, quota = call_under(concurrency=2), {"concurrency": 2, "over_limit": "refuse"}
    stuck.attempt = SimpleNamespace(late=asyncio.get_running_loop().create_future())
    for _ in range(2):  # the second time for a retry that starts nothing
        assert await enter(limiter, stuck) is None
        limiter.leave(stuck)

    assert await enter(limiter, call_under(**quota)) is None
    assert (await enter(limiter, call_under(**quota))).error == "rate_limited"
    stuck.attempt.late.set_result(None)
    await asyncio.sleep(0)
    assert await enter(limiter, call_under(**quota)) is None
