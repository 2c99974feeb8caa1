"""Cancelling a call at each point of its life, on whichever worker has it."""

import json

import pytest

from tests.faults.common import APP, FAILS_ONCE, KINDS, UNKNOWN, again, outcomes, run_until, starts, wait_idle
from tests.support.fleet import TENANT, request
from tests.support.waiting import eventually

WORKER = {"app": APP, "concurrency": 3}


def cancel_raw(fleet, call, tenant=TENANT):
    fleet.send_raw(json.dumps({"v": 1, "type": "cancel", "tenant": tenant, "id": call.id}).encode(), topic="control")


@pytest.fixture(scope="module")
def pair(module_fleet):
    module_fleet.start_workers(1, **WORKER)
    assert [len(worker.partitions) for worker in module_fleet.workers] == [1, 1]
    with module_fleet.blocking_client() as client:
        yield client


@pytest.fixture(params=["client", "control topic"])
def cancel(request, served, pair):
    return (lambda call: pair.cancel(call.id)) if request.param == "client" else lambda call: cancel_raw(served, call)


def test_queued_and_running_calls_are_cancelled_on_either_worker(served, cancel):
    running = [run_until(served, "start", kind, {"gate": "never"}, partition=n) for n in (0, 1) for kind in KINDS]
    assert len({served.journal.starts(call.id)[0]["pid"] for call in running}) == 2
    queued = [served.send(kind, partition=number) for number in (0, 1) for kind in KINDS]
    for worker in served.workers:
        worker.wait_metric("toolfleet_calls_open", 6)

    for call in queued:
        cancel(call)
    assert outcomes(served, queued) == ["cancelled"] * 6
    for call in running:
        cancel(call)
    assert outcomes(served, running) == ["cancelled", UNKNOWN, UNKNOWN] * 2
    for worker in served.workers:
        wait_idle(worker)
    assert starts(served, queued + running) == [0] * 6 + [1] * 6

    # A cancellation covers the requests before it, not a deliberate retry.
    assert outcomes(served, [again(served, call) for call in queued]) == ["ok"] * 6


def test_a_call_that_waits_for_a_retry_is_cancelled_unless_an_attempt_may_have_applied(served, cancel):
    def retries():
        return sum(worker.metric("toolfleet_retries_total") for worker in served.workers)

    before = retries()
    calls = [run_until(served, "no_effect", f"{kind}_parked", FAILS_ONCE) for kind in KINDS]
    calls.append(run_until(served, "end", "upsert_parked", {"fail": "transport"}))
    eventually(lambda: retries() == before + 4, "the calls to wait for their retries")
    for call in calls:
        cancel(call)
    assert outcomes(served, calls) == ["cancelled"] * 3 + [UNKNOWN]
    assert starts(served, calls) == [1] * 4


def test_a_cancellation_reaches_the_worker_that_runs_a_call_and_the_one_that_waits_for_it(served, cancel):
    call = run_until(served, "effect", "write", {"gate_after": "never"}, partition=0)
    (duplicate,) = served.send_all([call.fields | {"request_id": "duplicate"}], partition=1)
    assert served.reply(duplicate, final=False)["error"] == "in_progress"
    cancel(call)
    assert outcomes(served, [call, duplicate]) == [UNKNOWN] * 2


def test_another_tenants_cancellation_and_junk_cancel_nothing_and_a_late_one_hides_nothing(served, pair):
    call = run_until(served, "start", "write", {"gate": "spared"}, partition=0)
    witness = run_until(served, "start", "read", {"gate": "never"}, partition=0)
    cancel_raw(served, call, tenant="globex")
    for junk in (b"\xff", None, b"[]", json.dumps({"type": "pause", "tenant": TENANT, "id": call.id}).encode()):
        served.send_raw(junk, topic="control")
    cancel_raw(served, witness)
    assert outcomes(served, [witness]) == ["cancelled"]

    served.journal.open("spared")
    assert outcomes(served, [call]) == ["ok"]
    pair.cancel(call.id)
    assert outcomes(served, [again(served, call)]) == ["ok"]


def test_an_unread_call_is_cancelled_whether_the_worker_is_full_or_not_yet_started(fleet):
    early = [fleet.send(kind) for kind in KINDS]
    for call in early:
        cancel_raw(fleet, call)
    worker = fleet.start_worker(APP, max_open_bytes=1000)
    assert outcomes(fleet, early) == ["cancelled"] * 3

    filler = run_until(fleet, "start", "read", {"gate": "never", "value": "x" * 1000})
    unread = fleet.send_all([request(kind) for kind in KINDS])
    worker.wait_metric("toolfleet_backlog_calls", 3)
    assert worker.metric("toolfleet_calls_open") == 1
    for call in [*unread, filler]:
        cancel_raw(fleet, call)
    assert outcomes(fleet, [*unread, filler]) == ["cancelled"] * 4
    assert starts(fleet, early + unread) == [0] * 6
