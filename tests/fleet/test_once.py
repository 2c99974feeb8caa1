"""A guarded call runs once, whoever is asked and however often."""

import json

import pytest

from tests.support.fleet import Fleet, request

LEASE = 2


@pytest.fixture(scope="module")
def module_fleet(kafka, redis_url, tmp_path_factory):
    with Fleet(kafka, redis_url, tmp_path_factory.mktemp("fleet"), lease_seconds=LEASE) as fleet:
        fleet.start_workers(2)
        yield fleet


def test_the_same_id_on_another_worker_replays_the_stored_result(served):
    first, second = served.workers
    call = served.send("write", {"value": 1}, partition=first.partitions[0])
    original = served.reply(call)
    replay = served.reply(
        served.send("write", {"value": 1}, id=call.id, request_id="2", partition=second.partitions[0])
    )
    assert (original["replayed"], replay["replayed"]) == (False, True)
    assert replay["content"] == original["content"]
    assert [step["pid"] for step in served.journal.effects(call.id)] == [first.pid]
    second.wait_metric("toolfleet_replays_total", lambda count: count >= 1)


def test_a_tool_that_runs_for_three_leases_runs_once(served):
    calls = [request(tool, {"seconds": 3 * LEASE + 0.2}) for tool in ("write", "write_plain", "upsert")]
    served.send_all(calls, partition=0)
    for call in calls:
        served.journal.wait("start", call["id"])
    served.send_all(calls, partition=1)  # the other worker now watches for the lease to lapse
    for call in calls:
        assert [reply["ok"] for reply in served.replies(call, 2)] == [True, True]
        assert len(served.journal.starts(call["id"])) == 1


@pytest.mark.parametrize("request_id", [None, "deliberate"])
def test_a_duplicate_in_mid_run_gets_the_same_final_result(served, request_id):
    gate = f"mid-run-{request_id}"
    call = served.send("write", {"gate": gate}, partition=0)
    served.journal.wait("start", call.id)
    duplicate = served.send("write", {"gate": gate}, id=call.id, request_id=request_id, partition=1)
    assert served.reply(duplicate, final=False)["error"] == "in_progress"
    served.journal.open(gate)
    finals = [served.reply(call), served.reply(duplicate)] if request_id else served.replies(call, 2)
    assert finals[0]["ok"] and finals[0]["content"] == finals[1]["content"]
    assert len(served.journal.starts(call.id)) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"tool": "upsert"},
        {"tool": "no_such_tool"},
        {"arguments": {"value": 2}},
        {"arguments": {"value": True}},
        {"user_id": "someone else"},
        {"context": {"role": "admin"}},
    ],
    ids=str,
)
def test_an_id_reused_for_something_else_is_a_conflict(served, change):
    call = served.send("write", {"value": 1})
    original = served.reply(call)
    served.send_all([call.fields | change])
    conflict = served.replies(call, 2)[1]
    assert (conflict["error"], conflict["retryable"], conflict.get("content")) == ("conflict", False, None)
    served.send_all([call])
    assert served.replies(call, 3)[2]["content"] == original["content"]
    assert len(served.journal.starts(call.id)) == 1


def test_a_finished_call_replays_for_the_same_arguments_however_they_are_written(served):
    call = served.send("write", {"value": {"a": 1, "b": [10**20, "é"]}, "size": 0})
    original = served.reply(call)
    assert original["content"]["value"]["b"][0] == 10**20
    reordered = {"size": 0, "value": {"b": [10**20, "é"], "a": 1}}
    for number, same in enumerate(
        [reordered, json.dumps(reordered, indent=2), json.dumps(reordered).replace("1}", "1.0}")]
    ):
        reply = served.reply(served.send("write", same, id=call.id, request_id=f"same-{number}"))
        assert reply["replayed"] and reply["content"] == original["content"]
    other = {"value": {"a": 1, "b": [10**20 + 1, "é"]}, "size": 0}
    assert served.reply(served.send("write", other, id=call.id, request_id="other"))["error"] == "conflict"
    assert len(served.journal.starts(call.id)) == 1


def test_fifty_racers_have_one_winner(served):
    racers = [request("write", {"seconds": 0.05}, id="raced", request_id=f"racer-{n}") for n in range(50)]
    served.send_all(racers, key=None, producer=served.producer(sticky_partitioning_linger_ms=0))
    replies = [served.reply(racer) for racer in racers]
    assert {r.partition for r in served.history.requests if r.get("id") == "raced"} == {0, 1}
    assert all(reply["ok"] and reply["content"] == replies[0]["content"] for reply in replies)
    assert [reply["replayed"] for reply in replies].count(False) == 1
    assert len(served.journal.starts("raced")) == 1


def test_a_call_that_failed_with_no_effect_runs_again_only_on_a_new_request(served):
    call = served.send("write", {"fail": "unreachable", "fail_times": 1})
    assert served.reply(call)["retryable"]
    served.send_all([call])
    assert served.replies(call, 2)[1]["error"] == "failed"
    retry = served.reply(served.send_all([call.fields | {"request_id": "again"}])[0])
    assert retry["content"]["attempt"] == 2
    assert (len(served.journal.starts(call.id)), len(served.journal.effects(call.id))) == (2, 1)


@pytest.mark.parametrize(("tool", "starts"), [("write", 1), ("upsert", 2)])
def test_after_an_unknown_outcome_only_an_idempotent_call_runs_again(served, tool, starts):
    call = served.send(tool, {"fail": "backend", "fail_times": 1})
    first = served.reply(call)
    assert (first["error"], first["retryable"]) == ("outcome_unknown", tool == "upsert")
    retry = served.reply(served.send_all([call.fields | {"request_id": "again"}])[0])
    assert retry.get("error") == (None if tool == "upsert" else "outcome_unknown")
    assert len(served.journal.starts(call.id)) == starts


def test_a_passed_deadline_does_not_hide_a_done_effect(served):
    call = served.send("write")
    original = served.reply(call)
    late = served.send("write", id=call.id, request_id="late", deadline="2001-01-01T00:00:00Z")
    assert served.reply(late)["content"] == original["content"]


def test_ids_never_collide_across_tenants(served):
    names = [("a:b", "c"), ("a", "b:c"), ("a", "b"), ("A", "b"), ("{a}", "b"), ("a", "{b}"), ("a}:", "b"), ("a", "b ")]
    names += [
        ("1:a", "b"),
        ("ab", "c"),
        ("a", "bc"),
        ("租户", "呼び出し"),
        ("é", "b"),
        ("e\u0301", "b"),
        ("a\0", "b\n"),
    ]
    names += [("😀" * 256, "😀" * 256)]
    calls = served.send_all([request("write", tenant=tenant, id=id) for tenant, id in names])
    assert [(r["replayed"], r["content"]["tenant"]) for r in map(served.reply, calls)] == [(False, t) for t, _ in names]
    assert set(names) <= {(step["tenant"], step["id"]) for step in served.journal.effects()}


def test_a_stale_owner_cannot_overwrite_anothers_outcome(fleet):
    stale, other = fleet.start_workers(2, lease_seconds=1)
    call = fleet.send("upsert", {"gate": "go"}, partition=stale.partitions[0])
    fleet.journal.wait("start", call.id)
    stale.freeze()
    takeover = fleet.send_all([call.fields | {"request_id": "takeover"}], partition=other.partitions[0])[0]
    fleet.journal.open("go")
    winner = fleet.reply(takeover)["content"]
    assert (winner["pid"], winner["attempt"]) == (other.pid, 2)
    stale.thaw()
    stale.wait_log("passed to another owner")
    assert fleet.reply(call)["content"] == winner
    assert fleet.reply(fleet.send_all([call.fields | {"request_id": "later"}])[0])["content"] == winner
