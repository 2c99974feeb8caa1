"""Each way in which a call can end, as its caller and an auditor see it."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.support.app import SECRET
from tests.support.fleet import request


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


@pytest.mark.parametrize("tool", ["read", "read_plain", "write", "write_plain", "upsert"])
def test_a_call_is_answered_with_its_result(served, tool):
    call = served.send(tool, '{"value": "é"}', call_id="call_1")
    reply = served.reply(call)
    expected = {"v": 1, "id": call.id, "request_id": call.id, "tenant": "acme", "tool": tool, "call_id": "call_1"}
    expected |= {"final": True, "ok": True, "trust": "untrusted", "replayed": False, "attempts": 1}
    assert expected.items() <= reply.fields.items()
    assert reply["content"]["value"] == "é"
    assert len(served.journal.starts(call.id)) == 1
    served.wait_committed(call)


@pytest.mark.parametrize(
    ("fields", "error"),
    [
        ({"tool": "no_such_tool"}, "unknown_tool"),
        ({"allow_writes": None}, "not_permitted"),
        ({"allow_writes": False, "tool": "upsert"}, "not_permitted"),
        ({"arguments": "{not json"}, "invalid_arguments"),
        ({"arguments": {"size": True}}, "invalid_arguments"),
        ({"arguments": {"tenant": "other"}}, "invalid_arguments"),
        ({"deadline": "2001-01-01T00:00:00Z"}, "expired"),
        ({"deadline": "2001-01-01T00:00:00+05:30", "tool": "read"}, "expired"),
    ],
    ids=str,
)
def test_a_refused_call_does_not_run(served, fields, error):
    call = served.send(**fields)
    reply, entry = served.reply(call), served.audit(call)[0]
    assert (reply["ok"], reply["error"], reply["retryable"]) == (False, error, False)
    assert (entry["status"], entry["error"]) == ("not_run", error)
    assert not served.journal.starts(call.id)
    assert not served.history.letters_from(call.source)


def test_every_problem_with_the_arguments_is_listed(served):
    reply = served.reply(served.send("write", {"size": "big", "seconds": [], "colour": 1}))
    assert {issue["path"] for issue in reply["issues"]} == {"/size", "/seconds", "/colour"}


@pytest.mark.parametrize("tool", ["email", "wire"])
def test_a_tool_that_needs_approval_does_not_run_without_one(served, tool):
    call = served.send(tool)
    served.expect_unanswered(call.id)
    assert not served.recorder.wait(lambda: served.history.replies_to(call.name), "any reply")[0]["ok"]
    served.wait_committed(call)
    assert not served.journal.starts(call.id)


@pytest.mark.parametrize(
    ("tool", "failure", "error", "kind", "retryable", "letter"),
    [
        ("read", "other", "failed", "other", False, None),
        ("read", "backend", "failed", "backend", False, None),
        ("read", "transport", "failed", "transport", True, None),
        ("read_plain", "exception", "failed", "other", False, "exception"),
        ("write", "other", "failed", "other", False, None),
        ("write", "invalid_arguments", "invalid_arguments", None, False, None),
        ("write", "unreachable", "failed", "transport", True, None),
        ("write", "backend", "outcome_unknown", None, False, "outcome_unknown"),
        ("write_plain", "transport", "outcome_unknown", None, False, "outcome_unknown"),
        ("write", "exception", "outcome_unknown", None, False, "outcome_unknown"),
        ("upsert", "exception", "outcome_unknown", None, True, "outcome_unknown"),
    ],
)
def test_a_failure_says_whether_there_may_be_an_effect(served, tool, failure, error, kind, retryable, letter):
    served.expect_error("tool raised an unexpected exception")
    call = served.send(tool, {"fail": failure})
    reply = served.reply(call)
    assert (reply["error"], reply.get("kind"), reply["retryable"]) == (error, kind, retryable)
    assert served.audit(call)[0]["status"] == ("unknown" if error == "outcome_unknown" else "failure")
    served.recorder.catch_up()
    assert [x.header("toolfleet-reason") for x in served.history.letters_from(call.source)] == [letter] * bool(letter)
    assert SECRET.encode() not in reply.value
    logged = [line for line in served.workers[0].logs() if line.get("id") == call.id and SECRET in str(line)]
    assert len(logged) == (failure in ("backend", "transport", "exception"))


@pytest.mark.parametrize(
    ("tool", "error"),
    [
        ("read_hasty", "timeout"),
        ("read_plain_hasty", "timeout"),
        ("write_hasty", "outcome_unknown"),
        ("write_plain_hasty", "outcome_unknown"),
    ],
)
def test_a_timeout_is_answered_while_the_handler_is_still_held(served, tool, error):
    call = served.send(tool, {"gate": tool})
    reply = served.reply(call)
    assert (reply["error"], reply["retryable"]) == (error, error == "timeout")
    served.journal.open(tool)
    served.workers[0].wait_metric("toolfleet_handlers_stuck", 0)
    if tool == "write_plain_hasty":  # a thread cannot be stopped, so the truth follows
        assert served.replies(call, 2)[1]["ok"]
    assert len(served.journal.effects(call.id)) == (tool == "write_plain_hasty")


def test_a_deadline_shortens_the_timeout(served):
    calls = served.send_all([request(t, {"gate": "never"}, deadline=in_seconds(2)) for t in ("read", "write")])
    assert [served.reply(call)["error"] for call in calls] == ["timeout", "outcome_unknown"]


@pytest.mark.parametrize("script", [{"size": 2_000_000}, {"unserializable": True}], ids=["2 MB", "not JSON"])
def test_a_result_that_cannot_be_sent_is_ok_and_does_not_run_again(served, script):
    call = served.send("write", script)
    reply = served.reply(call)
    assert reply["ok"] and reply["truncated"] and reply["content"]
    assert len(reply.value) <= 900_000
    replay = served.reply(served.send("write", script, id=call.id, request_id="r" * 256, call_id="c" * 1000))
    assert replay["replayed"] and replay["truncated"] and replay["content"] == reply["content"]
    assert len(served.journal.starts(call.id)) == 1


def test_audit_entries_tell_who_asked_for_what_and_how_it_ended(served):
    about = {"session_id": "s1", "user_id": "ann", "user_request": "book it", "request_id": "r1"}
    before = datetime.now(UTC)
    call = served.send("write", '{"value":  7}', **about)
    (proposed,), (outcome,) = served.audit(call, "proposed"), served.audit(call)
    shared = about | {"v": 1, "tenant": "acme", "id": call.id, "tool": "write", "effect": "write", "approver": None}
    shared |= {"arguments": {"value": 7}, "raw": '{"value":  7}', "authorization": "automatic", "error": None}
    assert (shared | {"status": "not_run", "duration_ms": None}).items() <= proposed.fields.items()
    assert (shared | {"status": "success", "summary": "write succeeded: value=7"}).items() <= outcome.fields.items()
    assert outcome["duration_ms"] == served.reply(call)["duration_ms"]
    times = [before, *(datetime.fromisoformat(entry["time"]) for entry in (proposed, outcome)), datetime.now(UTC)]
    assert times == sorted(times)
    assert proposed.key == outcome.key == b"acme"


def test_a_blocked_call_is_audited_with_the_reason(served):
    entry = served.audit(served.send("write", allow_writes=False))[0]
    assert entry["authorization"] == "blocked"
    assert "does not allow writes" in entry["policy_reason"]


def test_nothing_is_claimed_until_kafka_has_the_proposed_entry(fleet):
    worker = fleet.start_worker()
    fleet.expect_error("Kafka refuses a record that must be written")
    fleet.configure_topic("audit", max_message_bytes=100)
    call = fleet.send("write")
    worker.wait_log("Kafka refuses a record that must be written")
    assert not fleet.journal.starts()
    assert not list(fleet.redis.scan_iter(f"{fleet.namespace}:*:call:*", count=10_000))
    fleet.configure_topic("audit", max_message_bytes=1_000_000)
    assert fleet.reply(call)["ok"]
    assert list(fleet.redis.scan_iter(f"{fleet.namespace}:*:call:*", count=10_000))
