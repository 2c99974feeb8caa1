"""Calls that wait between steps or for a completion, on one worker."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.long_calls.steps import APP, complete, started, token_of, wait_until_waiting
from tests.support.fleet import request
from tests.support.waiting import eventually
from toolfleet import CompletionError

WORKER = {"app": APP, "concurrency": 2}
HOUR = 3600


@pytest.fixture(scope="module")
def client(module_fleet):
    with module_fleet.blocking_client() as client:
        yield client


def refusal(send, *arguments, **options):
    with pytest.raises(CompletionError) as raised:
        send(*arguments, **options)
    return raised.value.reason


@pytest.mark.parametrize("tool", ["job", "job_plain", "job_isolated", "job_read", "job_upsert"])
def test_each_step_runs_once_with_the_state_of_the_one_before(served, client, tool):
    call = served.send(tool, {"steps": 4})
    reply = served.reply(call)
    assert reply["content"] == {"next": 3, "big": 2**70, "text": f"state-of-{call.id}"}
    assert (reply["attempts"], reply["replayed"], started(served, call)) == (4, False, [0, 1, 2, 3])
    assert client.result(call.id).content == reply["content"]
    assert len(served.journal.steps("check", call.id)) == (tool == "job")

    served.audit(call)
    entries = served.history.audit_of(call.name, "proposed")
    waits = [entry for entry in entries if entry.get("action") == "wait"]
    proposed = [entry["token"] for entry in entries if not entry.get("action")]
    assert [entry["step"] for entry in waits] == [1, 2, 3]
    assert tool == "job_read" or (proposed[:3] == [entry["token"] for entry in waits] and len(set(proposed)) == 4)
    assert not any(b"state-of" in entry.value for entry in served.history.audit)


@pytest.mark.parametrize("tool", ["job", "job_plain", "job_isolated", "job_read"])
def test_a_completion_ends_the_call_and_the_first_counts(served, client, tool):
    call = served.send(tool, {"steps": 2, "completion": HOUR})
    wait_until_waiting(served, call, 2)
    (token,) = {note["token"] for note in served.journal.steps("token", call.id)}
    assert refusal(client.complete, token[:-32] + "0" * 32) == refusal(client.complete, "x") == "unknown_token"
    for bad in ({1, 2}, float("nan"), "x" * 899_400, "x" * 1_000_000):
        with pytest.raises(ValueError, match=r"JSON|large|bytes"):
            client.complete(token, bad)

    client.complete(token, {"n": 2**70})
    reply = served.reply(call)
    assert (reply["content"], reply["trust"], reply["replayed"]) == ({"n": 2**70}, "untrusted", False)
    assert refusal(client.complete, token, 2) == refusal(client.fail, token, "no") == "used_token"
    served.recorder.catch_up()
    assert not any(token[-32:].encode() in entry.value for entry in served.history.audit)


def test_waiting_calls_hold_no_slot_or_offset_and_are_shown_and_cancelled(served, client):
    calls = served.send_all([request("job", {"steps": 2, "after": HOUR}) for _ in range(4)])
    calls += served.send_all([request(tool, {"completion": HOUR}) for tool in ("job", "job_read")])
    for call in calls:
        wait_until_waiting(served, call)
        served.wait_committed(call)
    status = client.status(calls[0].id)
    assert (status.state, status.progress.done, status.progress.total) == ("waiting", 1, 2)
    assert json.loads(served.cli("status", "--json").stdout)["waiting"] == 6
    assert "finished step 1, and waits" in served.cli("calls", "show", "--tenant", "acme", calls[0].id).stdout
    eventually(lambda: served.workers[0].metric("toolfleet_waiting_calls") == 6, "the gauge")
    assert served.workers[0].metric("toolfleet_waits_total", tool="job", until="time") >= 4

    (resent,) = served.send_all([calls[0].fields | {"request_id": "again"}])
    wait_until_waiting(served, resent)
    for call in calls:
        client.cancel(call.id)
    for call in [*calls[:-1], resent]:
        reply = served.reply(call)
        assert reply["error"] == "outcome_unknown" and "cancelled while it waited" in reply["detail"]
    assert served.reply(calls[-1])["error"] == "cancelled"
    assert started(served, calls[0]) == [0]
    assert refusal(client.complete, token_of(served, calls[-1])) == "used_token"


def test_a_resend_joins_a_call_that_is_under_way(served):
    call = served.send("job", {"steps": 3, "gates": {1: "joined"}})
    served.journal.wait("start", call.id, 2)
    (resent,) = served.send_all([call.fields | {"request_id": "again"}])
    other = served.send("job", {"steps": 2}, id=call.id, request_id="other")
    wait_until_waiting(served, resent)
    assert served.reply(other)["error"] == "conflict"
    served.journal.open("joined")
    assert served.reply(resent, timeout=10)["content"] == served.reply(call)["content"]
    assert started(served, call) == [0, 1, 2]


@pytest.mark.parametrize("tool", ["job", "job_read"])
def test_a_completion_may_come_early(served, client, tool):
    call = served.send(tool, {"completion": HOUR, "gates": {0: f"early-{tool}"}})
    complete(served, client, call, "early")
    assert refusal(client.complete, token_of(served, call), "second") == "used_token"
    served.journal.open(f"early-{tool}")
    assert served.reply(call)["content"] == "early"


def test_a_wait_ends_on_time_and_a_late_completion_settles_the_unknown(served, client):
    deadline = (datetime.now(UTC) + timedelta(seconds=6)).isoformat()
    late, harmless, read = (served.send(tool, {"completion": 0.1}) for tool in ("job", "job", "job_read"))
    sleeper, reader = (
        served.send(tool, {"steps": 2, "after": HOUR}, deadline=deadline) for tool in ("job", "job_read")
    )
    for call in (late, harmless):
        assert "no completion came in time" in served.reply(call)["detail"]
    complete(served, client, late, "late")
    assert client.result(late.id).content == "late"
    client.fail(token_of(served, harmless), "it never began", applied=False)
    assert client.result(harmless.id).error == "failed"
    assert served.reply(read)["error"] == served.reply(reader)["error"] == "timeout"
    assert "deadline passed while it waited" in served.reply(sleeper)["detail"]


def test_a_failure_is_definite_only_if_it_is_known_to_have_had_no_effect(served, client):
    doubtful, harmless = (served.send("job", {"completion": HOUR}) for _ in range(2))
    second_step = served.send("job", {"steps": 2, "completion": HOUR})
    client.fail(token_of(served, doubtful), "out of disk")
    client.fail(first_token := token_of(served, harmless), "no such scene", applied=False)
    client.fail(token_of(served, second_step), "no such scene", applied=False)
    assert served.reply(doubtful)["error"] == served.reply(second_step)["error"] == "outcome_unknown"
    assert "out of disk" in served.reply(doubtful)["detail"]
    assert (served.reply(harmless)["error"], served.reply(harmless)["detail"]) == ("failed", "no such scene")

    served.excuse("once", harmless.id)  # the journal does not know that the first run had no effect
    (again,) = served.send_all([harmless.fields | {"request_id": "again"}])
    wait_until_waiting(served, again)
    assert refusal(client.fail, first_token, "no such scene", applied=False) == "used_token"
    complete(served, client, again, "rendered")
    assert served.reply(again)["content"] == "rendered"


def test_a_step_is_retried_from_its_state_and_a_failure_hides_no_earlier_step(served):
    retried = served.send("job", {"steps": 3, "fail": {1: "unreachable"}})
    assert served.reply(retried)["ok"] and started(served, retried) == [0, 1, 1, 2]
    failed, read = (served.send(tool, {"steps": 3, "fail": {1: "other"}}) for tool in ("job", "job_read"))
    assert served.reply(failed)["error"] == "outcome_unknown" and "the tool says no" in served.reply(failed)["detail"]
    assert served.reply(read)["error"] == "failed"


def test_a_bad_wait_gets_a_clear_error(served):
    cases = [
        ({"steps": 2, "fail": {0: "too_large"}}, "state for the next step is too large"),
        ({"steps": 2, "fail": {0: "not_json"}}, "state for the next step is not JSON"),
        ({"steps": 2, "after": -1}, "after must be a number of seconds"),
        ({"completion": 1e12}, "timeout must be a number of seconds"),
    ]
    for tool in ("job", "job_isolated"):
        for arguments, cause in cases:
            reply = served.reply(served.send(tool, arguments))
            assert reply["error"] == "outcome_unknown" and cause in reply["detail"]


def test_one_approval_covers_all_steps(served):
    call = served.send("job_approved", {"steps": 3})
    assert served.reply(call, final=False)["error"] == "pending_approval"
    assert served.cli("approvals", "approve", "--tenant", "acme", call.id).returncode == 0
    assert served.reply(call)["ok"] and started(served, call) == [0, 1, 2]
    assert served.audit(call)[0]["authorization"] in ("user_confirmed", "admin_approved")
