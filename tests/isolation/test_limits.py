from datetime import UTC, datetime, timedelta
from itertools import accumulate

import pytest

from scripts.stack import Redis
from tests.support.fleet import request

APP = "tests.isolation.limited_app:tools"


def most_at_once(fleet, ids):
    steps = [
        (s["time"], 1 if s["event"] == "start" else -1)
        for s in fleet.journal.steps()
        if s.get("id") in ids and s["event"] in ("start", "end")
    ]
    return max(accumulate(change for _, change in sorted(steps)))


def send_to_both(fleet, requests):
    sent = fleet.send_all(requests[::2], partition=0) + fleet.send_all(requests[1::2], partition=1)
    return sent, {call.id for call in sent}


def policy(fleet, text):
    path = fleet.folder / "policy.toml"
    path.write_text(text)
    return path


def test_limits_hold_across_two_workers(fleet):
    workers = fleet.start_workers(
        2, APP, policy=policy(fleet, "[tenants.small]\nconcurrency = 2\n[tenants.slow]\nrate = 20")
    )
    pause = {"seconds": 0.05}
    _, by_tool = send_to_both(fleet, [request("narrow", pause, tenant=f"t{n % 3}") for n in range(30)])
    _, by_tenant = send_to_both(
        fleet, [request(("read", "write")[n % 3 > 0], pause, tenant="small") for n in range(20)]
    )
    _, account = send_to_both(fleet, [request(("debit", "credit")[n % 3 > 0], pause | {"value": 7}) for n in range(12)])
    _, tool_rate = send_to_both(fleet, [request("paced") for _ in range(60)])
    _, tenant_rate = send_to_both(fleet, [request("read", tenant="slow") for _ in range(60)])
    fleet.settle()

    assert all(reply["ok"] for reply in fleet.history.replies)
    assert most_at_once(fleet, by_tool) in (2, 3)
    assert most_at_once(fleet, by_tenant) == 2
    assert most_at_once(fleet, account) == 1
    for ids in (by_tool, by_tenant, account, tool_rate, tenant_rate):
        assert {s["pid"] for s in fleet.journal.starts() if s["id"] in ids} == {worker.pid for worker in workers}
    for ids in (tool_rate, tenant_rate):
        # A second's worth at once, then the rate. Measured from the send, which no delay of a start can shorten.
        sent_at = min(entry.timestamp for entry in fleet.history.requests if entry["id"] in ids) / 1000
        starts = sorted(s["time"] for s in fleet.journal.starts() if s["id"] in ids)
        assert all(count <= 20 + 20 * (time - sent_at) + 1 for count, time in enumerate(starts, 1))


def test_calls_wait_for_a_limit_without_a_slot_and_tenants_take_turns(fleet):
    worker = fleet.start_worker(APP, concurrency=2)
    holder = fleet.send("narrow_read", {"gate": "go"}, tenant="loud")
    fleet.journal.wait("start", holder.id)
    fleet.send_all([request("narrow_read", tenant="loud") for _ in range(100)])
    worker.wait_metric("toolfleet_calls_open", 101)
    quiet = fleet.send("narrow_read", tenant="quiet")
    assert fleet.reply(fleet.send("write"))["ok"]
    assert fleet.reply(fleet.send("narrow_read", deadline=in_seconds(0.3)))["error"] == "expired"
    fleet.journal.open("go")
    fleet.settle()
    assert [s["id"] for s in fleet.journal.starts()].index(quiet.id) < 10


def in_seconds(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def test_exclusion_is_by_tenant_and_value_and_outlasts_a_timeout(fleet):
    fleet.start_worker(APP, lease_seconds=1)
    stuck = fleet.send("debit_stuck", {"value": "A", "gate": "go"})
    assert fleet.reply(stuck)["error"] == "outcome_unknown"
    same = fleet.send("credit", {"value": ["B", "A"]})
    for other in (
        fleet.send("debit", {"value": "C", "seconds": 1.5}),
        fleet.send("debit", {"value": "A"}, tenant="other"),
    ):
        assert fleet.reply(other)["ok"]
    assert not fleet.journal.starts(same.id)
    fleet.journal.open("go")
    assert fleet.reply(same)["ok"]


def test_a_dead_workers_place_is_freed(fleet):
    first = fleet.start_worker(APP, lease_seconds=1)
    held = fleet.send("debit", {"value": "A", "gate": "never"})
    fleet.journal.wait("start", held.id)
    first.kill()
    fleet.start_worker(APP, lease_seconds=1)
    assert fleet.reply(fleet.send("debit", {"value": "A"}))["ok"]


def test_a_quota_can_refuse_but_never_hides_a_result_and_follows_its_file(fleet):
    path = policy(fleet, '[tenants."*"]\nover_limit = "Refuse"\n[tenants.acme]\nrate = 0.001')
    worker = fleet.start_worker(APP, policy=path)
    done = fleet.send("write")
    assert fleet.reply(done)["ok"]
    over = fleet.send("write")
    refusal = fleet.reply(over)
    assert (refusal["error"], refusal["retryable"]) == ("rate_limited", True)
    assert 900_000 < refusal["retry_after_ms"] <= 1_000_000
    assert fleet.reply(fleet.send("write", id=done.id, request_id="again"))["replayed"]
    assert fleet.reply(fleet.send("write", tenant="other"))["ok"]

    fleet.expect_error("the policy file cannot be used")
    path.write_text("[tenants.acme]\nrate = 'fast'")
    assert "tenants.acme.rate" in worker.wait_log("cannot be used")["cause"]
    assert fleet.reply(fleet.send("read"))["error"] == "rate_limited"
    path.write_text("[tenants.acme]\nweight = 2")
    worker.wait_log("reloaded")
    assert fleet.reply(fleet.send("write", id=over.id, request_id="again"))["ok"]


def test_unused_limits_cost_no_key(fleet):
    fleet.start_worker(APP)
    assert fleet.reply(fleet.send("write"))["ok"]
    assert not fleet.redis.keys(f"{fleet.namespace}:*limit*")


@pytest.mark.real_kafka
def test_without_redis_quotas_let_reads_go_and_tools_limits_hold(make_fleet, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        fleet = make_fleet(redis_url=redis.url)
        worker = fleet.start_worker(APP, concurrency=10, policy=policy(fleet, "[tenants.acme]\nconcurrency = 100"))
        redis.stop()
        worker.wait_metric("toolfleet_redis_up", 0)
        limited = fleet.send("narrow_read")
        fleet.send_all([request("write") for _ in range(1500)])  # more than the worker takes on
        assert fleet.reply(fleet.send("read"))["ok"]
        assert not fleet.journal.starts(limited.id)
        redis.start()
        fleet.check()
        fleet.check_at_end = False


def test_calls_over_a_quota_hold_no_subprocess_of_an_isolated_tool(fleet):
    worker = fleet.start_worker(
        "tests.isolation.isolated_app:tools", policy=policy(fleet, "[tenants.acme]\nconcurrency = 1")
    )
    fleet.journal.wait("start", fleet.send("read", {"gate": "go"}).id)
    fleet.send_all([request("apart") for _ in range(3)])
    worker.wait_metric("toolfleet_calls_open", 4)
    assert fleet.reply(fleet.send("apart", tenant="other"))["content"] == "ran"
    fleet.journal.open("go")
