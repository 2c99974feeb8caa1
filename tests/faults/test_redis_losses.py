"""A Redis that can lose the ledger, and one that has."""

import json
import shutil
import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from scripts import release
from tests.approvals.desk import decide, park, pending, wait_pending
from tests.faults.common import (
    APP,
    KINDS,
    UNKNOWN,
    again,
    beginnings,
    outcome,
    outcomes,
    reason,
    redeliver,
    run_until,
    serves_every_partition,
    starts,
)
from tests.support.fleet import request
from tests.support.waiting import eventually

LOSS, REPAIRED = "Redis has lost data", "the ledger is repaired"


@pytest.fixture
def fleet(make_fleet, own_redis):
    fleet = make_fleet(redis_url=own_redis.url)
    fleet.expect_error(LOSS)
    return fleet


def finish_one_of_each(fleet, **options):
    calls = fleet.send_all([request(tool) for tool in KINDS], partition=0, **options)
    assert outcomes(fleet, calls) == ["ok"] * 3
    fleet.wait_committed(calls[-1])
    return calls


def reset_group(fleet):
    reset = ConsumerGroupTopicPartitions(fleet.topic("workers"), beginnings(fleet))
    fleet.admin.alter_consumer_group_offsets([reset])[reset.group_id].result()


def lose_all_while_no_worker_runs(fleet, worker):
    assert worker.stop() == 0
    fleet.redis.flushall()


def test_a_worker_refuses_an_evicting_redis_unless_told_and_warns_of_one_without_persistence(fleet):
    fleet.redis.config_set("maxmemory-policy", "volatile-lru")
    fleet.redis.config_set("appendonly", "no")
    call = fleet.send("write")

    refused = fleet.cli("worker", APP)
    assert refused.returncode in (1, 2)
    assert all(words in refused.stderr for words in ("volatile-lru", "noeviction", "--allow-eviction"))
    assert "Traceback" not in refused.stderr
    assert starts(fleet, [call]) == [0]

    worker = fleet.start_worker(APP, allow_eviction=True)
    assert [worker.wait_log(words)["level"] for words in ("may evict", "no persistence")] == ["warning"] * 2
    assert outcomes(fleet, [call]) == ["ok"]


def test_a_backlog_from_before_the_first_worker_runs_without_a_warning(fleet):
    calls = fleet.send_all([request(tool) for tool in KINDS * 20])
    assert fleet.redis.dbsize() == 0
    workers = fleet.start_workers(2, APP)
    assert set(outcomes(fleet, calls)) == {"ok"}
    assert not [line for w in workers for words in (LOSS, "repair", "evict", "persistence") for line in w.logs(words)]


@pytest.mark.parametrize("loss", ["flushed", "replaced", "rolled back"])
def test_after_a_loss_under_a_running_worker_finished_calls_replay_whole_and_running_ones_go_on(
    fleet, own_redis, tmp_path, loss
):
    worker = fleet.start_worker(APP)
    data, snapshot = own_redis.folder / "appendonlydir", tmp_path / "snapshot"
    own_redis.freeze()
    shutil.copytree(data, snapshot)
    own_redis.thaw()
    running = run_until(fleet, "effect", "write", {"gate_after": "go"}, partition=1)
    calls = finish_one_of_each(fleet, timestamp=int(time.time() * 1000) + 60_000)  # their caller's clock is fast

    if loss == "flushed":
        fleet.redis.flushall()
    else:
        marker = next(fleet.redis.scan_iter("*:marker"))
        for _ in range(2):  # the worker has seen the first of two heartbeats stored
            beat = fleet.redis.get(marker)
            eventually(lambda beat=beat: fleet.redis.get(marker) != beat, "a heartbeat")
        own_redis.kill()
        shutil.rmtree(data)
        if loss == "rolled back":
            shutil.copytree(snapshot, data)
        own_redis.start()
    assert worker.wait_log(LOSS)["level"] == "error"
    worker.wait_log(REPAIRED)
    assert worker.metric("toolfleet_ledger_losses_total") == 1

    duplicate = again(fleet, running)
    assert fleet.reply(duplicate, final=False)["error"] == "in_progress"
    fleet.journal.open("go")
    assert fleet.reply(duplicate)["content"] == fleet.reply(running)["content"]
    fleet.wait_committed(running)
    redeliver(fleet, worker)
    for call in calls[1:]:
        assert fleet.replies(call, 2)[1]["content"] == fleet.reply(call)["content"]
    assert starts(fleet, [*calls[1:], running]) == [1, 1, 1]


def test_a_total_loss_while_no_worker_runs_leaves_each_call_as_it_stood(fleet):
    worker = fleet.start_worker(APP, lease_seconds=2)
    done, secret = (
        fleet.send("write", {"value": 2**70}),
        fleet.send("sign_in", {"password": "1234"}, context={"pin": 7}),
    )
    failed, refused = fleet.send("write", {"fail": "other", "fail_times": 1}), fleet.send("write", {"nonsense": 1})
    unknown, resolved, excused = (fleet.send("write", {"fail": "exception", "fail_times": 1}) for _ in range(3))
    finished = [done, secret, failed, refused, unknown, resolved, excused]
    before = outcomes(fleet, finished)
    assert before == ["ok", "ok", "failed", "invalid_arguments", UNKNOWN, UNKNOWN, UNKNOWN]
    for call, word in ((resolved, "--applied"), (excused, "--not-applied")):
        assert fleet.cli("calls", "resolve", call.id, "--tenant", "acme", word).returncode == 0
    fleet.excuse("once", excused.id)  # the resolution is untrue
    fleet.excuse("honest", excused.id)
    fleet.expect_error("unexpected exception")
    cut_off = run_until(fleet, "effect", "write", {"gate_after": "never"})
    worker.kill()
    queued = fleet.send("write")
    fleet.redis.flushall()

    worker = fleet.start_worker(APP, lease_seconds=2)
    assert outcomes(fleet, [queued, cut_off]) == ["ok", UNKNOWN]
    listed = fleet.cli("calls", "list", "--json").stdout.splitlines()
    assert {json.loads(line)["id"] for line in listed} == {unknown.id, cut_off.id}
    counts = [len(fleet.history.finals_to(call.name)) for call in finished]
    fleet.send_all(finished)
    replies = [fleet.replies(call, count + 1)[count] for call, count in zip(finished, counts, strict=True)]
    assert list(map(outcome, replies)) == [*before[:5], "ok", UNKNOWN]
    assert [replies[0].get(name) for name in ("replayed", "truncated")] == [True, True]
    assert replies[0]["summary"] == f"write succeeded: value={2**70}"
    assert starts(fleet, finished) == [1, 1, 1, 0, 1, 1, 1]

    retries = [again(fleet, call) for call in (done, secret, unknown, excused)]
    others = fleet.send_all(
        [done.fields | {"arguments": {}, "request_id": "2"}, secret.fields | {"user_id": "x", "request_id": "2"}]
    )
    assert outcomes(fleet, [*retries[:3], *others]) == ["ok", "ok", UNKNOWN, "conflict", "conflict"]
    fleet.reply(retries[3])
    assert starts(fleet, [done, secret, unknown, excused]) == [1, 1, 1, 2]
    with fleet.blocking_client() as client:
        assert client.status(done.id).reply.truncated
        assert client.status(done.id, user_id="another").state == "not_found"


def test_a_caller_is_told_nothing_that_the_audit_trail_lacks(fleet):
    refusing = "Kafka refuses a record that must be written"
    fleet.expect_error(refusing)
    worker = fleet.start_worker(APP, lease_seconds=2)
    finished = run_until(fleet, "effect", "upsert", {"gate_after": "go"})
    fleet.configure_topic("audit", max_message_bytes=100)
    fleet.journal.open("go")
    refused = fleet.send("write", {"nonsense": 1})
    worker.wait_log(refusing)
    eventually(lambda: len(fleet.redis.keys("*:call:*")) >= 2, "the ledger to have the refusal too")
    assert fleet.reply(fleet.send("read"))["ok"]  # which no ledger can contradict
    worker.kill()
    fleet.recorder.catch_up()
    assert not fleet.history.finals_to(finished.name) and not fleet.history.finals_to(refused.name)

    fleet.redis.flushall()
    fleet.configure_topic("audit", max_message_bytes=1_000_000)
    heir = fleet.start_worker(APP, lease_seconds=2)
    assert fleet.reply(finished)["content"]["pid"] == heir.pid
    assert fleet.reply(refused)["error"] == "invalid_arguments"


def test_a_call_that_waits_for_a_slot_again_leaves_nothing_in_doubt_when_its_worker_dies(fleet):
    refusing = "Kafka refuses a record that must be written"
    fleet.expect_error(refusing)
    worker = fleet.start_worker(APP, lease_seconds=2, concurrency=1)
    fleet.configure_topic("audit", max_message_bytes=100)
    call = fleet.send("write")
    worker.wait_log(refusing)  # so it gives up the only slot
    run_until(fleet, "start", "read", {"gate": "go"})
    fleet.configure_topic("audit", max_message_bytes=1_000_000)
    eventually(
        lambda: any(entry.get("action") == "release" for entry in fleet.history.audit_of(call.name)), "a release"
    )
    worker.kill()
    fleet.redis.flushall()
    fleet.journal.open("go")

    fleet.start_worker(APP, lease_seconds=2)
    assert (outcomes(fleet, [call]), starts(fleet, [call])) == (["ok"], [1])


def test_a_request_that_was_told_conflict_never_runs_even_if_the_other_call_is_lost(fleet):
    worker = fleet.start_worker(APP)
    waits = park(fleet)
    (other,) = fleet.send_all([request("write", id=waits.id, request_id="2")])
    assert fleet.audit(other)[0]["error"] == "conflict"
    decide(fleet, waits, False)
    fleet.audit(waits)
    lose_all_while_no_worker_runs(fleet, worker)

    fleet.start_worker(APP).wait_log(REPAIRED)
    assert outcome(fleet.replies(*fleet.send_all([other]), 2)[1]) == "conflict"
    assert starts(fleet, [other]) == [0]


def test_a_needless_repair_changes_nothing_even_for_calls_that_the_trail_cannot_tell_apart(fleet, own_redis):
    worker = fleet.start_worker(APP)
    wrong, right = (request("sign_in", {"password": word}, id="y") for word in (1234, "1234"))
    for count, fields in enumerate((wrong, right), 1):
        fleet.replies(*fleet.send_all([fields]), count)
    running, waits = run_until(fleet, "start", "write", {"gate": "go"}, context={"a": 1}), park(fleet)
    own_redis.stop()
    own_redis.start()
    worker.wait_log(REPAIRED)

    assert fleet.replies(*fleet.send_all([right]), 3)[2]["replayed"]
    assert outcome(fleet.replies(right, 3)[2]) == "ok"
    other = fleet.send_all([running.fields | {"context": {"a": 2}, "request_id": "2"}])
    assert outcomes(fleet, other) == ["conflict"]
    fleet.journal.open("go")
    decide(fleet, waits)
    assert outcomes(fleet, [running, waits]) == ["ok", "ok"]
    assert not worker.logs(LOSS)


def test_the_trail_has_no_hash_that_depends_on_a_secret_or_the_context(fleet):
    fleet.start_worker(APP)
    calls = [fleet.send("sign_in", {"password": word}, context={"pin": word}) for word in ("1234", "4321")]
    assert len({fleet.audit(call, phase)[0]["fingerprint"] for call in calls for phase in ("proposed", "outcome")}) == 1


def test_lost_approvals_are_asked_for_again_or_answered(fleet):
    worker = fleet.start_worker(APP)
    old = park(fleet, partition=0, timestamp=int(time.time() * 1000) - 3_000_000)
    gone = park(fleet, partition=1, call_id="theirs")
    waits, denied, ran = (park(fleet, "wire", {"value": "kept"}, partition=0, context={"a": 1}) for _ in range(3))
    decide(fleet, denied, False)
    decide(fleet, ran)
    assert outcomes(fleet, [denied, ran]) == ["denied", "ok"]
    lose_all_while_no_worker_runs(fleet, worker)
    fleet.delete_records(gone)

    fleet.start_worker(APP, retention_seconds=600)
    for call in (waits, old):
        wait_pending(fleet, call, 2)
    assert {approval.id for approval in pending(fleet).items} == {waits.id, old.id}
    decide(fleet, old)
    assert fleet.reply(old)["ok"]
    decide(fleet, waits)
    assert fleet.reply(waits)["content"]["value"] == "kept"
    assert (fleet.reply(gone)["error"], fleet.reply(gone)["call_id"]) == ("expired", "theirs")
    assert outcomes(fleet, [again(fleet, denied), again(fleet, ran)]) == ["denied", "ok"]
    assert starts(fleet, [gone, waits, denied, ran]) == [0, 1, 0, 1]


def test_an_old_snapshot_restored_while_no_worker_runs_is_noticed(fleet, own_redis, tmp_path):
    data, snapshot = own_redis.folder / "appendonlydir", tmp_path / "snapshot"
    worker = fleet.start_worker(APP)
    own_redis.freeze()
    shutil.copytree(data, snapshot)
    own_redis.thaw()
    calls = finish_one_of_each(fleet)
    assert worker.stop() == 0
    own_redis.kill()
    shutil.rmtree(data)
    shutil.copytree(snapshot, data)
    own_redis.start()
    reset_group(fleet)

    fleet.start_worker(APP)
    assert [outcome(fleet.replies(call, 2)[1]) for call in calls] == ["ok"] * 3
    assert starts(fleet, calls) == [2, 1, 1]


def test_bad_audit_entries_make_the_repair_more_careful_and_do_not_stop_it(fleet):
    worker = fleet.start_worker(APP)
    done = fleet.send("write")
    proposal = fleet.audit(done, "proposed")[0].value
    fleet.audit(done)
    lose_all_while_no_worker_runs(fleet, worker)
    before, newer = fleet.send("write"), request()
    for value in (proposal, b"\xff{", json.dumps({"v": 2, "tenant": "acme", "id": newer["id"]}).encode()):
        fleet.send_raw(value, topic="audit", key=b"acme")
    fleet.excuse("well_formed")

    worker = fleet.start_worker(APP, lease_seconds=2)
    assert worker.wait_log("unreadable")["unreadable"] == 2
    calls = [again(fleet, done), before, *fleet.send_all([newer, request()])]
    assert outcomes(fleet, calls) == ["ok", UNKNOWN, UNKNOWN, "ok"]
    assert starts(fleet, calls) == [1, 0, 0, 1]


def test_requests_whose_audit_entries_kafka_has_deleted_are_unknown(fleet):
    worker = fleet.start_worker(APP)
    entry = fleet.audit(call := fleet.send("write"))[0]
    fleet.audit(fleet.send("write"))
    lose_all_while_no_worker_runs(fleet, worker)
    fleet.delete_records(entry)
    reset_group(fleet)

    fleet.start_worker(APP).wait_log("Kafka has deleted audit entries")
    assert (outcome(fleet.replies(call, 2)[1]), starts(fleet, [call])) == (UNKNOWN, [1])


GATED_REPAIR = """
import itertools, os
from tests.faults.app import tools
from tests.support import journal
from toolfleet.ledger.repairs import Repairs

restore, batches = Repairs.restore, itertools.count()

async def gated(self, facts, holder="", shards=None):
    if holder and next(batches):
        await journal.pass_gate(str(os.getpid()))
    await restore(self, facts, holder, shards)

Repairs.restore = gated
"""


def test_a_repair_shows_its_progress_outlives_its_worker_and_can_be_ended(fleet):
    worker = fleet.start_worker(APP)
    done = fleet.send("write")
    fleet.audit(done)
    lose_all_while_no_worker_runs(fleet, worker)
    entry = json.loads(fleet.audit(done)[0].value)
    filler = fleet.producer(linger_ms=50, compression_type="zstd")
    fleet.recorder.close()  # it would take longer over these than the repair does
    fleet.check_at_end = False
    for number in range(60_000):
        filler.produce(fleet.topic("audit"), json.dumps(entry | {"id": str(number)}).encode(), partition=1)
    filler.flush()
    (fleet.folder / "gated.py").write_text(GATED_REPAIR)

    def start_and_freeze_in_mid_repair():
        worker = fleet.start_worker("gated:tools", wait=False, lease_seconds=2)
        worker.wait_metric("toolfleet_ledger_repair_entries_left", lambda left: left > 0)
        worker.freeze()
        fleet.journal.open(str(worker.pid))  # so that it goes on once it is thawed
        return worker

    first = start_and_freeze_in_mid_repair()
    assert "of 60,002 audit entries read" in fleet.cli("status").stdout
    assert "wait for a repair" in fleet.cli("doctor").stdout
    second = fleet.start_worker(APP, lease_seconds=2)
    with fleet.blocking_client() as client:
        assert client.call("write", {}, id=done.id, allow_writes=True).truncated
    first.thaw()
    eventually(lambda: first.logs("this repair is over") or first.logs("was interrupted"), "the first to give up")
    assert second.logs(REPAIRED)
    assert not first.logs(REPAIRED)

    first.kill()
    lose_all_while_no_worker_runs(fleet, second)
    third = start_and_freeze_in_mid_repair()
    unsure = fleet.cli("repair", "end")
    assert (unsure.returncode, "can run twice" in unsure.stdout, "--yes" in unsure.stderr) == (2, True, True)
    assert fleet.cli("repair", "end", "--yes", "--by", "ops").returncode == 0
    assert json.loads(fleet.cli("status", "--json").stdout)["repair"] is None
    assert "not being repaired" in fleet.cli("repair", "end", "--yes").stderr
    third.thaw()
    with fleet.blocking_client() as client:
        assert client.call("write", {}, allow_writes=True).ok
    assert third.metric("toolfleet_ledger_repairing") == 0


def test_calls_of_the_last_release_are_rebuilt_too_though_its_entries_name_no_token(fleet):
    old = fleet.start_worker(APP, toolfleet=[release.program("toolfleet")], lease_seconds=2)
    done, parked = fleet.send("write", {"value": 1}, context={"a": 1}), park(fleet)
    fleet.audit(done)
    fleet.wait_committed(parked)
    cut_off = run_until(fleet, "effect", "write", {"gate_after": "never"})
    old.kill()
    fleet.redis.flushall()

    worker = fleet.start_worker(APP, lease_seconds=2)
    assert worker.wait_log("name no token")["without_token"] == 2
    calls = [again(fleet, done), again(fleet, cut_off), parked]
    assert outcomes(fleet, calls) == ["ok", UNKNOWN, "expired"]
    assert starts(fleet, calls) == [1, 1, 0]


def test_a_redelivery_older_than_the_retention_is_unknown_even_if_that_has_since_been_raised(fleet):
    worker = fleet.start_worker(APP, retention_seconds=2)
    calls = finish_one_of_each(fleet)
    (ahead,) = fleet.send_all([request()], partition=0, timestamp=int(time.time() * 1000) + 60_000)
    fleet.wait_committed(ahead)
    eventually(lambda: len(list(fleet.redis.scan_iter("*:call:*"))) == 1, "the ledger to forget")
    assert worker.stop() == 0
    reset_group(fleet)

    fleet.start_worker(APP)
    assert [outcome(fleet.replies(call, 2)[1]) for call in [*calls, ahead]] == ["ok", "ok", UNKNOWN, "ok"]
    assert starts(fleet, [*calls, ahead]) == [2, 2, 1, 1]
    assert reason(fleet, calls[2]) == UNKNOWN
    fleet.excuse("consistent", calls[1].id)  # its first result has expired
    assert serves_every_partition(fleet)
