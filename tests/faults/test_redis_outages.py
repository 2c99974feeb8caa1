"""Redis goes away and comes back with all its data."""

import json
from functools import partial

import pytest

from scripts.stack import Proxy
from tests.faults.common import APP, UNKNOWN, again, in_seconds, outcomes, run_until, starts, unanswered, wait_idle
from tests.support.fleet import request
from tests.support.waiting import eventually


@pytest.fixture
def network(own_redis):
    with Proxy(own_redis.port) as proxy:
        yield proxy


@pytest.fixture
def fleet(make_fleet, own_redis):
    return make_fleet(redis_url=own_redis.url, lease_seconds=1)


@pytest.fixture(params=["killed", "frozen", "cut off", "full"])
def outage(request, fleet, own_redis, network):
    """The Redis URL for workers, and the functions that begin and end the outage."""
    return {
        "killed": (own_redis.url, own_redis.kill, own_redis.start),
        "frozen": (own_redis.url, own_redis.freeze, own_redis.thaw),
        "cut off": (f"redis://{network.address}/0", network.cut, network.mend),
        "full": (own_redis.url, *(partial(fleet.redis.config_set, "maxmemory", size) for size in (1, 0))),
    }[request.param]


def test_reads_go_on_without_redis_and_effectful_calls_wait_for_it(fleet, outage):
    url, begin, end = outage
    fleet.expect_error("the ledger refuses an operation")
    worker = fleet.start_worker(APP, redis=url, concurrency=2)
    done = fleet.send("write")
    result = fleet.reply(done)["content"]
    running = [run_until(fleet, "start", tool, {"gate": "go"}) for tool in ("write", "upsert")]

    begin()
    worker.wait_metric("toolfleet_redis_up", 0)
    fleet.journal.open("go")
    fleet.journal.wait("end", count=3)
    waiting = [fleet.send("write"), fleet.send("upsert"), again(fleet, done)]
    refused = [fleet.send("write", deadline=in_seconds(-1)), fleet.send("no_such_tool")]
    # Longer than the lease, and with more effectful calls waiting than there are slots.
    served = [fleet.send("read", {"seconds": 1.2}), fleet.send("write", allow_writes=False)]
    assert outcomes(fleet, served) == ["ok", "not_permitted"]
    assert worker.get("/healthz")[0] == 200
    assert unanswered(fleet, running + waiting + refused)
    assert starts(fleet, waiting[:2]) == [0, 0]

    end()
    assert outcomes(fleet, running + waiting + refused) == ["ok"] * 5 + ["expired", "unknown_tool"]
    assert fleet.reply(waiting[2])["content"] == result
    assert starts(fleet, running + waiting) == [1] * 5
    assert worker.metric("toolfleet_ledger_losses_total") == 0
    wait_idle(worker)


def test_an_operation_whose_reply_is_lost_is_sent_again_and_changes_nothing(fleet, network):
    fleet.start_worker(APP, redis=f"redis://{network.address}/0", lease_seconds=15)
    for operation in (b'"claim"', b'"rest"', b'"record"'):
        unspent = [operation]
        network.deafens = lambda data, unspent=unspent: bool(unspent) and unspent[0] in data and unspent.pop()
        call = fleet.send("write_retried", {"fail": "unreachable", "fail_times": 1})
        assert outcomes(fleet, [call]) == ["ok"]
        assert not unspent
        assert [step["attempt"] for step in fleet.journal.starts(call.id)] == [1, 2]


def test_a_claim_whose_reply_is_lost_is_given_back_while_its_call_waits_for_a_slot(fleet, network):
    worker = fleet.start_worker(APP, redis=f"redis://{network.address}/0", lease_seconds=5, concurrency=1)
    network.deafens = lambda data: b'"claim"' in data
    call, reader = fleet.send_all([request("write"), request("read", {"gate": "go"})], partition=0)
    fleet.journal.wait("start", reader.id)
    network.deafens = lambda data: False
    (key,) = eventually(lambda: fleet.redis.keys("*:call:*"), "the claim")
    eventually(lambda: json.loads(fleet.redis.get(key))["s"] == "retrying", "the claim to be given back")
    worker.kill()
    fleet.journal.open("go")

    fleet.start_worker(APP)
    assert outcomes(fleet, [call]) == ["ok"]
    assert [step["attempt"] for step in fleet.journal.starts(call.id)] == [1]


@pytest.mark.parametrize("outage", ["killed", "frozen"], indirect=True)
def test_sigterm_without_redis_exits_and_leaves_its_calls_to_the_next_worker(fleet, outage):
    url, begin, end = outage
    leaver = fleet.start_worker(APP, redis=url, drain_seconds=0.5)
    running = [run_until(fleet, "start", tool, {"gate": "go"}) for tool in ("write", "upsert")]
    begin()
    leaver.wait_metric("toolfleet_redis_up", 0)
    waiting = fleet.send("write")
    leaver.wait_metric("toolfleet_calls_open", 3)
    fleet.journal.open("go")
    fleet.journal.wait("end", count=2)

    assert leaver.stop() == 0
    assert unanswered(fleet, [*running, waiting])

    end()
    fleet.start_worker(APP)
    assert outcomes(fleet, [*running, waiting]) == [UNKNOWN, "ok", "ok"]
    assert starts(fleet, [*running, waiting]) == [1, 2, 1]


def test_a_cancellation_that_comes_before_a_retry_is_recorded_does_not_wait_out_the_delay(fleet, own_redis):
    worker = fleet.start_worker(APP)
    call = run_until(fleet, "start", "write_parked", {"gate": "go", "fail": "unreachable"})
    witness = run_until(fleet, "start", "read", {"gate": "never"})
    own_redis.kill()
    fleet.journal.open("go")
    worker.wait_metric("toolfleet_retries_total", 1)
    with fleet.blocking_client() as client:
        client.cancel(call.id)
        client.cancel(witness.id)
    assert outcomes(fleet, [witness]) == ["cancelled"]

    own_redis.start()
    assert outcomes(fleet, [call]) == ["cancelled"]
