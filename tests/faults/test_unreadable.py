"""What a later release, or damage, leaves in the ledger costs one call; a fault of the worker's own stops it."""

import json

import pytest

from tests.approvals.desk import decide, park, pending
from tests.faults.common import outcomes, starts, unanswered
from tests.support.fleet import request
from tests.support.waiting import eventually
from toolfleet.ledger.store import Store
from toolfleet.settings import Settings
from toolfleet_contracts.identity import call_key, fingerprint

ENTRIES = {
    "a later version": lambda entry: json.dumps(entry | {"v": 2}),
    "a later state": lambda entry: json.dumps(entry | {"s": "hibernating"}),
    "not JSON": lambda entry: "{",
}


def key_of(fleet, id):
    return Store(Settings(**fleet.settings)).key("call", call_key("acme", id))


@pytest.mark.parametrize("kind", ENTRIES)
def test_an_entry_that_cannot_be_read_holds_up_its_own_call_and_no_other(fleet, kind):
    worker = fleet.start_worker()
    fleet.expect_error("cannot be read")
    parked, other, fields = park(fleet), park(fleet), request()
    stored = fleet.redis.get(key_of(fleet, parked.id))
    fleet.redis.set(key_of(fleet, parked.id), ENTRIES[kind](json.loads(stored)), ex=600)
    entry = {"v": 1, "f": fingerprint("write", {}, None, None), "tool": "write", "t": "x", "n": 1, "m": [], "at": 1}
    fleet.redis.set(key_of(fleet, fields["id"]), ENTRIES[kind](entry), ex=600)

    with fleet.blocking_client() as client:
        client.cancel(parked.id)
    worker.wait_metric("toolfleet_unreadable_entries_total", 1)
    (write,) = fleet.send_all([fields])
    worker.wait_metric("toolfleet_unreadable_entries_total", lambda count: count > 2)
    assert pending(fleet)[1] == 1
    eventually(lambda: "cannot read some ledger entries" in fleet.cli("status").stdout, "the status to say so")
    decide(fleet, other)
    assert outcomes(fleet, [other]) == ["ok"]
    assert (starts(fleet, [write]), unanswered(fleet, [write, parked])) == ([0], True)
    assert (worker.metric("toolfleet_redis_up"), len(worker.logs("cannot be read"))) == (1, 1)

    fleet.redis.delete(key_of(fleet, write.id))
    fleet.redis.set(key_of(fleet, parked.id), stored, ex=600)
    decide(fleet, parked)
    assert outcomes(fleet, [write, parked]) == ["ok", "cancelled"]


BUGS = {
    "in the ledger's task": """
from toolfleet.ledger.store import Store
run = Store._run
Store._run = lambda self, keys, ops, *rest: 1 / 0 if b'"claim"' in b"".join(ops) else run(self, keys, ops, *rest)
""",
    "in a callback": """
from toolfleet.ledger.limits import Permits
Permits._hold = lambda self, tokens, keep: None if keep else 1 / 0
""",
}


@pytest.mark.parametrize("bug", BUGS)
def test_an_unexpected_error_of_the_workers_own_stops_it(fleet, bug):
    (fleet.folder / "buggy.py").write_text("from tests.support.app import tools" + BUGS[bug])
    (policy := fleet.folder / "policy.toml").write_text("[tenants.acme]\nconcurrency = 5")
    worker = fleet.start_worker("buggy:tools", drain_seconds=1, policy=policy)
    fleet.expect_error("")
    call = fleet.send()
    assert worker.wait_exit() == 1
    assert "ZeroDivisionError" in worker.tail(200)

    fleet.start_worker()
    assert (outcomes(fleet, [call]), starts(fleet, [call])) == (["ok"], [1])


def test_an_error_in_a_callback_of_the_apps_does_not_stop_the_worker(fleet):
    (fleet.folder / "sloppy.py").write_text(
        "import asyncio\nfrom tests.support.app import tools\n"
        "tools.tool('sloppy', effect='read')(lambda: sloppy())\n"
        "async def sloppy(): asyncio.get_running_loop().call_soon(lambda: 1 / 0)\n"
    )
    worker = fleet.start_worker("sloppy:tools")
    fleet.expect_error("Exception in callback")
    assert outcomes(fleet, [fleet.send("sloppy")]) == ["ok"]
    worker.wait_log("Exception in callback")
    assert (outcomes(fleet, [fleet.send()]), worker.stop()) == (["ok"], 0)
