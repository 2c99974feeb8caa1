"""A call waits for a person, and runs once if they say yes."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.approvals.desk import actions, at_desk, decide, park, pending, show
from tests.support.fleet import request
from tests.support.waiting import eventually
from toolfleet.admin import Approvals, NotFound, Refused
from toolfleet.ledger.approval_queue import ApprovalQueue

WORKER = {"policy": Path(__file__).with_name("policy.toml"), "concurrency": 1}


def after(seconds):
    return (datetime.now(UTC) + timedelta(seconds=seconds)).isoformat()


def test_pending_at_once_and_final_later_holding_no_slot_or_offset(served, tenant):
    about = {"tenant": tenant, "user_id": "u1", "session_id": "s1", "user_request": "pay the rent"}
    call = park(served, "wire", {"value": 12345678901234567891}, **about)
    assert served.reply(served.send("write", tenant=tenant))["ok"]
    served.wait_committed(call)
    served.workers[0].wait_metric("toolfleet_calls_open", 0)
    assert not served.journal.starts(call.id)

    asked = show(served, call)
    assert about.items() <= asked.summary().items()
    assert (asked.tool, asked.effect, asked.level) == ("wire", "irreversible", "user")
    assert (asked.arguments, asked.description) == ({"value": 12345678901234567891}, "Follows its script.")
    assert asked.expires_at - asked.asked_at == timedelta(days=1)

    assert decide(served, call, note="checked", approval=asked.approval) == asked
    reply = served.reply(call)
    assert (reply["content"]["value"], reply["replayed"]) == (12345678901234567891, False)
    assert len(served.journal.effects(call.id)) == 1
    entry = served.audit(call)[0]
    assert (entry["authorization"], entry["approver"], entry["note"]) == ("user_confirmed", "ops", "checked")
    trail = [(e.get("action"), e["phase"], e["authorization"]) for e in served.history.audit_of(call.name)]
    assert [step[0] for step in trail] == [None, "approve", None, None]
    assert trail[2] == (None, "proposed", "user_confirmed")
    with pytest.raises(Refused, match="ops approved it, and it succeeded"):
        decide(served, call)


def test_a_denial_carries_its_note_and_is_not_asked_about_again(served, tenant):
    call = park(served, tenant=tenant)
    decide(served, call, False, note="wrong account")
    for sent in (call, served.send("wire", tenant=tenant, id=call.id, request_id="again")):
        reply, entry = served.reply(sent), served.audit(sent)[0]
        assert (reply["error"], reply["retryable"]) == ("denied", False)
        assert reply["detail"].endswith("wrong account")
        assert (entry["authorization"], entry["approver"], entry["status"]) == ("blocked", "ops", "not_run")
    assert not served.journal.starts(call.id)
    assert pending(served, [tenant]).total == 0


def test_an_approval_binds_tenant_tool_arguments_and_user(served, tenant):
    call = park(served, "wire", {"value": 1}, tenant=tenant)
    neighbour = park(served, "wire", {"value": 1}, tenant=f"{tenant}-2", id=call.id)

    def others_conflict(stage):
        changes = {"tool": "email", "arguments": {"value": 1000}, "user_id": "other", "context": {"a": 1}}
        others = [call.fields | {name: value, "request_id": stage + name} for name, value in changes.items()]
        assert {served.reply(other)["error"] for other in served.send_all(others)} == {"conflict"}

    others_conflict("before")
    decide(served, call)
    others_conflict("after")
    assert served.reply(call)["content"]["value"] == 1
    assert [(step["tenant"], step["tool"]) for step in served.journal.starts(call.id)] == [(tenant, "wire")]
    decide(served, neighbour, False)


def test_a_decision_on_what_the_person_saw_misses_what_took_its_id(served, tenant):
    call = park(served, "wire", {"value": 1}, tenant=tenant)
    seen = show(served, call)
    with served.blocking_client(tenant) as client:
        client.cancel(call.id)
    assert served.reply(call)["error"] == "cancelled"
    assert pending(served, [tenant]).total == 0
    with pytest.raises(Refused, match="not waiting for approval"):
        decide(served, call)

    swapped = park(served, "wire", {"value": 1000}, tenant=tenant, id=call.id, request_id="r2")
    with pytest.raises(Refused, match="not the approval that you saw"):
        decide(served, swapped, approval=seen.approval)
    assert actions(served, call) == []
    decide(served, swapped, False)
    assert not served.journal.starts(call.id)


def test_the_deadline_ends_the_wait(served, tenant):
    call = served.send("wire", tenant=tenant, deadline=after(3))
    assert served.reply(call)["error"] == "expired"
    assert served.reply(call, final=False, timeout=0)["error"] == "pending_approval"
    with pytest.raises(Refused, match="not waiting for approval"):
        decide(served, call)


def test_what_cannot_run_never_reaches_a_person(served, tenant):
    calls = {
        "invalid_arguments": request("wire", {"seconds": "soon"}, tenant=tenant),
        "not_permitted": request("wire", tenant=tenant, allow_writes=False),
        "expired": request("wire", tenant=tenant, deadline=after(-1)),
    }
    for error, call in zip(calls, served.send_all(calls.values()), strict=True):
        assert served.reply(call)["error"] == error
        assert len(served.history.replies_to(call.name)) == 1
        with pytest.raises(NotFound):
            show(served, call)


def test_nothing_in_a_request_approves_it(served, tenant):
    first = park(served, tenant=tenant)
    claims = {"approved": True, "approver": "ops", "authorization": "admin_approved", "resumed": True, "needs": None}
    claims |= {"approval": show(served, first).approval, "decision": {"level": 2, "by": "ops"}}
    headers = [(f"toolfleet-{name}", json.dumps(value)) for name, value in claims.items()]
    again = park(served, tenant=tenant, id=first.id, request_id="r2", headers=headers, **claims)
    fresh = park(served, "wire", {"value": claims}, tenant=tenant, context=claims, headers=headers, **claims)
    for call in (again, fresh):
        decide(served, call, False)
        assert served.reply(call)["error"] == "denied"
        assert not served.journal.starts(call.id)


def test_only_an_admin_approves_what_needs_one(served, tenant):
    call, other = (park(served, tenant=f"strict-{tenant}") for _ in range(2))
    assert "an admin's approval: this tenant's wires" in served.reply(call, final=False)["detail"]
    with pytest.raises(Refused, match="needs an admin"):
        decide(served, call, by="clerk")
    decide(served, call, level="admin")
    assert served.audit(call)[0]["authorization"] == "admin_approved"
    assert actions(served, call) == [("approve", "ops")]
    decide(served, other, False, by="clerk")
    assert served.reply(other)["error"] == "denied"


def test_a_read_can_need_approval(served, tenant):
    call = park(served, "read", {"value": 7}, tenant=f"strict-{tenant}", allow_writes=False)
    assert not served.journal.starts(call.id)
    decide(served, call)
    assert served.reply(call)["content"]["value"] == 7
    assert served.audit(call)[0]["authorization"] == "user_confirmed"


@pytest.mark.parametrize("votes", [(True, True), (True, False), (False, True)])
def test_people_who_decide_at_once_give_one_decision(served, tenant, votes):
    call = park(served, tenant=tenant)

    def both(desk):
        people = [desk.decide(tenant, call.id, approve=v, by=f"p{n}", level="user") for n, v in enumerate(votes)]
        return asyncio.gather(*people, return_exceptions=True)

    results = at_desk(served, both)
    (winner,) = [n for n, result in enumerate(results) if not isinstance(result, Exception)]
    assert isinstance(results[1 - winner], Refused)
    assert f"does not count: p{winner}" in str(results[1 - winner])
    assert served.reply(call)["ok"] is votes[winner]
    assert len(served.journal.effects(call.id)) == votes[winner]
    assert actions(served, call) == [("approve" if votes[winner] else "deny", f"p{winner}")]


def test_a_decision_that_is_overtaken_after_its_audit_entry_is_withdrawn(served, tenant, monkeypatch):
    call, record = park(served, tenant=tenant), ApprovalQueue.decide

    async def cancelled_first(*arguments):
        assert actions(served, call) == [("approve", "ops")]
        async with served.client(tenant) as client:
            await client.cancel(call.id)
        served.reply(call)
        return await record(*arguments)

    monkeypatch.setattr(ApprovalQueue, "decide", cancelled_first)
    with pytest.raises(Refused, match="does not count"):
        decide(served, call)
    assert actions(served, call) == [("approve", "ops"), ("withdraw", "ops")]
    assert not served.journal.starts(call.id)


def test_a_failed_call_needs_a_new_approval(served, tenant):
    script = {"fail": "unreachable", "fail_times": 1}
    call = park(served, "wire", script, tenant=tenant)
    first = decide(served, call)
    assert served.reply(call)["error"] == "failed"
    retry = park(served, "wire", script, tenant=tenant, id=call.id, request_id="r2")
    assert len(served.journal.starts(call.id)) == 1
    assert decide(served, retry).approval != first.approval
    assert served.reply(retry)["ok"]


def test_every_waiting_request_gets_the_one_result(served, tenant):
    calls = [park(served, tenant=tenant, id="shared", request_id=f"r{n}") for n in range(3)]
    calls.append(park(served, tenant=tenant, id="shared", request_id="late", deadline=after(-1)))
    assert pending(served, [tenant]).total == 1
    decide(served, calls[0])
    assert len({json.dumps(served.reply(call)["content"]) for call in calls}) == 1
    assert len(served.journal.effects("shared")) == 1


def test_the_client_returns_pending_or_waits(served, tenant):
    async def talk(desk: Approvals):
        async with served.client(tenant) as client:
            asked = await client.call("wire", id="w", allow_writes=True)
            assert (asked.error, asked.final) == ("pending_approval", False)
            options = {"id": "w", "request_id": "patient", "allow_writes": True, "wait_for_approval": True}
            waiting = asyncio.create_task(client.call("wire", **options))
            await asyncio.to_thread(served.reply, (tenant, "w", "patient"), final=False)
            await desk.decide(tenant, "w", approve=True, by="ops", level="user")
            return await waiting

    assert at_desk(served, talk).ok


def test_pending_calls_come_oldest_first_by_tenant_and_page(served, tenant):
    tenants, calls = [f"{tenant}-a", f"{tenant}-b"], []
    for n in range(5):
        calls.append(park(served, tenant=tenants[n % 2]))
        eventually(lambda: datetime.now(UTC) > show(served, calls[-1]).asked_at + timedelta(milliseconds=1), "a tick")
    ids = [call.id for call in calls]

    def page(*arguments, **options):
        found = pending(served, *arguments, **options)
        return [approval.id for approval in found.items], found.total

    assert page(tenants) == (ids, 5)
    assert page(tenants, offset=1, limit=2) == (ids[1:3], 5)
    assert page(tenants, offset=9) == page(tenants, limit=0) == ([], 5)
    assert page(tenants[1:]) == (ids[1::2], 2)
    assert page([]) == ([], 0)
    assert page()[0][-5:] == ids
    for call in calls:
        decide(served, call, False)


def test_the_commands_and_a_caller_in_another_process(served, tenant):
    text = "\x1b[2J\u202e[bold]pay\nnow"
    send = "call", "wire", json.dumps({"value": text}), "--tenant", tenant, "--id", "w 1", "--allow-writes"
    asked, name = json.loads(served.cli(*send).stdout), ("w 1", "--tenant", tenant)
    assert asked["error"] == "pending_approval"

    listed = json.loads(served.cli("approvals", "list", "--tenant", tenant, "--json").stdout)
    assert listed["arguments"] == {"value": text}
    assert json.loads(served.cli("calls", "show", *name, "--json").stdout)["state"] == "parked"
    stale = served.cli("approvals", "approve", *name, "--approval", "another")
    assert (stale.returncode, "look again" in stale.stderr) == (1, True)
    for command in (["list"], ["show", *name], ["approve", *name, "--by", "ops", "--approval", listed["approval"]]):
        printed = served.cli("approvals", *command).stdout
        assert "[bold]pay" in printed
        assert printed.replace("\n", "").isprintable()

    first = served.reply((tenant, "w 1", asked["request_id"]))
    later = json.loads(served.cli(*send, "--wait", "--request-id", asked["request_id"]).stdout)
    assert (later["content"], later["replayed"]) == (first["content"], True)
    assert len(served.journal.effects("w 1")) == 1
    assert json.loads(served.cli("calls", "show", *name, "--json").stdout)["approved_by"] == "ops"


def test_the_commands_deny_and_heed_a_level(served, tenant):
    call = park(served, tenant=f"strict-{tenant}")
    name = call.id, "--tenant", call.name[0]
    weak = served.cli("approvals", "approve", *name, "--level", "user")
    assert (weak.returncode, weak.stderr) == (1, "toolfleet: this call needs an admin's approval\n")
    denied = served.cli("approvals", "deny", *name, "--by", "ops", "--note", "no", "--json")
    assert json.loads(denied.stdout)["decision"] == "denied"
    assert "ops denied it" in served.cli("calls", "show", *name).stdout


@pytest.mark.parametrize("denied", [False, True])
def test_a_replayed_dead_letter_needs_a_new_approval_and_heeds_a_denial(served, tenant, denied):
    call = park(served, "wire", {"gate": "never"}, tenant=tenant)
    decide(served, call)
    served.journal.wait("start", call.id)
    with served.blocking_client(tenant) as client:
        client.cancel(call.id)
    assert served.reply(call)["error"] == "outcome_unknown"
    assert served.cli("calls", "resolve", call.id, "--tenant", tenant, "--not-applied").returncode == 0

    def letter():
        return json.loads(served.cli("dlq", "list", "--tenant", tenant, "--json").stdout)

    if denied:
        retry = park(served, "wire", {"gate": "never"}, tenant=tenant, id=call.id, request_id="r2")
        assert "waits for approval" in letter()["advice"]
        decide(served, retry, False)
        assert letter()["standing"] == "settled"
    assert served.cli("dlq", "replay", "--all", "--yes", "--tenant", tenant).returncode == 0
    if not denied:
        eventually(lambda: pending(served, [tenant]).total, "the replay to wait for approval")
        decide(served, call, False)
    served.settle()
    assert len(served.journal.starts(call.id)) == 1
