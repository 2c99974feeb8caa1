"""Workers that are killed, frozen, or brought down by a call."""

import signal

import psutil

from tests.faults.common import (
    APP,
    FAILS_ONCE,
    UNKNOWN,
    again,
    outcome,
    outcomes,
    reason,
    run_until,
    serves_every_partition,
    starts,
    wait_idle,
)
from tests.support.fleet import request
from tests.support.waiting import eventually

BEFORE, AFTER = {"gate": "go"}, {"gate_after": "go"}


def test_sigkill_reruns_what_is_safe_reconciles_what_it_can_and_calls_the_rest_unknown(fleet):
    victim = fleet.start_worker(APP, lease_seconds=2)
    safe = [run_until(fleet, "start", "read", BEFORE), run_until(fleet, "effect", "upsert", AFTER)]
    safe.append(run_until(fleet, "no_effect", "write_parked", FAILS_ONCE))
    guarded = [run_until(fleet, "effect", "write", AFTER), run_until(fleet, "start", "write", BEFORE)]
    confirmed = run_until(fleet, "effect", "pay", AFTER)
    unconfirmed = [
        run_until(fleet, "start", "pay", BEFORE),
        run_until(fleet, "effect", "pay", AFTER | {"value": "raise"}),
    ]
    unknown = guarded + unconfirmed

    victim.kill()
    assert victim.process.returncode == -signal.SIGKILL
    fleet.journal.open("go")
    fleet.expect_error("unexpected exception")
    heir = fleet.start_worker(APP, lease_seconds=2)

    assert outcomes(fleet, safe) == ["ok"] * 3
    assert starts(fleet, safe) == [2] * 3
    assert fleet.reply(confirmed)["content"] == {"found": True}
    assert outcomes(fleet, unknown) == [UNKNOWN] * 4
    assert [reason(fleet, call) for call in unknown] == [UNKNOWN] * 4
    assert not any(fleet.reply(call)["retryable"] for call in unknown)
    assert [len(fleet.journal.steps("reconcile", call.id)) for call in unconfirmed] == [1, 1]
    heir.wait_metric("toolfleet_unresolved_calls", 4)

    # Asking again runs nothing, and consults the hook anew.
    retries = [again(fleet, call) for call in [confirmed, *unknown]]
    assert outcomes(fleet, retries) == ["ok"] + [UNKNOWN] * 4
    assert [len(fleet.journal.steps("reconcile", call.id)) for call in unconfirmed] == [2, 2]
    assert starts(fleet, retries) == [1] * 5


def test_a_crash_behind_one_slow_call_redoes_none_of_the_finished_reads(fleet):
    victim = fleet.start_worker(APP, lease_seconds=2)
    slow = run_until(fleet, "start", "read", BEFORE, partition=0)
    reads = fleet.send_all([request("read") for _ in range(3000)], partition=0)
    assert set(outcomes(fleet, reads)) == {"ok"}
    victim.wait_metric("toolfleet_calls_open", 1)
    # One commit covers all partitions, so the one that passes this later call lists the reads as finished.
    fleet.wait_committed(fleet.send("read", partition=1))
    assert fleet.committed()[fleet.topic("calls"), 0] == 0

    victim.kill()
    fleet.journal.open("go")
    fleet.start_worker(APP, lease_seconds=2)
    last = fleet.send("read", partition=0)
    fleet.wait_committed(last)

    assert outcomes(fleet, [slow, last]) == ["ok", "ok"]
    assert starts(fleet, [slow]) == [2]
    assert set(starts(fleet, reads)) == {1}


def test_a_worker_that_wakes_after_its_lease_settles_its_calls_and_overwrites_nothing(fleet):
    sleeper = fleet.start_worker(APP, lease_seconds=2, concurrency=5)
    read, upsert = run_until(fleet, "start", "read", BEFORE), run_until(fleet, "effect", "upsert", AFTER)
    done, not_yet = run_until(fleet, "effect", "write", AFTER), run_until(fleet, "start", "pay", BEFORE)
    harmless = run_until(fleet, "start", "write", BEFORE | {"fail": "other"})
    queued = fleet.send("write")
    sleeper.wait_metric("toolfleet_calls_open", 6)

    sleeper.freeze()
    eventually(lambda: psutil.Process(sleeper.pid).status() == psutil.STATUS_STOPPED, "the freeze")
    fleet.journal.open("go")
    heir = fleet.start_worker(APP, lease_seconds=2)
    assert [fleet.reply(call)["content"]["pid"] for call in (read, upsert, queued)] == [heir.pid] * 3
    assert outcomes(fleet, [done, not_yet, harmless]) == [UNKNOWN] * 3
    assert fleet.journal.steps("reconcile", not_yet.id) and not fleet.journal.effects(not_yet.id)

    sleeper.thaw()
    assert [outcome(fleet.replies(call, 2)[1]) for call in (done, not_yet, harmless)] == ["ok", "ok", "failed"]
    sleeper.wait_log("passed to another owner")
    assert fleet.replies(upsert, 2)[1]["content"]["pid"] == heir.pid
    assert fleet.reply(again(fleet, done))["content"]["pid"] == sleeper.pid
    heir.wait_metric("toolfleet_unresolved_calls", 0)

    assert heir.stop() == 0
    assert serves_every_partition(fleet)
    wait_idle(sleeper)
    assert starts(fleet, [done, not_yet, harmless, queued]) == [1] * 4


def test_a_call_that_kills_its_workers_is_set_aside_and_its_neighbours_are_answered(make_fleet):
    # Each death costs a session timeout, so the three kinds die side by side.
    fleets = {tool: make_fleet(partitions=1, lease_seconds=1) for tool in ("read", "upsert", "write")}
    killers, neighbours = {}, {}
    for fleet in fleets.values():
        fleet.start_worker(APP, wait=False).may_exit = True
    for tool, fleet in fleets.items():
        assert fleet.reply(fleet.send("read"))["ok"]
        # The neighbours outlast the killer, so they are running at each death until they are kept apart.
        around = [request(kind, {"seconds": 0.8}) for kind in ("read", "upsert") * 2]
        sent = fleet.send_all([*around[:2], request(tool, {"seconds": 0.3, "fail": "die"}), *around[2:]])
        killers[tool], neighbours[tool] = sent.pop(2), sent

    def supervise():
        for fleet in fleets.values():
            if not fleet.workers[-1].alive:
                assert len(fleet.workers) <= 4, "a fifth worker died"
                fleet.start_worker(APP, wait=False).may_exit = True
        return all(fleets[tool].history.finals_to(killer.name) for tool, killer in killers.items())

    eventually(supervise, "the killers to be answered", timeout=150)

    expected = {"read": ("failed", "worker_killer"), "upsert": (UNKNOWN, "worker_killer"), "write": (UNKNOWN, UNKNOWN)}
    for tool, fleet in fleets.items():
        killer, deaths = killers[tool], [worker.process.returncode for worker in fleet.workers[:-1]]
        assert (outcome(fleet.reply(killer)), reason(fleet, killer)) == expected[tool]
        assert set(deaths) == {-signal.SIGKILL}
        assert len(deaths) == (1 if tool == "write" else 4)
        assert outcomes(fleet, neighbours[tool]) == ["ok"] * 4
        assert max(starts(fleet, neighbours[tool])) > 1
        assert serves_every_partition(fleet)
        assert {letter.header("toolfleet-id") for letter in fleet.history.dead} == {killer.id}


def test_a_backlog_that_no_worker_has_started_gets_no_strikes(own_redis, make_fleet):
    fleet = make_fleet(redis_url=own_redis.url)
    calls = fleet.send_all([request("read", {"gate": "go"}) for _ in range(5)])
    victim = fleet.start_worker(APP, lease_seconds=2)
    fleet.journal.wait("start", count=5)
    assert not fleet.redis.keys("*:strikes:*")

    victim.kill()
    fleet.start_worker(APP, lease_seconds=2)
    fleet.journal.wait("start", count=10)
    assert len(fleet.redis.keys("*:strikes:*")) == 5
    fleet.journal.open("go")
    assert outcomes(fleet, calls) == ["ok"] * 5


LATE_CLAIM = """
import asyncio
from tests.support import journal
from tests.support.app import tools
from toolfleet.ledger.calls import Ledger

claim, delays = Ledger.claim, [1.5]

async def late(self, ticket, *arguments, **options):
    response = await claim(self, ticket, *arguments, **options)
    journal.note("claim", said=response.kind)
    await asyncio.sleep(delays.pop() if delays else 0)
    return response

Ledger.claim = late
"""


def test_a_claim_whose_answer_took_most_of_a_lease_is_made_again_as_the_same_attempt(fleet):
    (fleet.folder / "late.py").write_text(LATE_CLAIM)
    fleet.start_worker("late:tools", lease_seconds=2)
    assert fleet.reply(fleet.send("write"))["content"]["attempt"] == 1
    assert [step["said"] for step in fleet.journal.steps("claim")][:3] == ["run", "free", "run"]
