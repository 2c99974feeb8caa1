"""One worker's limiter, on the real script."""

import asyncio

import pytest

from toolfleet.broker import Record
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.limits import Permits
from toolfleet.ledger.store import Store
from toolfleet.policy.quotas import Quota
from toolfleet.settings import Settings
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.scheduling import limits
from toolfleet.worker.scheduling.limiter import Limiter, Terms
from toolfleet_contracts import Request

pytestmark = pytest.mark.real_kafka


class Counted(Permits):
    asked = 0

    def acquire(self, token, limits):
        self.asked += 1
        return super().acquire(token, limits)


@pytest.fixture
async def permits(redis_url, namespace):
    async with Store(Settings(redis=redis_url, namespace=namespace)) as store:
        yield Counted(store)


@pytest.fixture
def limiter(permits):
    return Limiter(permits, Ledger(permits.store).new_token, lease_seconds=60)


async def enter(limiter, **quota):
    """A permit or a refusal, with a slot that is always to be had."""
    delivery = Delivery(Record("calls", 0, 0, 0, None, b"", ()), Request(id="1", tenant="acme", tool="pay"))
    terms = Terms(limits.of_tenant("acme", Quota(**quota)))
    return await limiter.enter(delivery, terms, lambda: asyncio.sleep(0), lambda: None)


async def test_a_queue_under_a_rate_and_a_concurrency_does_not_all_ask_for_each_start(limiter, permits):
    async def run():
        permit = await enter(limiter, rate=50, concurrency=1)
        await asyncio.sleep(0)
        limiter.leave(permit, None)

    await asyncio.gather(*(run() for _ in range(120)))

    assert permits.asked < 120 * 10


@pytest.mark.parametrize("quota", [{"concurrency": 1200}, {"rate": 0.01, "concurrency": 5}, {"rate": 7}])
async def test_of_those_who_ask_in_one_tick_the_first_get_as_many_places_as_there_are(limiter, quota):
    places = min(max(quota.get("rate", 9999), 1), quota.get("concurrency", 9999))
    asked = await asyncio.gather(*(enter(limiter, over_limit="refuse", **quota) for _ in range(1500)))

    assert [isinstance(permit, str) for permit in asked] == [True] * places + [False] * (1500 - places)


async def test_a_stuck_handler_keeps_its_permit_until_it_ends(limiter):
    quota, late = {"concurrency": 1, "over_limit": "refuse"}, asyncio.get_running_loop().create_future()
    limiter.leave(await enter(limiter, **quota), late)

    assert (await enter(limiter, **quota)).error == "rate_limited"
    late.set_result(None)
    await asyncio.sleep(0)
    assert isinstance(await enter(limiter, **quota), str)
