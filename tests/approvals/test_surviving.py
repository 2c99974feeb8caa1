"""Approvals through restarts, crashes, time and changes of policy."""

import pytest

from tests.approvals.desk import at_desk, decide, park, pending, show, wait_pending
from toolfleet.admin import Refused


def test_an_approval_survives_the_restart_of_every_worker(fleet):
    worker = fleet.start_worker()
    before, after, denied = (park(fleet) for _ in range(3))
    for call in (before, after, denied):
        fleet.wait_committed(call)
    assert worker.stop() == 0

    decide(fleet, before)
    decide(fleet, denied, False)
    with pytest.raises(Refused, match="ops approved it, and it has yet to start"):
        show(fleet, before)
    fleet.start_workers(2)
    decide(fleet, after)
    assert [fleet.reply(call).get("error") for call in (before, after, denied)] == [None, None, "denied"]
    assert sorted(step["id"] for step in fleet.journal.starts()) == sorted([before.id, after.id])


def test_a_worker_killed_between_decision_and_reply(fleet):
    """One call has had its irreversible effect, and the other still waits for the slot."""
    worker = fleet.start_worker(lease_seconds=6, concurrency=1)
    struck, waiting = park(fleet, "wire", {"gate_after": "never"}), park(fleet)
    fleet.wait_committed(waiting)
    decide(fleet, struck)
    fleet.journal.wait("effect", struck.id)
    decide(fleet, waiting)
    worker.wait_metric("toolfleet_calls_open", 2)
    worker.kill()

    fleet.start_worker(lease_seconds=6)
    assert fleet.reply(waiting)["ok"]
    assert fleet.reply(struck)["error"] == "outcome_unknown"
    assert fleet.audit(struck)[0]["approver"] == "ops"
    assert fleet.dead_letter(struck).header("toolfleet-reason") == "outcome_unknown"
    (retry,) = fleet.send_all([struck.fields | {"request_id": "r2"}])
    assert fleet.reply(retry)["error"] == "outcome_unknown"

    assert fleet.cli("calls", "resolve", struck.id, "--tenant", "acme", "--not-applied").returncode == 0
    (retry,) = fleet.send_all([struck.fields | {"request_id": "r3"}])
    wait_pending(fleet, retry)
    fleet.excuse("honest", struck.id)  # the resolution was untrue
    decide(fleet, retry, False)
    assert sorted(step["id"] for step in fleet.journal.starts()) == sorted([struck.id, waiting.id])


def test_the_window_ends_the_wait_and_a_new_request_asks_again(fleet):
    fleet.start_worker(approval_seconds=1)
    for request_id in ("r1", "r2"):
        call = fleet.send("wire", id="w", request_id=request_id)
        assert fleet.reply(call)["detail"] == "nobody approved the call in time"
        assert [reply["error"] for reply in fleet.history.replies_to(call.name)] == ["pending_approval", "expired"]
    assert pending(fleet).total == 0
    with pytest.raises(Refused):
        decide(fleet, call)
    assert not fleet.journal.starts()


def test_an_approval_may_take_longer_than_the_ledger_remembers(fleet):
    worker = fleet.start_worker(retention_seconds=60)
    call = park(fleet, timestamp=int(fleet.redis.time()[0] * 1000) - 30_000)
    fleet.wait_committed(call)
    worker.stop()
    fleet.start_worker(retention_seconds=20)
    decide(fleet, call)
    assert fleet.reply(call)["ok"]


def test_the_policy_is_checked_again_on_resume(fleet):
    policy = fleet.folder / "policy.toml"
    policy.write_text('[[rules]]\ntool = "write"\naction = "allow"\n')
    worker = fleet.start_worker(policy=policy)
    blocked, raised = park(fleet, "email"), park(fleet, "wire")
    policy.write_text(
        '[[rules]]\ntool = "email"\naction = "block"\nreason = "no mail today"\n'
        '[[rules]]\ntool = "wire"\naction = "ask_admin"\n'
    )
    worker.wait_log("the policy was reloaded")

    decide(fleet, blocked, level="admin")
    assert (fleet.reply(blocked)["error"], fleet.reply(blocked)["detail"]) == ("not_permitted", "no mail today")
    assert fleet.audit(blocked)[0]["authorization"] == "blocked"

    first = decide(fleet, raised)
    wait_pending(fleet, raised, 2)
    (second,) = at_desk(fleet, lambda desk: desk.pending()).items
    assert (first.level, second.level) == ("user", "admin")
    assert not fleet.journal.starts()
    decide(fleet, raised, by="chief", level="admin", approval=second.approval)
    assert fleet.reply(raised)["ok"]
    assert (fleet.audit(raised)[0]["authorization"], fleet.audit(raised)[0]["approver"]) == ("admin_approved", "chief")
