"""Calls with steps, through deploys and deaths, and beside workers of the last release."""

from scripts import release
from tests.faults.common import UNKNOWN, again, outcomes
from tests.long_calls.steps import APP, complete, started, wait_until_waiting

HOUR = 3600


def test_a_guarded_job_of_60_steps_runs_each_once_through_three_deploys_and_a_kill_between_steps(make_fleet):
    fleet = make_fleet(lease_seconds=3)
    worker = fleet.start_worker(APP)
    # Each deploy meets a step that is running, and the kill meets the wait after step 50.
    call = fleet.send("job", {"steps": 60, "until_draining": [10, 25, 40], "pauses": {50: 3}})
    others = [fleet.send(tool, {"steps": 2, "until_draining": [0]}) for tool in ("job_plain", "job_isolated")]
    for other in others:
        fleet.journal.wait("start", other.id)
    for step in (10, 25, 40):
        fleet.journal.wait("start", call.id, step + 1)
        old, worker = worker, fleet.start_worker(APP)
        assert old.stop() == 0

    wait_until_waiting(fleet, call, 51)
    worker.kill()
    assert len(started(fleet, call)) == 51
    fleet.start_worker(APP)
    assert outcomes(fleet, [call, *others]) == ["ok"] * 3
    assert started(fleet, call) == list(range(60))
    assert len({start["pid"] for start in fleet.journal.starts(call.id)}) == 5


def test_a_step_that_is_cut_off_is_unknown_unless_it_may_run_again_or_is_completed(make_fleet):
    fleet = make_fleet(lease_seconds=1)
    worker = fleet.start_worker(APP)
    calls = [fleet.send(tool, {"steps": 3, "gates": {1: "go"}}) for tool in ("job", "job_upsert", "job_read")]
    early = fleet.send("job", {"steps": 2, "completion": HOUR, "gates": {1: "never"}})
    waiting = fleet.send("job", {"completion": HOUR})
    for call in [*calls, early]:
        fleet.journal.wait("start", call.id, 2)
    wait_until_waiting(fleet, waiting)
    with fleet.blocking_client() as client:
        complete(fleet, client, early)
        fleet.wait_committed(waiting)
        worker.kill()
        fleet.journal.open("go")
        fleet.start_worker(APP)
        complete(fleet, client, waiting)
    assert outcomes(fleet, [*calls, early, waiting]) == [UNKNOWN, "ok", "ok", "ok", "ok"]
    assert [started(fleet, call) for call in calls] == [[0, 1], [0, 1, 1, 2], [0, 1, 1, 2]]


def test_a_worker_of_the_last_release_leaves_a_call_with_steps_alone(make_fleet):
    fleet = make_fleet(lease_seconds=1)
    (fleet.folder / "old.py").write_text(_OLD_APP)
    ours = fleet.start_worker(APP)
    stepping, waiting = fleet.send("job", {"steps": 3, "pauses": {0: 4}}), fleet.send("job", {"completion": HOUR})
    cancelled = fleet.send("job", {"steps": 2, "after": HOUR})
    for call in (stepping, waiting, cancelled):
        wait_until_waiting(fleet, call)
    assert ours.stop() == 0
    done_before = started(fleet, stepping)

    fleet.start_worker("old:tools", toolfleet=[release.program("toolfleet")])
    with fleet.blocking_client() as client:
        client.cancel(cancelled.id)
        resent = [again(fleet, call) for call in (stepping, waiting)]
        assert [fleet.reply(call, final=False)["error"] for call in resent] == ["in_progress"] * 2
        asked = fleet.send("wire")  # its approvals go on, beside the cancellation of an entry that it does not know
        assert fleet.reply(asked, final=False)["error"] == "pending_approval"
        assert fleet.cli("approvals", "deny", "--tenant", "acme", asked.id).returncode == 0
        assert outcomes(fleet, [asked]) == ["denied"] and started(fleet, stepping) == done_before

        fleet.start_worker(APP)
        fleet.wait_balanced()
        complete(fleet, client, waiting)  # through ours, even if the old worker is asked first
    assert outcomes(fleet, [stepping, waiting, *resent, cancelled]) == ["ok"] * 4 + [UNKNOWN]
    assert (started(fleet, stepping), started(fleet, waiting)) == ([0, 1, 2], [0])


_OLD_APP = """
from tests.support import journal
from tests.support.app import tools

def job(ctx, arguments):
    journal.begin(ctx, "job", "guarded", step=0)

tools.add("job", job, {"type": "object"}, description="As it was before it had steps.", effect="write")
"""
