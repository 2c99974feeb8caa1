"""Failovers under load, with Sentinels and a replica."""

from collections import Counter

import pytest

from scripts.stack import SentinelRedis
from tests.faults.common import APP, outcomes, starts
from tests.support.fleet import request
from tests.support.waiting import eventually

pytestmark = pytest.mark.real_kafka


@pytest.fixture
def redis(tmp_path):
    with SentinelRedis(tmp_path / "redis") as redis:
        yield redis


@pytest.fixture
def fleet(redis, make_fleet):
    fleet = make_fleet(redis_url=redis.primary.url, **redis.settings)
    fleet.expect_error("Redis has lost data")
    return fleet


@pytest.mark.parametrize("kind", ["planned", "crashed with a lagging replica"])
def test_a_failover_under_a_backlog_leaves_no_unknown_outcome_and_repeats_nothing(fleet, redis, kind):
    workers = fleet.start_workers(2, APP, concurrency=20, replica_wait_seconds=5 if kind == "planned" else 0.5)
    if kind != "planned":
        redis.lag()
    calls = fleet.send_all([request("write", {"seconds": 0.05}, tenant=f"t{number % 8}") for number in range(3000)])
    eventually(lambda: len(fleet.journal.effects()) > 300, "the backlog to be under way")
    if kind == "planned":
        redis.fail_over()
    else:
        assert redis.behind() > 100_000
        redis.crash()
    assert len(fleet.journal.effects()) < 3000
    redis.restore()

    assert Counter(outcomes(fleet, calls)) == {"ok": 3000}
    resent = fleet.send_all([call.fields | {"request_id": "again"} for call in calls])
    assert [fleet.reply(call)["content"] for call in resent] == [fleet.reply(call)["content"] for call in calls]
    assert len(fleet.journal.starts()) == len(fleet.journal.effects()) == 3000
    assert any(worker.logs("the ledger is repaired") for worker in workers)


def test_a_claim_waits_for_the_replica_but_not_for_ever(fleet, redis):
    worker = fleet.start_worker(APP, replica_wait_seconds=4)
    worker.wait_metric("toolfleet_ledger_replicas", 1)
    eventually(lambda: "claims wait for 1 replica" in fleet.cli("doctor").stdout, "the worker's report")

    redis.replica.freeze()
    call = fleet.send("write")
    assert fleet.reply(fleet.send("read"))["ok"]
    assert starts(fleet, [call]) == [0] or worker.logs("go on without it")
    assert fleet.reply(call)["ok"]
    assert worker.wait_log("go on without it")["level"] == "warning"
    worker.wait_metric("toolfleet_ledger_replicas_missing", 1)
    eventually(lambda: "do not wait for every replica" in fleet.cli("doctor").stdout, "the worker's report")

    redis.replica.thaw()
    worker.wait_metric("toolfleet_ledger_replicas_missing", 0)
