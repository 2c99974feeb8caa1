"""Pools that are down, and the loss of what they rest on."""

import time

from scripts import release
from scripts.stack import Redis
from tests.approvals.desk import decide, park
from tests.pools.common import lines, listed, start, start_all, token_of, written_down
from tests.support.fleet import request
from tests.support.waiting import eventually

KEY = "sk-planted-7391"


def test_a_pool_that_is_stopped_answers_everything_once_when_it_returns(fleet):
    fleet.create_pool("billing"), fleet.create_pool("search")
    starting = [fleet.start_worker(None, wait=False), *(start(fleet, box, wait=False) for box in ("billing", "search"))]
    forwarder, billing, _ = (worker.wait_ready() for worker in starting)
    approved, denied, rendering = park(fleet, "refund"), park(fleet, "refund"), fleet.send("render")
    fleet.reply(rendering, final=False)
    assert billing.stop() == 0

    decide(fleet, approved), decide(fleet, denied, approve=False)
    queued = fleet.send_all([request("charge", tenant=f"t{n % 5}") for n in range(40)])
    secret, cancelled = fleet.send("connect", {"api_key": KEY}), fleet.send("charge")
    with fleet.blocking_client() as client:
        client.cancel(cancelled.id)
        client.complete(token_of(fleet, rendering), "done")
        assert client.call("find").ok
    assert fleet.reply(fleet.send("conect", {"api_key": KEY}))["error"] == "unknown_tool"
    assert listed(fleet, "vip") == ["balance", "charge", "connect", "export", "find", "refund", "render", "search_vip"]

    forwarder.wait_metric("toolfleet_pool_backlog_calls", 42 + 3, pool="billing")
    assert forwarder.metric("toolfleet_pool_workers", pool="billing") == 0
    doctor = fleet.cli("doctor")
    assert doctor.returncode == 1 and "the pool billing has a backlog of 45 and no worker" in doctor.stdout
    eventually(lambda: "billing: 0 worker(s), backlog 45" in fleet.cli("status").stdout, "status to show the pool")
    assert fleet.cli("tools", "pause", "balance").returncode == 0
    assert not any(fleet.history.finals_to(call.name) for call in [approved, secret, *queued])

    start(fleet, "billing")
    assert all(fleet.reply(call)["ok"] for call in [approved, secret, rendering, *queued])
    assert [fleet.reply(call)["error"] for call in (denied, cancelled)] == ["denied", "cancelled"]
    fleet.settle()
    assert {len(fleet.history.finals_to(call.name)) for call in [approved, secret, rendering, *queued]} == {1}
    assert len(fleet.journal.effects()) == 41
    assert KEY not in written_down(fleet)
    held = fleet.send("balance")
    fleet.workers[-1].wait_metric("toolfleet_calls_held", 1)
    assert fleet.cli("tools", "resume", "balance").returncode == 0
    assert fleet.reply(held)["ok"]


def test_reads_go_on_without_redis_and_a_repair_by_another_pool_restores_a_waiting_call(make_fleet, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        fleet = make_fleet(redis_url=redis.url)
        fleet.expect_error("Redis has lost data")
        front, billing = start_all(fleet, "front", "billing")
        done, parked = fleet.send("charge"), park(fleet, "refund")
        assert fleet.reply(done)["ok"]
        redis.kill()
        front.wait_metric("toolfleet_redis_up", 0)
        assert fleet.reply(fleet.send("balance", allow_writes=False))["ok"]
        assert "charge" in listed(fleet)

        redis.start()
        assert billing.stop() == 0
        front.kill()
        fleet.redis.flushall()
        start(fleet, "front", lease_seconds=6).wait_log("the ledger is repaired")
        again, secret = fleet.send("charge", id=done.id, request_id="again"), fleet.send("connect", {"api_key": KEY})
        eventually(lambda: list(fleet.redis.scan_iter("*:due:billing")), "the call to be passed to its pool")

        start(fleet, "billing")
        assert fleet.reply(again)["replayed"] and fleet.reply(secret)["ok"]
        fleet.replies(parked, 2, final=False)
        decide(fleet, parked)
        assert fleet.reply(parked)["ok"]
        assert KEY not in written_down(fleet)
        fleet.check()
        fleet.check_at_end = False


def test_retiring_a_pool_frees_its_names_and_leaves_no_call_unanswered(make_fleet):
    fleet = make_fleet(lease_seconds=1)
    fleet.start_worker(None)
    assert fleet.reply(fleet.send("charge"))["error"] == "unknown_tool"
    assert fleet.cli("topics", "create", "--partitions=2", "--pool=billing", "--pool=payments").returncode == 0
    billing = start(fleet, "billing")
    parked = park(fleet, "refund")
    assert "has 1 worker(s)" in fleet.cli("pools", "retire", "billing").stderr
    assert billing.stop() == 0
    queued = [fleet.send("charge"), fleet.send("connect", {"api_key": KEY})]
    fleet.wait_committed(queued[-1])
    assert "a backlog of 2, and 1 waiting call(s)" in fleet.cli("pools", "retire", "billing").stderr

    retired = fleet.cli("pools", "retire", "billing", "--force")
    assert "3 call(s) went to the default pool" in retired.stdout, retired.stderr
    assert [fleet.reply(call)["error"] for call in queued] == ["unknown_tool"] * 2
    assert KEY not in written_down(fleet) and listed(fleet) == []
    assert [pool["name"] for pool in lines(fleet.cli("pools", "list", "--json"))] == ["default"]

    successor = start(fleet, "billing", "payments")
    decide(fleet, parked)
    assert fleet.reply(parked)["content"]["pid"] == successor.pid


def test_calls_wait_while_a_pools_topic_is_missing(fleet):
    fleet.expect_error("a pool's topic refuses its calls")
    front, search = start_all(fleet, "front", "search")
    assert search.stop() == 0
    fleet.admin.delete_topics([topic := fleet.topic("pool.search")])[topic].result()
    eventually(lambda: topic not in fleet.admin.list_topics(timeout=10).topics, "the topic to go")
    call = fleet.send("find")
    assert topic in front.wait_log("a pool's topic refuses its calls")["cause"]
    assert fleet.reply(fleet.send("note"))["ok"]
    fleet.create_pool("search")
    start(fleet, "search")
    assert fleet.reply(call)["ok"]


def test_a_pool_does_not_start_beside_the_last_release(fleet):
    old = fleet.start_worker(toolfleet=[release.program("toolfleet")])
    fleet.create_pool("search")
    refused = start(fleet, "search", wait=False)
    assert refused.wait_exit() == 1 and "upgrade them first" in refused.tail()
    assert fleet.reply(fleet.send("write"))["content"]["pid"] == old.pid


def test_in_one_pool_a_waiting_call_finds_its_tool_and_a_stranger_hides_secrets(fleet):
    plain, able = start(fleet, "front", wait=False), start(fleet, "billing", "default")
    plain.wait_ready()
    fleet.wait_balanced()
    *calls, last = [park(fleet, "refund") for _ in range(13)]
    for call in calls:
        decide(fleet, call)
    decided = time.time()
    assert max(fleet.reply(call)["content"]["time"] for call in calls) - decided < 8  # a lease is 15

    assert able.stop() == 0
    decide(fleet, last)
    assert fleet.reply(fleet.send("connect", {"api_key": KEY}))["error"] == "unknown_tool"
    assert KEY not in written_down(fleet)
    back = start(fleet, "billing", "default")
    assert fleet.reply(last)["content"]["pid"] == back.pid
