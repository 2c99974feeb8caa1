"""A Redis that can lose the ledger, and one that has."""

import shutil

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions

from tests.faults.common import (
    APP,
    KINDS,
    UNKNOWN,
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

LOSS = "this is a new ledger"


@pytest.fixture
def fleet(make_fleet, own_redis):
    return make_fleet(redis_url=own_redis.url)


def finish_one_of_each(fleet):
    calls = fleet.send_all([request(tool) for tool in KINDS], partition=0)
    assert outcomes(fleet, calls) == ["ok"] * 3
    fleet.wait_committed(calls[-1])
    return calls


def reset_group(fleet):
    reset = ConsumerGroupTopicPartitions(fleet.topic("workers"), beginnings(fleet))
    fleet.admin.alter_consumer_group_offsets([reset])[reset.group_id].result()


def assert_only_the_guarded_one_is_not_rerun(fleet, calls):
    assert [outcome(fleet.replies(call, 2)[1]) for call in calls] == ["ok", "ok", UNKNOWN]
    assert starts(fleet, calls) == [2, 2, 1]
    assert reason(fleet, calls[2]) == UNKNOWN
    fleet.excuse("consistent", calls[1].id)  # its first result went with the ledger
    assert serves_every_partition(fleet)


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
    assert not [line for worker in workers for words in (LOSS, "evict", "persistence") for line in worker.logs(words)]


@pytest.mark.parametrize("loss", ["flushed", "replaced", "rolled back"])
def test_a_loss_under_a_running_worker_turns_redeliveries_into_unknowns(fleet, own_redis, tmp_path, loss):
    fleet.expect_error(LOSS)
    worker = fleet.start_worker(APP)
    data, snapshot = own_redis.folder / "appendonlydir", tmp_path / "snapshot"
    own_redis.freeze()
    shutil.copytree(data, snapshot)
    own_redis.thaw()
    running = run_until(fleet, "effect", "write", {"gate_after": "go"}, partition=1)
    calls = finish_one_of_each(fleet)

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
    assert worker.metric("toolfleet_ledger_losses_total") == 1
    assert not list(fleet.redis.scan_iter("*:call:*"))

    fleet.journal.open("go")
    assert outcomes(fleet, [running]) == ["ok"]
    fleet.wait_committed(running)
    redeliver(fleet, worker)
    assert_only_the_guarded_one_is_not_rerun(fleet, calls)
    assert fleet.replies(running, 2)[1]["content"] == fleet.reply(running)["content"]


def test_a_loss_while_no_worker_runs_is_noticed_by_the_next(fleet):
    fleet.expect_error(LOSS)
    worker = fleet.start_worker(APP)
    calls = finish_one_of_each(fleet)
    assert worker.stop() == 0
    fleet.redis.flushall()
    reset_group(fleet)

    fleet.start_worker(APP).wait_log(LOSS)
    assert_only_the_guarded_one_is_not_rerun(fleet, calls)


def test_a_redelivery_older_than_the_retention_is_unknown(fleet):
    worker = fleet.start_worker(APP, retention_seconds=2)
    calls = finish_one_of_each(fleet)
    eventually(lambda: not list(fleet.redis.scan_iter("*:call:*")), "the ledger to forget")
    redeliver(fleet, worker)
    assert_only_the_guarded_one_is_not_rerun(fleet, calls)
