"""Calls that arrive together share batches in Kafka and Redis, and each still has a fate of its own."""

import pytest

from tests.faults.common import FAILS_ONCE, UNKNOWN, in_seconds, outcomes, reason, run_until, starts, wait_idle
from tests.support.fleet import request

WORKER = {"app": "tests.fleet.batches_app:tools", "concurrency": 4, "lease_seconds": 2}


@pytest.fixture
def together(served):
    """Sends requests as one Kafka batch, to a worker that has read the partition before and so suspects none."""
    assert served.reply(served.send("read", partition=0))["ok"]
    producer = served.producer(linger_ms=10_000)
    yield lambda requests: served.send_all(requests, partition=0, producer=producer)
    wait_idle(served.workers[0])


def test_each_unusual_call_in_a_batch_ends_as_it_would_alone(served, together):
    done = served.send("write", {"value": 1})
    assert served.reply(done)["ok"]
    odd = [
        (request("write", {"value": 1}, id=done.id, request_id="again"), "ok", 1),
        (request("write", {"value": 2}, id=done.id, request_id="other"), "conflict", 1),
        (request("write", {"seconds": "many"}), "invalid_arguments", 0),
        (request("write", deadline=in_seconds(-1)), "expired", 0),
        (request("read", deadline=in_seconds(-1)), "expired", 0),
        (request("write", allow_writes=False), "not_permitted", 0),
        (request("nothing"), "unknown_tool", 0),
        (request("vetted", {"value": "yes"}), "ok", 1),
        (request("vetted", {"value": "no"}), "invalid_arguments", 0),
        (request("write", {"fail": "other"}), "failed", 1),
        (request("write_retried", {"fail": "transport"}), UNKNOWN, 1),
        (request("write_retried", FAILS_ONCE), "ok", 2),
        (request("read_retried", FAILS_ONCE), "ok", 2),
        (request("write_retried", {"fail": "unreachable"}), "failed", 3),
        (request("read_retried", {"fail": "unreachable"}), "failed", 3),
        (request("read_hasty", {"seconds": 60}), "timeout", 1),
    ]
    cases = [case for each in odd for case in (each, (request("write"), "ok", 1), (request("read"), "ok", 1))]

    calls = together([fields for fields, _, _ in cases])

    assert outcomes(served, calls) == [outcome for _, outcome, _ in cases]
    assert starts(served, calls) == [count for _, _, count in cases]


def test_a_slow_call_holds_up_none_of_its_batch_and_keeps_its_lease(served, together):
    slow, *others = together([request("write", {"gate": "slow"}), *(request("write") for _ in range(20))])
    assert set(outcomes(served, others)) == {"ok"}
    assert served.reply(served.send("read", {"seconds": 2.5}))["ok"]  # longer than the lease

    served.send_all([slow])
    assert served.reply(slow, final=False)["error"] == "in_progress"
    served.journal.open("slow")
    assert {reply["ok"] for reply in served.replies(slow, 2)} == {True}


def test_a_request_that_is_twice_in_one_batch_runs_once(served, together):
    call, _ = together([request("write")] * 2)

    first, second = served.replies(call, 2)
    assert first["ok"] and first["content"] == second["content"]
    assert starts(served, [call]) == [1]


def test_calls_that_expire_in_line_for_a_slot_leave_it_to_the_others(served, together):
    holders = [run_until(served, "start", "write", {"gate": "full"}) for _ in range(WORKER["concurrency"])]
    soon = in_seconds(1)
    calls = together([request(tool, deadline=deadline) for deadline in (soon, None) for tool in ("write", "read")])

    assert outcomes(served, calls[:2]) == ["expired"] * 2
    assert starts(served, calls) == [0] * 4
    served.journal.open("full")
    assert set(outcomes(served, holders + calls[2:])) == {"ok"}


def test_context_variables_and_log_lines_stay_with_their_call(served, together):
    names = ["ann", "bob", "cy"]
    calls = together([request("greet", {"name": name}, id=f"greet-{name}", tenant=name) for name in names])

    assert [served.reply(call)["content"] for call in calls] == [[name] for name in names]
    for word in ("validated", "greeted"):
        lines = served.workers[0].logs(word)
        assert [(line["event"], line["tenant"]) for line in lines] == [(f"{word} {name}", name) for name in names]


def test_a_fault_of_the_workers_own_costs_one_call_and_no_slot(served, together):
    served.expect_error("toolfleet failed while serving a call")
    bad = [request("write", id="bad-ticket"), request("write", id="bad-start"), request("read", id="bad-start-read")]

    calls = together([request("write"), *bad, request("read")])

    assert outcomes(served, calls) == ["ok", UNKNOWN, UNKNOWN, "failed", "ok"]
    assert [reason(served, call) for call in calls[1:4]] == [UNKNOWN, UNKNOWN, "exception"]
    # Its claim is renewed no more, so asking again is not left waiting.
    assert served.reply(served.send("write", id="bad-start", request_id="again"))["error"] == UNKNOWN


def test_a_result_that_cannot_be_recorded_costs_its_neighbours_nothing(served, together):
    served.expect_error("toolfleet failed while serving a call")
    calls = together([request("write"), request("write", id="bad-record"), request("write")])

    assert outcomes(served, calls) == ["ok", UNKNOWN, "ok"]


def test_an_exclusive_function_that_raises_a_cancellation_fails_only_its_call(served, together):
    served.expect_error("`exclusive` function failed")

    assert outcomes(served, together([request("keyless"), request("write")])) == ["failed", "ok"]
