"""One worker takes all the shards of a repair, since each worker that took some would read the whole audit trail."""

import time

import pytest

from tests.support.waiting import PATIENCE
from toolfleet.ledger.health import heartbeat
from toolfleet.ledger.repairs import Repairs
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings


@pytest.fixture
async def repairs(redis_url, namespace):
    """Of a ledger that is lost, and whose wait for workers to reconnect is over."""
    async with Store(Settings(redis=redis_url, namespace=namespace)) as store:
        await heartbeat(store)
        repairs, patience = Repairs(store), time.monotonic() + PATIENCE
        while not await repairs.take("first", store.shards[-1:]):
            assert time.monotonic() < patience
        await repairs.release("first", store.shards)
        yield repairs


def now():
    return int(time.time() * 1000)


async def test_no_shard_is_free_until_the_last_one_is(repairs):
    assert await repairs.take("one", repairs.store.shards, last_doubt=now() + 900) is None


async def test_a_wait_that_ends_between_two_shards_does_not_split_them(repairs, monkeypatch):
    shards, apply, asked = repairs.store.shards, repairs.store.apply, []

    def too_early_for_ten(key, operation, holder, last_doubt):
        asked.append(key)
        return apply(key, operation, holder, now() + 900 if len(asked) <= 10 else last_doubt)

    monkeypatch.setattr(repairs.store, "apply", too_early_for_ten)
    assert (await repairs.take("one", shards)).shards == list(shards)


async def test_another_worker_can_take_a_repair_only_once_it_is_released(repairs):
    shards = repairs.store.shards
    assert await repairs.take("one", shards)
    assert await repairs.renew("one", shards, 1, 2)
    assert await repairs.take("other", shards) is None
    await repairs.release("one", shards)
    assert (await repairs.take("other", shards)).shards == list(shards)
