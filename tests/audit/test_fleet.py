"""The audit trail of a real fleet, and one secret sought in all that the fleet writes and prints."""

import json
import subprocess
import threading

from tests.support.fleet import TOOLFLEET, request
from tests.support.waiting import PATIENCE
from toolfleet.admin import Connections
from toolfleet.admin.letter import Letter, visible_payload
from toolfleet.admin.trail import Filter, Trail
from toolfleet.broker.tail import Tail
from toolfleet.settings import Settings

WORKER = {"app": "tests.audit.app:tools", "log_level": "debug"}
CANARY = "canary7f3a"
PASSWORD = f'é"{CANARY}\\ x'


async def records(fleet, topic):
    async with Tail(Settings(**fleet.settings), fleet.topic(topic), "beginning") as tail:
        return [record async for batch in tail.existing() for record in batch]


def printed(fleet, *arguments):
    done = fleet.cli(*arguments)
    assert done.returncode == 0, done.stderr
    return done.stdout


async def test_a_secret_is_in_no_entry_log_approval_or_listing(served):
    served.expect_error("unexpected exception")
    good = {"user": "ann", "password": PASSWORD}
    text, card = json.dumps(good), {"holder": "Ann", "number": PASSWORD}
    sent = [good | {"then": then} for then in ("return", "tell", "raise", "fail")]
    sent += [text, f"Using {CANARY}:\n```json\n{text}\n```", json.dumps(text), text[:-4], good | {"user": 7}]
    sent += [{"user": "ann", "pasword": PASSWORD}, {"arguments": text}, {"user": "ann", "cards": [card]}]
    sent += [{"user": "ann", "cards": json.dumps([card])}, {"user": "ann", "cards": json.dumps([card])[:-5]}]
    asked = {"user_request": f"Sign me in with {PASSWORD}, please"}
    requests = [request("login", arguments, **asked) for arguments in sent]
    requests += [request("logn", good, **asked), request("login", good, allow_writes=False, **asked)]
    requests += [request("login", good, v=9, **asked), request("login", [PASSWORD], **asked)]
    requests += [request("login", args=good, deadline="soon", **asked), request("isolated", {"token": PASSWORD})]
    calls = served.send_all(requests)
    served.dead_letter(served.send_raw(json.dumps(request("login", good)).encode()[:-3]))
    entries = [served.audit(call)[0] for call in calls]
    for then in ("raise", "fail"):  # values of their own, which no other call's redaction would catch
        served.audit(served.send("login", {"user": "ann", "password": then + CANARY, "then": then}))
    parked = served.send("pay", {"to": "bob", "pin": PASSWORD}, **asked)
    assert served.reply(parked, final=False)["error"] == "pending_approval"
    served.expect_unanswered(parked.id)
    served.check_at_end = False  # the promises are checked against a journal that these tools do not keep

    assert entries[0]["arguments"] == {"user": "ann", "password": "[redacted]", "then": "return"}
    assert entries[0]["user_request"] == "Sign me in with [redacted], please"
    assert entries[0]["summary"] == "login succeeded: session ann:[redacted]"
    assert entries[11]["arguments"]["cards"] == [{"holder": "Ann", "number": "[redacted]"}]
    design = "v phase time tenant id request_id session_id user_id user_request tool effect arguments raw"
    design += " authorization policy_reason approver status error duration_ms effects summary"
    assert all(set(design.split()) <= entry.fields.keys() and entry["summary"] for entry in entries)
    assert {entry["error"] for entry in entries} == {
        *(None, "outcome_unknown", "invalid_arguments", "unknown_tool", "not_permitted", "invalid_request", "failed")
    }

    letters = [Letter.read(record) for record in await records(served, "dead")]
    assert len(letters) == 9
    assert all(CANARY.encode() in letter.record.value for letter in letters), "a letter stays whole, for replay"
    log = json.dumps(served.workers[0].logs())
    assert all(words in log for words in ("with '[redacted]'", "from a thread: [redacted]", "refused [redacted]"))
    places = {
        "log": log,
        "audit": [record.value for record in await records(served, "audit")],
        "headers": [letter.record.headers for letter in letters],
        "payloads": [visible_payload(letter) for letter in letters],
        "audit command": printed(served, "audit", "--json"),
        "dlq list": printed(served, "dlq", "list", "--json"),
        "dlq show": printed(served, "dlq", "show", next(x.id for x in letters if x.call == calls[3].id)),
        "calls show": printed(served, "calls", "show", calls[3].id, "--tenant", "acme"),
        "standard error": (served.folder / "worker-0.log").read_text(),
        "approval": served.redis.mget(served.redis.scan_iter(f"{served.namespace}:*:ask", 10_000)),
    }
    assert all(places.values())
    assert "in a subprocess: [redacted]" in places["standard error"]
    assert {name: shown for name, shown in places.items() if CANARY in str(shown)} == {}


async def test_the_trail_is_filtered_and_in_time_order(served):
    served.check_at_end = False
    tenants = ["north", "south", "east", "west"] * 2
    calls = []
    for number, tenant in enumerate(tenants):
        calls.append(served.send("send", {"to": "a"}, tenant=tenant, session_id="walk", allow_writes=number != 4))
        served.audit(calls[-1])
    assert len({r.partition for r in await records(served, "audit") if b'"walk"' in r.value}) == 2
    async with Connections(Settings(**served.settings)) as connections:
        trail = Trail(connections)

        async def ids(**fields):
            batches = trail.read(Filter(session="walk", **fields))
            return [entry.id async for batch in batches for entry in batch if entry.phase == "outcome"]

        assert await ids() == [call.id for call in calls]
        for number, tenant in enumerate(tenants[:4]):
            assert await ids(tenant=tenant) == [calls[number].id, calls[number + 4].id]
        assert await ids(status="not_run") == [calls[4].id]
        assert await ids(tool="login") == []
        proposed, outcome = await trail.history("south", calls[5].id)
        assert (proposed.phase, outcome.summary) == ("proposed", "send succeeded: to=a")
        assert await ids(since=proposed.time) == [call.id for call in calls[5:]]
        assert await ids(until=proposed.time) == [call.id for call in calls[:5]]


def test_the_command_follows_and_prints_text_as_text(served):
    served.check_at_end = False
    served.audit(served.send("send", {"to": "first"}, tenant="tail"))
    command = [*TOOLFLEET, "audit", "--tenant", "tail", "--status", "success", "--follow"]
    with subprocess.Popen(command, env=served.environment(), stdout=subprocess.PIPE, text=True) as process:
        timer = threading.Timer(PATIENCE, process.kill)
        timer.start()
        try:
            assert process.stdout.readline().split() == ["TIME", "TENANT", "ID", "TOOL", "STATUS", "BY", "SUMMARY"]
            assert process.stdout.readline().endswith("send succeeded: to=first\n")
            served.send("send", {"to": "\x1b[2J\n[b]", "body": "x" * 9000}, tenant="tail")
            assert process.stdout.readline().endswith(f"to=\\x1b[2J [b], body={'x' * 54}…\n")
        finally:
            timer.cancel()
            process.kill()
