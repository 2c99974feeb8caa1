"""Hooks, floods over many tools and large results share a worker as fairly as plain handlers do."""

from itertools import accumulate

import pytest

from tests.faults.common import UNKNOWN, again, outcomes, starts
from tests.support.fleet import request

APP = "tests.isolation.hooks_app:tools"


def test_a_queue_for_the_policy_function_is_fair_and_never_a_verdict(fleet):
    function = {"policy_function": "tests.isolation.hooks_app:decide", "policy_function_seconds": 3}
    fleet.start_worker(APP, concurrency=2, **function)
    *loud, quiet = fleet.send_all([*(request(tenant="loud") for _ in range(40)), request(tenant="quiet")], partition=0)

    assert outcomes(fleet, [quiet, *loud]) == ["ok"] * 41
    assert [step["id"] for step in fleet.journal.starts()].index(quiet.id) < 10


def test_a_tools_concurrency_bounds_its_checks_and_handlers_together(fleet):
    fleet.start_worker(APP)
    assert set(outcomes(fleet, fleet.send_all([request("fragile") for _ in range(20)]))) == {"ok"}
    in_backend = list(accumulate(step["change"] for step in fleet.journal.steps("backend")))
    assert (len(in_backend), max(in_backend)) == (80, 1)


def test_a_reconcile_hook_whose_turn_never_comes_leaves_the_call_unknown(fleet):
    fleet.start_worker(APP, drain_seconds=0)
    call = fleet.send("hangs", {"gate": "never"})
    assert outcomes(fleet, [call]) == [UNKNOWN]
    assert outcomes(fleet, [again(fleet, call)]) == [UNKNOWN]


def test_a_quiet_tenant_is_served_from_behind_a_flood_over_many_tools(fleet):
    flood = [request(f"tool{number % 300}", {"gate": "go"}, tenant="loud") for number in range(3000)]
    *_, quiet = fleet.send_all([*flood, request(tenant="quiet")], partition=0)
    (policy := fleet.folder / "policy.toml").write_text("[tenants.loud]\nconcurrency = 19")
    worker = fleet.start_worker(APP, concurrency=20, policy=policy)

    assert fleet.reply(quiet)["ok"]
    worker.wait_metric("toolfleet_overflowed_calls_total", lambda count: count > 1500)
    policy.write_text("[tenants.loud]")
    fleet.journal.open("go")


@pytest.mark.parametrize("tool", ["read", "write"])
def test_large_results_wait_for_memory_while_kafka_takes_none(fleet, tool):
    """The audit topic refuses everything, so no answer is ever complete, and each result stays in the worker."""
    worker = fleet.start_worker(max_open_bytes=2_000_000)
    for _ in range(50):  # it has only ever returned small results
        fleet.send(tool)
    fleet.settle()
    fleet.expect_error("refuses a record")
    calls = fleet.send_all([request(tool, {"size": 200_000, "gate_after": "go"})])
    fleet.journal.wait("start", calls[0].id)
    fleet.configure_topic("audit", max_message_bytes=100)
    fleet.journal.open("go")
    worker.wait_metric("toolfleet_result_bytes", lambda used: used > 200_000)

    calls += fleet.send_all([request(tool, {"size": 200_000}) for _ in range(100)])
    worker.wait_metric("toolfleet_calls_open", 101)
    assert fleet.reply(fleet.send("read_plain", tenant="quiet"))["ok"]
    assert sum(starts(fleet, calls)) <= 25  # 4 MB of them, and the few that any tenant may start

    fleet.configure_topic("audit", max_message_bytes=1_000_000)
    assert set(outcomes(fleet, calls)) == {"ok"}
    assert {step["attempt"] for step in fleet.journal.starts()} == {1}
    worker.wait_metric("toolfleet_result_bytes", 0)


def test_writes_that_turn_large_run_once_each_and_are_replayed_through_the_same_bound(fleet):
    worker = fleet.start_worker(max_open_bytes=4_000_000)
    assert set(outcomes(fleet, fleet.send_all([request() for _ in range(50)]))) == {"ok"}
    calls = fleet.send_all([request("write", {"size": 100_000}) for _ in range(300)])
    assert set(outcomes(fleet, calls)) == {"ok"}

    replays = fleet.send_all([call.fields | {"request_id": "again"} for call in calls])
    assert all(fleet.reply(call)["replayed"] for call in replays)
    assert {step["attempt"] for step in fleet.journal.starts()} == {1}
    worker.wait_metric("toolfleet_result_bytes", 0)


def test_a_burst_from_many_tenants_for_a_tool_that_has_returned_nothing_yet_all_starts(fleet):
    calls = [request("read", {"gate": "go"}, tenant=f"tenant{n % 32 if n < 142 else n}") for n in range(200)]
    sent = fleet.send_all(calls, partition=0)
    fleet.start_worker()
    fleet.journal.wait("start", count=200)
    fleet.journal.open("go")
    assert set(outcomes(fleet, sent)) == {"ok"}
