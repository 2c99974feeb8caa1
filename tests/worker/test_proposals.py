"""When a delivery writes its `proposed` audit entry."""

import asyncio
from types import SimpleNamespace

import pytest

from toolfleet.broker import Record
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.worker.call.leases import Leases
from toolfleet.worker.call.ledger_claim import Claims
from toolfleet.worker.call.proposals import Proposals
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.values import Call, Permission
from toolfleet_contracts import Request


async def test_a_call_that_gets_its_slot_during_a_repair_proposes_only_afterwards():
    store, entries = Store(Settings()), []  # never opened
    store.up.set()
    ledger = Ledger(store)
    outbox = SimpleNamespace(audit=lambda _, entry: entries.append(entry), promptly=lambda _: asyncio.sleep(0, True))
    claims = Claims(ledger, Leases(ledger, 30, None), outbox, None, None, None, None, None)
    request = Request(tenant="acme", id="1", tool="pay", arguments={}, allow_writes=True)
    delivery = Delivery(Record("calls", 0, 0, -1, None, b"", ()), request)
    claim = claims.claim_for(Call(delivery, None, None, None, None, None, Permission(), True, "f", "f", b""))

    store.repairing = frozenset(store.shards)
    assert (await claim.propose(), entries, claims.leases.held) == (False, [], {})
    store.repairing = frozenset()
    assert await claim.propose()
    assert [entry["phase"] for entry in entries] == ["proposed"]


@pytest.mark.parametrize("turn_comes", [True, False])
async def test_a_proposal_is_released_only_if_its_call_waits_too_long_for_a_turn(turn_comes):
    entries = []
    outbox = SimpleNamespace(audit=lambda _, entry: entries.append(entry), promptly=lambda _: asyncio.sleep(0, True))
    proposals, lease = Proposals(None, outbox), 0.02
    await proposals.start("token", lease)
    proposals.release_unless_used_soon(lease)
    if turn_comes:
        assert await proposals.start("token", 30)
    await asyncio.sleep(lease)  # timers fire in order, so the release's has had its chance
    assert [entry.get("action") for entry in entries] == ([None] if turn_comes else [None, "release"])
