"""Retries, on a worker with one slot and a lease shorter than a retry's delay."""

from itertools import pairwise

import pytest

from tests.faults.common import (
    APP,
    BACKOFF_SECONDS,
    FAILS_ONCE,
    KINDS,
    LATER_SECONDS,
    UNKNOWN,
    again,
    in_seconds,
    outcome,
    outcomes,
    reason,
    run_until,
    starts,
)

WORKER = {"app": APP, "concurrency": 1, "lease_seconds": LATER_SECONDS * 0.75}


@pytest.mark.parametrize("kind", KINDS)
def test_retries_back_off_and_end_in_a_dead_letter(served, kind):
    call = served.send(f"{kind}_backoff", {"fail": "unreachable"})
    reply = served.reply(call)
    assert (reply["error"], reply["kind"], reply["retryable"], reply["attempts"]) == ("failed", "transport", True, 4)
    assert reason(served, call) == "retries_exhausted"
    times = [step["time"] for step in served.journal.starts(call.id)]
    assert len(times) == 4
    for number, (earlier, later) in enumerate(pairwise(times)):
        assert later - earlier > BACKOFF_SECONDS * 2**number * 0.95  # timers round to a millisecond


def test_a_delay_longer_than_the_lease_holds_no_slot_and_fires_once(served):
    calls = [run_until(served, "no_effect", f"{kind}_later", FAILS_ONCE) for kind in KINDS]
    # Each duplicate keeps asking the ledger, and would take over if the lease lapsed.
    duplicates = [again(served, call) for call in calls[1:]]
    assert outcomes(served, [served.send("write")]) == ["ok"]

    assert outcomes(served, calls + duplicates) == ["ok"] * 5
    for call in calls:
        first, second = served.journal.starts(call.id)
        assert second["time"] - first["time"] > LATER_SECONDS * 0.95
        assert second["request_id"] == call.id
    assert [step["attempt"] for step in served.journal.starts() if step["tool"].endswith("_later")][:2] == [1, 1]


@pytest.mark.parametrize("kind", KINDS)
def test_no_retry_is_made_that_would_start_after_the_deadline(served, kind):
    call = served.send(f"{kind}_parked", FAILS_ONCE, deadline=in_seconds(500))
    assert outcomes(served, [call]) == ["failed"]
    assert starts(served, [call]) == [1]


@pytest.mark.parametrize(
    ("tool", "arguments", "expected", "attempts", "letter"),
    [
        ("read_impatient", {"gate": "never"}, "timeout", 3, "retries_exhausted"),
        ("upsert_impatient", {"gate_after": "never"}, UNKNOWN, 3, UNKNOWN),
        ("write_impatient", {"gate_after": "never"}, UNKNOWN, 1, UNKNOWN),
        ("read_hasty", {"gate": "never"}, "timeout", 1, None),
        ("write_retried", {"fail": "transport"}, UNKNOWN, 1, UNKNOWN),
        ("write_retried", {"fail": "backend"}, UNKNOWN, 1, UNKNOWN),
        ("write_retried", {"fail": "other"}, "failed", 1, None),
        ("write_retried", {"fail": "unreachable", "fail_times": 2}, "ok", 3, None),
        ("upsert_retried", {"fail": "transport", "fail_times": 2}, "ok", 3, None),
        ("read_retried", {"fail": "backend"}, "failed", 1, None),
    ],
)
def test_only_timeouts_and_transport_failures_are_retried_and_only_where_it_is_safe(
    served, tool, arguments, expected, attempts, letter
):
    call = served.send(tool, arguments)
    assert outcomes(served, [call]) == [expected]
    assert starts(served, [call]) == [attempts]
    served.recorder.catch_up()
    letters = served.history.letters_from(call.source)
    assert [each.header("toolfleet-reason") for each in letters] == ([letter] if letter else [])


def test_a_thread_that_outlives_its_timeout_settles_the_call_and_is_not_retried_meanwhile(served):
    call = served.send("write_plain_hasty", {"gate": "late"})
    assert outcomes(served, [call]) == [UNKNOWN]
    assert outcomes(served, [again(served, call)]) == [UNKNOWN]
    served.journal.open("late")
    assert outcome(served.replies(call, 2)[1]) == "ok"
    assert outcomes(served, [again(served, call, "once more")]) == ["ok"]
    assert starts(served, [call]) == [1]


def test_a_deadline_that_passes_in_the_queue_expires_the_call(served):
    blocker = run_until(served, "start", "read", {"gate": "blocker"})
    calls = [served.send(kind, deadline=in_seconds(0.5)) for kind in KINDS]
    assert outcomes(served, calls) == ["expired"] * 3
    served.journal.open("blocker")
    assert outcomes(served, [blocker]) == ["ok"]
    assert starts(served, calls) == [0] * 3
