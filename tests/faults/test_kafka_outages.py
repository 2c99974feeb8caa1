"""Kafka goes away and comes back. Workers reach it through a proxy, and the test directly."""

import re

import pytest

from scripts.stack import Kafka, Proxy, free_port
from tests.faults.common import (
    APP,
    KINDS,
    again,
    outcomes,
    run_until,
    serves_every_partition,
    starts,
    unanswered,
    visitor,
    wait_idle,
)
from tests.support.waiting import eventually

# A request's header: the API key, its version and number, and the client id. One read may hold several requests.
OFFSET_COMMIT = re.compile(rb"\x00\x08.{6}\x00\x09toolfleet", re.DOTALL)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    port = free_port()
    # A restarted broker cannot register until its former self has timed out.
    broker = Kafka(tmp_path_factory.mktemp("kafka"), {"broker.session.timeout.ms": 3000})
    with Proxy(port) as network:
        broker.config["broker.heartbeat.interval.ms"] = 500
        broker.config["listeners"] += f",PROXIED://127.0.0.1:{port}"
        broker.config["listener.security.protocol.map"] += ",PROXIED:PLAINTEXT"
        broker.config["advertised.listeners"] = f"PLAINTEXT://{broker.bootstrap},PROXIED://{network.address}"
        with broker:
            yield broker, network


@pytest.fixture
def fleet(make_fleet, servers):
    broker, network = servers
    fleet = make_fleet(kafka=broker.bootstrap, lease_seconds=2)
    fleet.settings["kafka"] = network.address
    yield fleet
    network.mend()
    broker.thaw()
    broker.start()


def has_members(fleet):
    group = fleet.topic("workers")
    return bool(fleet.admin.describe_consumer_groups([group])[group].result().members)


@pytest.mark.parametrize("fault", ["killed", "frozen", "cut off"])
def test_a_worker_rides_out_an_outage_and_sends_the_replies_that_waited(fleet, servers, fault):
    broker, network = servers
    begin, end = {
        "killed": (broker.kill, broker.start),
        "frozen": (broker.freeze, broker.thaw),
        "cut off": (network.cut, network.mend),
    }[fault]
    worker = fleet.start_worker(APP)
    running = [run_until(fleet, "start", tool, {"gate": "go"}) for tool in KINDS]
    endless = run_until(fleet, "start", "write", {"gate": "never"})

    begin()
    worker.wait_metric("toolfleet_kafka_up", 0)
    fleet.journal.open("go")
    fleet.journal.wait("end", count=3)
    assert [worker.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    assert worker.metric("toolfleet_calls_total") == 0
    if fault == "cut off":
        eventually(lambda: not has_members(fleet), "the group to expel the worker")

    end()
    assert outcomes(fleet, running) == ["ok"] * 3
    assert serves_every_partition(fleet)
    eventually(lambda: worker.get("/readyz")[0] == 200, "the worker to be ready")
    with fleet.blocking_client() as client:  # the control topic is read again too
        client.cancel(endless.id)
    assert outcomes(fleet, [endless]) == ["outcome_unknown"]
    fleet.wait_committed(endless)
    wait_idle(worker)
    assert starts(fleet, [*running[1:], endless]) == [1] * 3


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_sigterm_without_kafka_exits_and_the_next_worker_sends_the_recorded_result(fleet, servers, fault):
    broker, network = servers
    begin, end = (broker.freeze, broker.thaw) if fault == "frozen" else (network.cut, network.mend)
    leaver = fleet.start_worker(APP, drain_seconds=0.5)
    write = run_until(fleet, "start", "write", {"gate": "go"})
    begin()
    leaver.wait_metric("toolfleet_kafka_up", 0)
    fleet.journal.open("go")
    fleet.journal.wait("end", write.id)

    assert leaver.stop() == 0
    assert leaver.logs("cutting calls short")
    if fault == "cut off":
        assert unanswered(fleet, [write])

    end()
    fleet.start_worker(APP)
    fleet.wait_committed(write)
    assert fleet.reply(write)["content"]["pid"] == leaver.pid
    assert starts(fleet, [write]) == [1]


def test_a_worker_that_is_cut_off_leaves_a_repair_to_the_others(make_fleet, servers, own_redis, request):
    broker, network = servers
    fleet = make_fleet(kafka=broker.bootstrap, redis_url=own_redis.url, lease_seconds=2)
    fleet.expect_error("Redis has lost data")
    cut_off = fleet.start_worker(APP, kafka=network.address)
    fleet.wait_committed(done := fleet.send("write"))
    network.cut()
    request.addfinalizer(network.mend)
    fleet.redis.flushall()
    cut_off.wait_log("the repair of the ledger was interrupted")

    assert fleet.start_worker(APP).wait_log("the ledger is repaired")["shards"] == 64
    assert outcomes(fleet, [again(fleet, done), fleet.send("write")]) == ["ok"] * 2
    assert starts(fleet, [done]) == [1]
    cut_off.kill()


def test_commits_that_fail_through_a_rebalance_do_not_stop_consumption(fleet, servers):
    _, network = servers
    worker = fleet.start_worker(APP, lease_seconds=15)
    network.drops = OFFSET_COMMIT.search
    before = [fleet.send("write", partition=number) for number in (0, 1)]
    assert outcomes(fleet, before) == ["ok"] * 2
    worker.wait_log("a commit failed")

    with visitor(fleet, worker):
        assert not any(fleet.committed().values())
        assert outcomes(fleet, [fleet.send("write", partition=worker.partitions[0])]) == ["ok"]
        network.mend()
    assert serves_every_partition(fleet)
    for call in before:
        fleet.wait_committed(call)
    assert starts(fleet, before) == [1, 1]
