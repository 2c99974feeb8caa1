"""Showing, cancelling and resolving calls on a real fleet."""

import getpass

import pytest

from tests.admin.letters import actions, connect, lines, listed, refusal, replayed, reply_to_replay
from toolfleet.admin import Calls, NotFound, Refused, Selection, audit, repair
from toolfleet.admin.unknowns import Unknowns
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.health import heartbeat

UNKNOWN_AT_FIRST = {"fail": "backend", "fail_times": 1}


def unknown_call(fleet, tenant, arguments=UNKNOWN_AT_FIRST, tool="write"):
    call = fleet.send(tool, arguments, tenant=tenant)
    assert fleet.reply(call)["error"] == "outcome_unknown"
    return call


async def test_resolved_as_applied_it_never_runs_again(served, tenant):
    call, later = unknown_call(served, tenant), unknown_call(served, tenant)
    assert [c["id"] for c in lines(served.cli("calls", "list", "--tenant", tenant, "--json"))] == [call.id, later.id]
    held = served.cli("dlq", "replay", "--tenant", tenant, "--yes")
    assert f"toolfleet calls resolve --applied|--not-applied --tenant {tenant} {call.id}" in held.stdout
    assert (held.returncode, held.stderr, actions(served, tenant)) == (0, "2 skipped\n", [])

    name = call.id, "--tenant", tenant
    done = served.cli("calls", "resolve", *name, "--applied", "--result", f'{{"n": {2**70 + 1}}}', "--note", "seen")
    assert f"{getpass.getuser()} resolved it as applied" in done.stdout
    (shown,) = lines(served.cli("calls", "show", *name, "--json"))
    assert (shown["state"], shown["attempts"], shown["note"]) == ("done", 1, "seen")
    (entry,) = actions(served, tenant)
    assert (entry["operator"], entry["applied"], entry["attempt"]) == (getpass.getuser(), True, 1)

    settled, unresolved = await replayed(served, tenant)
    assert (settled.plan.standing, unresolved.result) == ("settled", "skipped")
    assert reply_to_replay(served, settled)["content"] == {"n": 2**70 + 1}
    assert len(served.journal.starts(call.id)) == len(served.journal.starts(later.id)) == 1
    assert "resolved it as applied" in refusal(served.cli("calls", "resolve", *name, "--not-applied"), 1)


async def test_resolved_as_not_applied_a_replay_runs_it(served, tenant):
    call = unknown_call(served, tenant)
    served.excuse("once", call.id)
    assert served.cli("calls", "resolve", call.id, "--tenant", tenant, "--not-applied", "--by", "op").returncode == 0
    async with connect(served) as connections:
        assert (await Calls(connections).resolve(tenant, call.id, applied=False, by="other")).entry.by == "op"
        assert (await Unknowns(connections).tally(Selection(tenant=tenant))).total == 0
    (report,) = await replayed(served, tenant)
    assert reply_to_replay(served, report)["content"]["attempt"] == 2


async def test_a_resolve_cannot_hit_a_later_attempt(served, tenant, monkeypatch):
    call, write = unknown_call(served, tenant, {"fail": "backend"}, "upsert"), audit.write

    async def retried_meanwhile(*arguments):
        await write(*arguments)
        served.reply(served.send_all([call.fields | {"request_id": "retry"}])[0])

    monkeypatch.setattr(audit, "write", retried_meanwhile)
    async with connect(served) as connections:
        calls = Calls(connections)
        with pytest.raises(Refused, match="changed meanwhile"):
            await calls.resolve(tenant, call.id, applied=False, by="op")
        with pytest.raises(Refused, match="latest attempt is 2, not 1"):
            await calls.resolve(tenant, call.id, applied=False, by="op", attempt=1)
        assert (await calls.show(tenant, call.id)).entry.state == "unknown"


async def test_after_a_repair_is_given_up_letters_wait_for_a_resolve(fleet):
    worker = fleet.start_worker()
    applied, not_applied = unknown_call(fleet, "acme"), unknown_call(fleet, "acme", {"fail": "backend"})
    fleet.excuse("once", not_applied.id)
    assert worker.stop() == 0
    fleet.redis.delete(*fleet.redis.scan_iter(f"{fleet.namespace}:*", count=10_000))
    async with connect(fleet) as connections:
        await heartbeat(await connections.store())
        with pytest.raises(SetupError, match="being repaired"):
            await Calls(connections).resolve("acme", applied.id, applied=False, by="op")
        await repair.end(connections, by="op")
    assert not actions(fleet, "acme")
    fleet.start_worker()

    reports = await replayed(fleet, "acme", allow_forgotten=True)
    assert [(r.result, r.plan.standing) for r in reports] == [("skipped", "forgotten")] * 2
    async with connect(fleet) as connections:
        await Calls(connections).resolve("acme", applied.id, applied=True, result="paid", by="op")
        await Calls(connections).resolve("acme", not_applied.id, applied=False, by="op")
    first, second = await replayed(fleet, "acme")
    assert reply_to_replay(fleet, first)["content"] == "paid"
    reply_to_replay(fleet, second)
    assert [len(fleet.journal.starts(call.id)) for call in (applied, not_applied)] == [1, 2]
    assert [r.plan.standing for r in await listed(fleet)] == ["unresolved"]


def test_cancelling_a_running_read_needs_no_redis(served, tenant, closed_address):
    call = served.send("read", {"gate": "never"}, tenant=tenant)
    served.journal.wait("start", call.id)
    done = served.cli("calls", "cancel", call.id, "--tenant", tenant, redis=f"redis://{closed_address}")
    assert done.returncode == 0 and served.reply(call)["error"] == "cancelled"
    assert [entry["action"] for entry in actions(served, tenant)] == ["cancel"]


async def test_a_cancel_before_the_first_worker_is_not_taken_for_a_lost_ledger(fleet):
    cancelled, other = fleet.send(), fleet.send()
    async with connect(fleet) as connections:
        await Calls(connections).cancel("acme", cancelled.id, by="op")
    fleet.start_worker()
    assert fleet.reply(cancelled)["error"] == "cancelled" and fleet.reply(other)["ok"]


async def test_what_cannot_be_resolved(served, tenant):
    served.reply(done := served.send(tenant=tenant))
    async with connect(served) as connections:
        for id, options, error, words in [
            ("nothing", {}, NotFound, "the ledger has no call"),
            (done.id, {}, Refused, "it succeeded"),
            (done.id, {"result": "x" * 1_000_000}, UsageError, "too large"),
            (done.id, {"applied": False, "result": 1}, UsageError, "has no result"),
            (done.id, {"by": ""}, UsageError, "operator's name"),
            ("\udcff", {}, UsageError, "UTF-8"),
        ]:
            with pytest.raises(error, match=words):
                await Calls(connections).resolve(tenant, id, **{"applied": True, "by": "op"} | options)
    assert "either --applied or" in refusal(served.cli("calls", "resolve", done.id, "--tenant", tenant), 2)
    assert not actions(served, tenant)
