"""A fault in toolfleet's own code, as opposed to an outage of Redis."""

import pytest

from toolfleet.ledger.failures import LedgerDown
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings


async def test_an_unexpected_exception_fails_the_operation_and_is_raised_by_watch(redis_url, monkeypatch):
    async with Store(Settings(redis=redis_url)) as store:
        with monkeypatch.context() as patch:
            patch.setattr(store, "_run", lambda *_: 1 / 0)
            with pytest.raises(LedgerDown, match="toolfleet failed"):
                await store.apply(store.entry_key("acme", "1"), "time")
        with pytest.raises(ZeroDivisionError):
            await store.watch()
        assert await store.apply(store.entry_key("acme", "1"), "time") > 0
