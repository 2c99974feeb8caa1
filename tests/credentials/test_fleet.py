"""Credentials on real servers: when they are fetched, and that they are stored nowhere."""

import json
import subprocess
import uuid

import pytest

from scripts import release
from tests.approvals.desk import decide, park, wait_pending
from tests.credentials.app import PAGE
from tests.faults.common import again, outcomes
from toolfleet_contracts.identity import call_key

WORKER = {"app": "tests.credentials.app:tools"}
OLD_CLIENT = """
import json, sys
from toolfleet import BlockingClient
from toolfleet_contracts.trust import text_for_model

with BlockingClient("acme", kafka=sys.argv[1], namespace=sys.argv[2], timeout=60) as client:
    reply = client.call("write", {}, allow_writes=True, user_id="nobody")
print(json.dumps([reply.error, reply.retryable, text_for_model(reply)]))
"""


@pytest.fixture
def user():
    return uuid.uuid4().hex[:8]


def fetches(fleet, call):
    return len(fleet.journal.steps("fetch", call.id))


def everything_written(fleet):
    fleet.settle()
    history, redis = fleet.history, fleet.redis
    records = [*history.requests, *history.replies, *history.audit, *history.dead]
    readers = {b"string": redis.get, b"hash": redis.hgetall, b"zset": lambda key: redis.zrange(key, 0, -1)}
    stored = [readers.get(redis.type(key), str)(key) for key in redis.scan_iter(f"{fleet.namespace}:*", count=10_000)]
    return repr([[(record.value, record.headers) for record in records], stored, fleet.workers[0].logs()])


@pytest.mark.parametrize("tool", ["write", "plain", "isolated"])
def test_a_call_runs_once_its_user_has_signed_in_and_nothing_shows_the_credential(served, user, tool):
    call = served.send(tool, user_id=user, progress=True)
    refused = served.reply(call)
    assert (refused["error"], refused["retryable"], refused["auth_url"]) == ("auth_required", True, PAGE + user)
    assert not served.journal.starts(call.id) and not served.history.audit_of(call.name, "proposed")

    served.journal.open(user)
    done = served.reply(retry := again(served, call))
    assert done["content"] == {"header": "Bearer [redacted]", "[redacted]": 1} and done["summary"] == "as [redacted]"
    updates = [reply["progress"] for reply in served.replies(retry, final=False)]
    assert updates[-1]["message"] == "with [redacted]" and "".join(u["output"] for u in updates) == "out [redacted]\n"

    served.expect_error("tool raised an unexpected exception")
    others = [served.send(tool, {"then": then}, user_id=user) for then in ("raise", "flaky", "revoked")]
    assert outcomes(served, others) == ["outcome_unknown", "failed", "auth_required"]
    assert served.reply(others[2])["auth_url"] == PAGE

    served.journal.open(f"{user}-left")
    assert served.reply(again(served, call, "replay"))["replayed"] and fetches(served, call) == 2
    written = everything_written(served)
    assert "planted" not in written and "401 for [redacted]" in written and "sending [redacted]" in written


def test_an_approval_comes_first_and_outlasts_the_sign_in(served, user):
    call = park(served, "wire", {"then": "flaky"}, user_id=user, keep=True)
    assert fetches(served, call) == 0
    decide(served, call)
    assert outcomes(served, [call]) == outcomes(served, [again(served, call, "early")]) == ["auth_required"]

    served.journal.open(user)
    done = served.reply(retry := again(served, call))
    assert done["ok"] and done["attempts"] == 2 and fetches(served, call) == 4
    assert served.audit(retry)[0]["approver"] == "ops" and len(served.journal.effects(call.id)) == 1


def test_that_approval_serves_no_other_call_and_ends_with_the_window(served, user):
    calls = [park(served, "wire", {"then": "raise"}, user_id=user) for _ in range(2)]
    for call in calls:
        decide(served, call)
    assert outcomes(served, calls) == ["auth_required"] * 2
    served.journal.open(user)
    wait_pending(served, changed := served.send_all([calls[0].fields | {"arguments": {}, "request_id": "changed"}])[0])

    [key] = served.redis.scan_iter(f"{served.namespace}:*{call_key(*calls[1].name[:2])}", count=10_000)
    entry = json.loads(served.redis.get(key))
    entry["a"]["at"] -= entry["p"]["window"]
    served.redis.set(key, json.dumps(entry), keepttl=True)
    wait_pending(served, late := again(served, calls[1]))
    for call in (changed, late):
        decide(served, call, approve=False)
    assert outcomes(served, [changed, late]) == ["denied"] * 2


def test_a_reconcile_hook_gets_the_credential_or_is_not_asked(served, user):
    served.expect_error("tool raised an unexpected exception")
    served.journal.open(user)
    calls = [served.send("write", {"then": "raise"}, user_id=user) for _ in range(2)]
    assert outcomes(served, calls) == ["outcome_unknown"] * 2
    assert served.reply(again(served, calls[0]))["content"] == {"found with": "[redacted]"}
    served.journal.open(f"{user}-left")
    assert outcomes(served, [again(served, calls[1])]) == ["outcome_unknown"]


@pytest.mark.external
def test_a_client_of_the_last_release_shows_the_link(served):
    command = [release.program("python"), "-I", "-c", OLD_CLIENT, served.kafka, served.namespace]
    error, retryable, text = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert (error, retryable) == ("auth_required", True) and f"{PAGE}nobody" in text
