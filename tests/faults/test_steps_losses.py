"""Calls with steps, when Redis loses them."""

import shutil

import pytest
import redis

from tests.faults.common import UNKNOWN, outcomes
from tests.long_calls.steps import APP, complete, started, token_of, wait_until_waiting
from tests.support.waiting import eventually
from toolfleet import CompletionError

HOUR = 3600
REPAIRED = "the ledger is repaired"


@pytest.mark.parametrize("loss", ["rolled back", "flushed with no worker"])
def test_after_a_loss_no_finished_step_runs_again_and_no_waiting_call_is_dropped(make_fleet, own_redis, tmp_path, loss):
    fleet = make_fleet(redis_url=own_redis.url, lease_seconds=2)
    fleet.expect_error("Redis has lost data")
    worker = fleet.start_worker(APP)
    script = {"steps": 3, "gates": {1: "go"}, "pauses": {1: HOUR}}
    guarded, idempotent = (fleet.send(tool, script) for tool in ("job", "job_upsert"))
    running = fleet.send("job", {"steps": 4, "gates": {1: "go", 2: "on"}})
    for call in (guarded, idempotent, running):
        fleet.journal.wait("start", call.id, 2)
    data, snapshot = own_redis.folder / "appendonlydir", tmp_path / "snapshot"
    own_redis.freeze()
    shutil.copytree(data, snapshot)
    own_redis.thaw()

    fleet.journal.open("go")
    waiting, read = (fleet.send(tool, {"completion": HOUR}, context={"a": 1}) for tool in ("job", "job_read"))
    settled = fleet.send("job", {"completion": 0})
    for call, count in ((guarded, 2), (idempotent, 2), (running, 2), (waiting, 1), (read, 1)):
        wait_until_waiting(fleet, call, count)
    fleet.journal.wait("start", running.id, 3)
    assert outcomes(fleet, [settled]) == [UNKNOWN]
    with fleet.blocking_client() as client:
        complete(fleet, client, settled)
        fleet.wait_committed(settled)
        if loss == "rolled back":
            own_redis.kill()
            shutil.rmtree(data)
            shutil.copytree(snapshot, data)
            own_redis.start()
        else:
            worker.kill()
            fleet.redis.flushall()
            worker = fleet.start_worker(APP)
        worker.wait_log(REPAIRED)
        fleet.journal.open("on")

        assert outcomes(fleet, [guarded, running]) == [UNKNOWN, "ok" if loss == "rolled back" else UNKNOWN]
        assert client.result(settled.id).ok and client.status(waiting.id).state == "waiting"
        with pytest.raises(CompletionError):
            client.complete(token_of(fleet, waiting)[:-32] + "0" * 32)
        complete(fleet, client, waiting, "rendered")
        client.complete(token_of(fleet, read, 2), "read")
        wait_until_waiting(fleet, idempotent, 3)
        eventually(lambda: started(fleet, idempotent).count(1) == 2, "the idempotent call to run its step again")
        client.cancel(idempotent.id)
    assert [fleet.reply(call)["content"] for call in (waiting, read)] == ["rendered", "read"]
    assert (started(fleet, guarded), started(fleet, waiting)) == ([0, 1], [0])
    assert started(fleet, idempotent) == ([0, 1, 1] if loss == "rolled back" else [0, 1, 0, 1])


def test_an_early_completion_counts_when_a_repair_rebuilds_its_wait(make_fleet, own_redis):
    fleet = make_fleet(redis_url=own_redis.url, lease_seconds=2)
    fleet.expect_error("Redis has lost data")
    worker = fleet.start_worker(APP)
    done, failed = (fleet.send("job", {"completion": HOUR, "gates": {0: "go"}}) for _ in range(2))
    with fleet.blocking_client() as client:
        complete(fleet, client, done, "rendered")
        client.fail(token_of(fleet, failed), "no such scene", applied=False)
    own_redis.freeze()
    fleet.journal.open("go")
    for call in (done, failed):
        assert fleet.audit(call, "proposed", 2)[1]["action"] == "wait"
    worker.kill()
    own_redis.kill()  # before it has heard that the handlers wait
    own_redis.start()

    fleet.start_worker(APP).wait_log(REPAIRED)
    assert outcomes(fleet, [done, failed]) == ["ok", "failed"]
    assert fleet.reply(done)["content"] == "rendered"
    assert (started(fleet, done), started(fleet, failed)) == ([0], [0])


def test_tokens_stay_good_when_a_new_worker_is_the_first_to_reach_an_empty_redis(make_fleet, own_redis):
    fleet = make_fleet(redis_url=own_redis.url)
    fleet.expect_error("Redis has lost data")
    old = fleet.start_worker(APP)
    done, overdue = fleet.send("job", {"completion": HOUR}), fleet.send("job", {"completion": 0.1})
    with fleet.blocking_client() as client:
        complete(fleet, client, done)
        assert outcomes(fleet, [done, overdue]) == ["ok", UNKNOWN]
        fleet.wait_committed(overdue)
        old.freeze()
        with redis.Redis.from_url(own_redis.url) as server:
            server.flushall()
        new = fleet.start_worker(APP, wait=False)
        new.wait_log("starting")  # by now it has stored a signing key of its own
        old.thaw()
        old.wait_log("Redis has lost data")
        assert old.stop() == 0

        with pytest.raises(CompletionError) as second:
            client.complete(token_of(fleet, done))
        client.complete(token_of(fleet, overdue), "late")
        assert client.result(overdue.id).content == "late"
    assert second.value.reason == "used_token"
