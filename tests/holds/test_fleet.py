"""Holds on real servers."""

import asyncio
import json
import time

import pytest

from scripts import release
from scripts.stack import Redis
from tests.approvals.desk import decide, park
from tests.faults.common import UNKNOWN, again, in_seconds, outcome, outcomes, starts, unanswered
from tests.holds.app import HANG_SECONDS
from tests.support.fleet import request
from tests.support.waiting import eventually
from toolfleet.admin import Connections, holds
from toolfleet.admin.status import Fleet
from toolfleet.settings import Settings
from toolfleet.worker.scheduling.breaker import FAILURES

APP = "tests.holds.app:tools"
HOLDS, HELD = "toolfleet_holds", "toolfleet_calls_held"


def operate(fleet, act):
    async def connected():
        async with Connections(Settings(**fleet.settings)) as connections:
            return await act(connections)

    return asyncio.run(connected())


def known_to(workers, count, **labels):
    for worker in workers:
        worker.wait_metric(HOLDS, count, **labels)


def pause(fleet, tool, tenant=None):
    before = {worker: worker.metric(HOLDS, reason="paused") for worker in fleet.workers if worker.alive}
    operate(fleet, lambda on: holds.pause(on, tool, tenant, by="ops"))
    for worker, count in before.items():
        known_to([worker], count + 1, reason="paused")


def resume(fleet, tool, tenant=None):
    return operate(fleet, lambda on: holds.resume(on, tool, tenant, by="ops"))


def wait_held(workers, count, **labels):
    eventually(lambda: sum(worker.metric(HELD, **labels) for worker in workers) == count, f"{count} held calls")


def to_both(fleet, tool, arguments=None, **fields):
    return [fleet.send(tool, arguments, partition=number, **fields) for number in (0, 1)]


def cancel(fleet, call):
    fleet.send_raw(json.dumps({"type": "cancel", "tenant": call.name[0], "id": call.id}).encode(), topic="control")


def test_a_retry_after_and_the_breaker_hold_calls_on_every_worker(fleet):
    workers = fleet.start_workers(2, APP)

    # One try, a wait, success. A duplicate on the other worker runs nothing.
    first = fleet.send("throttled", {"wait": 1}, partition=0)
    fleet.journal.wait("no_effect", first.id)
    fleet.send_all([first], partition=1)
    assert [reply["content"] for reply in fleet.replies(first, 2)] == [2, 2]
    tried, succeeded = fleet.journal.starts(first.id)
    assert succeeded["time"] - tried["time"] >= 1

    # It holds that tenant, or with `shared` all. Whoever cannot wait so long is told at once.
    told = fleet.send("throttled", {"wait": 200})
    known_to(workers, 1, reason="retry_after")
    same = to_both(fleet, "throttled")
    assert outcomes(fleet, to_both(fleet, "throttled", tenant="other")) == ["ok"] * 2
    hurried = fleet.reply(fleet.send("throttled", deadline=in_seconds(30)))
    assert (hurried["error"], hurried["retryable"], 0 < hurried["retry_after_ms"] <= 200_000) == ("failed", True, True)
    for_all = fleet.send("throttled", {"wait": 200, "shared": True}, tenant="other")
    known_to(workers, 2, reason="retry_after")
    third = to_both(fleet, "throttled", tenant="third")
    wait_held(workers, 6, tool="throttled", reason="retry_after")
    assert starts(fleet, same + third) == [0] * 4
    assert len(resume(fleet, "throttled").ended) == 2
    assert outcomes(fleet, [told, for_all, *same, *third]) == ["ok"] * 6

    # A caller's mistakes and short deadlines open no breaker, and one tenant's failures hold only that tenant.
    mistakes = fleet.send_all([request("fragile_read", {"fail": "other"}) for _ in range(20)])
    mistakes += fleet.send_all([request("fragile_read", {"gate": "no"}, deadline=in_seconds(0.5)) for _ in range(20)])
    assert set(outcomes(fleet, mistakes)) <= {"failed", "timeout", "expired"}
    assert not any(worker.logs("a tool is held") for worker in workers)
    fleet.send_all([request("fragile_read", {"fail": "unreachable"}, tenant="unlucky") for _ in range(FAILURES)])
    assert [worker.wait_log("a tool is held")["tenant"] for worker in workers] == ["unlucky"] * 2
    assert outcomes(fleet, to_both(fleet, "fragile_read")) == ["ok"] * 2

    # A backend hangs. Only the calls that were running, and then one probe at a time, become unknown.
    def hanging(count, partition):
        calls = [request("fragile", {"gate": "back"}, tenant=f"t{n % 10}") for n in range(count)]
        return fleet.send_all(calls, partition=partition)

    running = hanging(20, partition=0)
    known_to(workers, 1, tool="fragile", reason="breaker")
    later = hanging(40, partition=0) + hanging(40, partition=1)
    eventually(lambda: sum(starts(fleet, later)) >= 2, "two probes")
    probes = sorted(step["time"] for call in later for step in fleet.journal.starts(call.id))
    assert probes[1] - probes[0] >= HANG_SECONDS
    fleet.journal.open("back")
    assert outcomes(fleet, running).count(UNKNOWN) > FAILURES
    assert 1 <= outcomes(fleet, later).count(UNKNOWN) <= len(probes)
    assert outcomes(fleet, later).count("ok") >= 80 - len(probes)
    known_to(workers, 0, tool="fragile")
    assert not {call.id for call in (first, told, for_all)} & {x.header("toolfleet-id") for x in fleet.history.dead}


def test_a_pause_holds_all_but_replays_through_a_restart_and_is_audited(fleet):
    policy = fleet.folder / "policy.toml"
    policy.write_text("# no rules")
    worker = fleet.start_worker(APP, concurrency=2, policy=policy, lease_seconds=2)
    done, approved = fleet.send("write"), park(fleet)
    fleet.reply(done)
    waiting = fleet.send("throttled", {"wait": 200})
    paused = fleet.cli("tools", "pause", "write", "--by", "ada", "--note", "a migration")
    assert (paused.returncode, paused.stdout) == (0, "write is paused for all tenants\n")
    known_to([worker], 1, reason="paused")
    pause(fleet, "wire", "acme")
    decide(fleet, approved)

    held = fleet.send_all([request("write", tenant=tenant) for tenant in ("acme", "other", "banned")])
    cancelled, late = fleet.send("write"), fleet.send("write", deadline=in_seconds(0.5))
    wait_held([worker], 5, reason="paused")
    cancel(fleet, cancelled)
    assert outcomes(fleet, [cancelled, late, fleet.send("upsert")]) == ["cancelled", "expired", "ok"]
    assert fleet.reply(again(fleet, done))["replayed"]
    assert worker.metric("toolfleet_calls_running") == worker.metric("toolfleet_backlog_calls") - 1 == 0

    # A drain does not wait for held calls, and the next worker holds them from its start.
    assert worker.stop() == 0
    assert not worker.logs("cutting calls short")
    worker = fleet.start_worker(APP, policy=policy, lease_seconds=2)
    wait_held([worker], 5)
    eventually(lambda: sum(operate(fleet, lambda on: Fleet(on).status()).workers[-1].held.values()) == 5, "a report")
    found = json.loads(fleet.cli("status", "--json").stdout)["holds"]
    assert [(hold["tool"], hold["tenant"], hold["reason"], hold["calls"]) for hold in found] == [
        ("write", None, "paused", 3),
        ("wire", "acme", "paused", 1),
        ("throttled", "acme", "retry_after", 1),
    ]
    assert "write for all tenants: paused 0 min ago by ada (a migration); 3 call(s)" in fleet.cli("status").stdout
    assert unanswered(fleet, [*held, approved, waiting])

    # What waited is judged by the policy of the time when it runs.
    policy.write_text('[[rules]]\ntenant = "banned"\naction = "block"')
    worker.wait_log("the policy was reloaded")
    wrong = fleet.cli("tools", "resume", "wire")
    assert (wrong.returncode, "give the same --tenant" in wrong.stderr) == (1, True)
    for tool, tenant in (("write", None), ("wire", "acme"), ("throttled", None)):
        resume(fleet, tool, tenant)
    assert outcomes(fleet, [*held, approved, waiting]) == ["ok", "ok", "not_permitted", "ok", "ok"]
    assert [step["attempt"] for call in held for step in fleet.journal.starts(call.id)] == [1, 1]
    fleet.recorder.catch_up()
    actions = [(e["action"], e["operator"]) for e in fleet.history.audit if e["tool"] == "write" and e.get("operator")]
    assert actions == [("pause", "ada"), ("resume", "ops")]

    with pytest.raises(holds.NotFound, match="no live worker has a tool named wirte"):
        operate(fleet, lambda on: holds.pause(on, "wirte", None, by="ops"))


def test_more_held_calls_than_a_worker_takes_on_keep_nobody_out(make_fleet):
    fleet = make_fleet(partitions=1)
    worker = fleet.start_worker(APP, concurrency=10)
    fleet.reply(done := fleet.send("write"))
    pause(fleet, "write")
    held = fleet.send_all([request("write", tenant=f"t{n}") for n in range(1300)])
    late, cancelled = fleet.send("write", deadline=in_seconds(3)), fleet.send("write")

    assert outcomes(fleet, [fleet.send("upsert"), fleet.send("read"), again(fleet, done)]) == ["ok"] * 3
    assert worker.metric("toolfleet_calls_open") <= 505
    cancel(fleet, cancelled)
    assert outcomes(fleet, [late, cancelled]) == ["expired", "cancelled"]
    assert outcomes(fleet, [fleet.send("throttled", {"wait": 0.1})]) == ["ok"]
    assert not any(starts(fleet, held))

    resumed = time.time()
    resume(fleet, "write")
    assert set(outcomes(fleet, held)) == {"ok"}
    assert set(starts(fleet, held)) == {1}
    assert sum(step["time"] < resumed + 1 for call in held for step in fleet.journal.starts(call.id)) <= 25


def test_a_pause_outlasts_an_outage_of_redis_and_the_loss_of_its_data(make_fleet, tmp_path):
    with Redis(tmp_path / "redis") as redis:
        fleet = make_fleet(redis_url=redis.url)
        fleet.expect_error("Redis has lost data")
        worker = fleet.start_worker(APP)
        for tool in ("write", "read_plain", "upsert"):
            pause(fleet, tool)
        resume(fleet, "upsert")
        held = [fleet.send("write"), fleet.send("read_plain")]
        wait_held([worker], 2)

        # Other reads go on, and the worker keeps a breaker of its own.
        redis.kill()
        worker.wait_metric("toolfleet_redis_up", 0)
        down = fleet.send_all([request("fragile_read", {"fail": "unreachable"}) for _ in range(FAILURES)])
        assert outcomes(fleet, [*down, fleet.send("read")]) == ["failed"] * FAILURES + ["ok"]
        assert outcomes(fleet, [fleet.send("fragile_read")]) == ["ok"]
        redis.start()

        # A live worker writes its pauses back.
        (key,) = fleet.redis.keys("*:holds")
        fleet.redis.delete(key)
        eventually(lambda: fleet.redis.hexists(key, "paused write "), "the pause to be written back")
        assert unanswered(fleet, held)
        resume(fleet, "read_plain")
        assert outcome(fleet.reply(held[1])) == "ok"

        # With no worker left to remember them, the repair finds them in the audit trail.
        assert worker.stop() == 0
        fleet.redis.flushall()
        worker = fleet.start_worker(APP)
        assert outcomes(fleet, [fleet.send("upsert")]) == ["ok"]
        wait_held([worker], 1, tool="write")
        assert (starts(fleet, held), worker.metric(HOLDS)) == ([0, 1], 1)

        # One that cannot be read stands until it is resumed.
        assert worker.stop() == 0
        fleet.redis.hset(key, "paused write ", "damaged")
        wait_held([fleet.start_worker(APP)], 1, tool="write")
        resume(fleet, "write")
        assert outcome(fleet.reply(held[0])) == "ok"
        fleet.check()
        fleet.check_at_end = False


def test_a_worker_of_the_last_release_ignores_holds_which_a_pause_says_and_repeats_nothing(fleet):
    old = fleet.start_worker(toolfleet=[release.program("toolfleet")])
    paused = fleet.cli("tools", "pause", "write")
    assert (paused.returncode, "1 worker(s) of an older release" in paused.stderr) == (1, True)
    assert outcomes(fleet, [fleet.send("write")]) == ["ok"]

    new = fleet.start_worker(APP)
    fleet.wait_balanced()
    held = fleet.send("write", partition=new.partitions[0])
    wait_held([new], 1)
    fleet.send_all([held], partition=old.partitions[0])
    fleet.reply(held)
    resume(fleet, "write")
    assert [outcome(reply) for reply in fleet.replies(held, 2)] == ["ok", "ok"]
    assert starts(fleet, [held]) == [1]
