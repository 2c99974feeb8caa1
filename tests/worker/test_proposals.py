"""When a delivery writes its `proposed` audit entry."""

import asyncio
from types import SimpleNamespace

from toolfleet.broker import Record
from toolfleet.ledger.calls import Ledger
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet.worker.call.leases import Leases
from toolfleet.worker.call.ledger_claim import Claims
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
