"""Priorities on real workers."""

import json

from scripts import release
from tests.support.fleet import request


def send(fleet, count, priority, arguments):
    return fleet.send_all([request("read", arguments, priority=priority) for _ in range(count)], partition=0)


def test_high_calls_pass_their_tenants_backlog_in_every_worker_and_low_ones_go_on(fleet):
    """There are more high calls than a worker has room for, so most follow the low ones into the overflow topic."""
    workers = fleet.start_workers(2, concurrency=10)
    low = send(fleet, 5000, "low", {"seconds": 0.03, "gate": "go"})
    high = send(fleet, 1200, "high", {"seconds": 0.03, "gate": "go"})
    owner = next(worker for worker in workers if 0 in worker.partitions)
    owner.wait_metric("toolfleet_overflowed_calls_total", lambda count: count > 5000)
    fleet.journal.open("go")
    assert all(fleet.reply(call)["ok"] for call in high)

    urgent = {call.id for call in high}
    order = [start["id"] in urgent for start in fleet.journal.starts()]
    low_meanwhile = order[: len(order) - order[::-1].index(True)].count(False)
    assert 200 < low_meanwhile < 3000
    assert all(fleet.reply(call)["ok"] for call in low)
    assert sum(worker.metric("toolfleet_priority_wait_seconds_count", priority="high") for worker in workers) == 1200


def test_a_priority_is_no_part_of_a_calls_identity_and_the_last_release_ignores_it(fleet):
    old = fleet.start_worker("tests.support.app:tools", toolfleet=[release.program()])
    done = fleet.send("write", priority="high")
    assert fleet.reply(done)["ok"]
    assert fleet.reply(fleet.send("read", priority="urgent"))["ok"]
    assert old.stop() == 0

    fleet.start_worker()
    with fleet.blocking_client() as client:
        assert client.call("write", {}, id=done.id, allow_writes=True, priority="low").replayed
        assert client.call("read", priority="urgent").detail == "/priority: must be 'high', 'normal' or 'low'"
    assert len(fleet.journal.effects()) == 1
    assert fleet.reply(fleet.send("read", priority="3"))["issues"][0]["path"] == "/priority"
    assert fleet.reply(fleet.send("read", priority=3))["ok"]  # as that release's vectors promised

    reply = json.loads(fleet.cli("call", "read", "--tenant", "acme", "--priority", "low").stdout)
    fleet.settle()
    assert reply["ok"] and fleet.history.requests[-1].get("priority") == "low"
    refused = fleet.cli("call", "read", "--tenant", "acme", "--priority", "urgent")
    assert refused.returncode == 2 and "'urgent' is not one of" in refused.stderr
