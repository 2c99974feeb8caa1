"""SIGTERM, with the servers well."""

import pytest

from tests.faults.common import (
    APP,
    FAILS_ONCE,
    KINDS,
    UNKNOWN,
    outcomes,
    reason,
    run_until,
    serves_every_partition,
    starts,
    traffic,
    wait_idle,
)

ENDLESS_LEASE = 300  # no test waits this long, so whatever moves on was handed over


def test_a_rolling_restart_leaves_nothing_unknown_and_runs_no_effectful_call_twice(make_fleet):
    fleet = make_fleet(partitions=4, lease_seconds=ENDLESS_LEASE, concurrency=30)
    old = fleet.start_workers(2, APP)
    with traffic(fleet, seconds=0.4) as sent:
        for worker in old:
            new = fleet.start_worker(APP)
            fleet.wait_balanced()
            gate = str(worker.pid)
            sent.append(run_until(fleet, "start", "write", {"gate": gate}, partition=worker.partitions[0]))
            worker.terminate()
            assert worker.wait_log("draining")["open"] > 0
            fleet.journal.open(gate)
            assert worker.wait_exit() == 0
            assert not worker.logs("cutting calls short")
            new.wait_metric("toolfleet_calls_total", lambda answered: answered > 0)

    assert set(outcomes(fleet, sent)) == {"ok"}
    fleet.check()
    assert set(starts(fleet, [call for call in sent if call.fields["tool"] != "read"])) == {1}
    assert all(reply["ok"] for reply in fleet.history.replies if reply["final"])
    assert not fleet.history.dead


def test_the_drain_answers_what_ends_in_time_and_passes_on_the_rest(make_fleet):
    fleet = make_fleet(lease_seconds=ENDLESS_LEASE)
    leaver = fleet.start_worker(APP, drain_seconds=3, concurrency=6)
    resting = [run_until(fleet, "no_effect", f"{tool}_parked", FAILS_ONCE) for tool in ("upsert", "write")]
    brief = [run_until(fleet, "start", tool, {"gate": "brief"}) for tool in KINDS]
    long = [run_until(fleet, "start", tool, {"gate_after": "long"}) for tool in KINDS]
    queued = fleet.send("write")
    leaver.wait_metric("toolfleet_calls_open", 9)

    leaver.terminate()
    leaver.wait_log("draining")
    assert [leaver.get(path)[0] for path in ("/healthz", "/readyz")] == [200, 503]
    fleet.journal.open("brief")
    assert leaver.wait_exit() == 0
    assert leaver.wait_log("cutting calls short")["open"] == 3
    assert [fleet.reply(call)["content"]["pid"] for call in brief] == [leaver.pid] * 3
    assert (outcomes(fleet, long[2:]), reason(fleet, long[2])) == ([UNKNOWN], UNKNOWN)

    fleet.journal.open("long")
    heir = fleet.start_worker(APP)
    assert [fleet.reply(call)["content"]["pid"] for call in [*resting, *long[:2], queued]] == [heir.pid] * 5
    assert starts(fleet, resting + long) == [2, 2, 2, 2, 1]
    assert starts(fleet, [*brief, queued]) == [1] * 4


def test_a_second_signal_ends_the_drain_and_an_idempotent_call_cut_short_is_never_called_failed(fleet):
    leaver = fleet.start_worker(APP, drain_seconds=300)
    write = run_until(fleet, "effect", "write_plain", {"gate_after": "never"})
    upsert = run_until(fleet, "effect", "upsert", {"gate_after": "never"})

    leaver.terminate()
    leaver.wait_log("draining")
    assert leaver.stop() == 0
    assert outcomes(fleet, [write]) == [UNKNOWN]

    # A worker without the tool would refuse it, were it not for the attempt that was cut short.
    (fleet.folder / "bare.py").write_text(
        "from tests.support.app import Toolbox, add_scripted\n"
        "tools = Toolbox(providers=())\nadd_scripted(tools, 'read', 'read')\n"
    )
    fleet.start_worker("bare:tools")
    assert outcomes(fleet, [upsert]) == [UNKNOWN]


@pytest.mark.parametrize("heir_comes", ["before", "during"])
def test_a_long_drain_hands_the_partitions_over_and_keeps_the_leases(make_fleet, heir_comes):
    fleet = make_fleet(partitions=4, lease_seconds=5, drain_seconds=3600)
    leaver, *others = fleet.start_workers(2 if heir_comes == "before" else 1, APP)
    place = {"partition": leaver.partitions[0]}
    long = [run_until(fleet, "effect", tool, {"gate_after": "go"}, **place) for tool in ("write", "upsert")]

    leaver.terminate()
    leaver.wait_log("draining")
    heir = others[0] if others else fleet.start_worker(APP)
    assert serves_every_partition(fleet)
    assert leaver.wait_log("handed the partitions over")["open"] == 2
    assert [fleet.reply(call, final=False)["error"] for call in long] == ["in_progress"] * 2
    assert fleet.reply(fleet.send("read", {"seconds": 5.5}))["ok"]  # longer than the lease

    fleet.journal.open("go")
    assert leaver.wait_exit() == 0
    for call in long:
        assert [reply["content"]["pid"] for reply in fleet.replies(call, 2)] == [leaver.pid] * 2
    fleet.wait_committed(long[-1])
    wait_idle(heir)
    assert starts(fleet, long) == [1, 1]


def test_a_worker_exits_although_one_of_its_loops_swallows_a_cancellation(fleet):
    (fleet.folder / "deaf.py").write_text(
        "import asyncio, contextlib\n"
        "from tests.faults.app import tools\n"
        "from toolfleet import background\n"
        "from toolfleet.worker import worker\n"
        "async def run(self):\n"
        "    with contextlib.suppress(asyncio.CancelledError):\n"
        "        await asyncio.Event().wait()\n"
        "    print('swallowed', flush=True)\n"
        "    await asyncio.Event().wait()\n"
        "worker.LoopWatchdog.run, background._CLEAN_UP_SECONDS = run, 1\n"
    )
    worker = fleet.start_worker("deaf:tools")

    assert worker.stop() == 0
    assert "swallowed" in worker.tail() and worker.logs("stopped")
