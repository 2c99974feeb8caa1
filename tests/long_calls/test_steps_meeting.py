"""A later step that meets a hold, a Retry-After, a sign-in or a failing resolver."""

import uuid

import pytest

from tests.credentials.test_fleet import everything_written
from tests.holds.test_fleet import HELD, pause, resume
from tests.long_calls.meeting_app import PAGE
from tests.long_calls.steps import started, wait_until_waiting
from tests.support.fleet import request
from tests.support.waiting import eventually
from toolfleet.worker.intake.held import MOST_RESUMED
from toolfleet_contracts.identity import call_key

WORKER = {"app": "tests.long_calls.meeting_app:tools", "lease_seconds": 2}
AGE = """redis.call("SET", KEYS[1], (redis.call("GET", KEYS[1]):gsub('"noted":%d+', '"noted":1')), "KEEPTTL")"""


@pytest.fixture(scope="module")
def client(module_fleet):
    with module_fleet.blocking_client() as client:
        yield client


def put_off(fleet, call):
    """The first reply that says why the next step cannot run, or that ends the call."""
    replies = fleet.history.replies_to
    return eventually(lambda: [r for r in replies(call.name) if r["final"] or "cannot run" in r["detail"]], "a cause")[
        0
    ]


def test_a_step_that_cannot_run_yet_waits_and_says_why(served, client):
    served.expect_error("a credential could not be fetched")
    user = uuid.uuid4().hex
    signing_in = [
        served.send("sync", user_id=user, context={"resolver": "sign_in"}),
        served.send("sync", {"second": "revoked"}, user_id=user),
    ]
    others = [
        served.send("sync", user_id=user, context={"resolver": "busy"}),
        served.send("sync", {"second": "throttled"}, user_id=user, tenant="globex"),  # its hold covers its tenant
    ]
    cancelled = served.send("sync", {"second": "revoked"}, user_id=user)
    told = [put_off(served, call) for call in [*signing_in, *others, cancelled]]
    assert [(reply["error"], reply.get("auth_url")) for reply in told] == [
        ("in_progress", url) for url in (PAGE, PAGE, None, None, PAGE)
    ]
    for call in signing_in:
        eventually(lambda call=call: client.status(call.id, user_id=user).auth_url == PAGE, "the link in the status")
    same = {"id": signing_in[0].id, "user_id": user, "context": {"resolver": "sign_in"}}
    asked_again = client.call("sync", {}, allow_writes=True, timeout=20, **same)
    assert (asked_again.waiting, asked_again.auth_url) == (True, PAGE)

    client.cancel(cancelled.id)
    assert served.reply(cancelled)["error"] == "outcome_unknown"
    served.journal.open(user)
    for call in [*signing_in, *others]:
        assert served.reply(call)["content"] == {"next": "/page/2?token=[redacted]", "big": 2**70}
        assert [effect["step"] for effect in served.journal.effects(call.id)] == [0, 1]
    assert "planted" not in everything_written(served)


def test_held_steps_leave_room_for_other_calls_that_resume(served):
    count, worker = MOST_RESUMED + 20, served.workers[0]
    calls = served.send_all([request("job_read", {"steps": 2, "gates": {0: "held"}}) for _ in range(count)])
    eventually(lambda: worker.metric("toolfleet_calls_running") == count, "all first steps")
    pause(served, "job_read")
    served.journal.open("held")
    for call in calls:
        wait_until_waiting(served, call)
    eventually(lambda: worker.metric(HELD) >= MOST_RESUMED, "held steps")
    assert served.reply(served.send("job", {"steps": 3, "after": 0.3}))["ok"]
    assert worker.metric(HELD) == MOST_RESUMED
    resume(served, "job_read")
    assert all(served.reply(call)["ok"] for call in calls) and started(served, calls[-1]) == [0, 1]


def test_a_step_that_is_put_off_for_long_stays_within_a_repair_s_reach(served):
    user = uuid.uuid4().hex
    call = served.send("sync", user_id=user, context={"resolver": "sign_in"})
    put_off(served, call)

    def waits():
        return sum(entry.get("action") == "wait" for entry in served.history.audit_of(call.name, "proposed"))

    before = waits()
    [key] = served.redis.scan_iter(f"{served.namespace}:*{call_key(*call.name[:2])}", count=10_000)
    served.redis.eval(AGE, 1, key)
    eventually(lambda: waits() > before, "the wait to be in the audit trail again", timeout=10)
    served.journal.open(user)
    assert served.reply(call)["ok"]
