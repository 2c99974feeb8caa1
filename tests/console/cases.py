"""Calls that need an operator."""

from contextlib import contextmanager

from tests.console.web import link
from tests.support.fleet import request


@contextmanager
def waiting(fleet, admin, tenant, arguments=None, tool="pay", **fields):
    """A payment that waits for approval. Yields it and what the API says of it, and denies it if it still waits."""
    usual = {"to": "supplier", "cents": 1200} if tool == "pay" else {"account": "A-17"}
    call = fleet.send(tool, usual | (arguments or {}), tenant=tenant, **fields)
    assert fleet.reply(call, final=False)["error"] == "pending_approval"
    asked = admin.api("/approval", tenant=tenant, id=call.id).json
    try:
        yield call, asked
    finally:
        assert admin.api("/decisions", decision(asked, approve=False)).status in (200, 409)


@contextmanager
def queue_of(fleet, admin, tenant, cents):
    """A payment that waits for each amount. Yields what the API says of them, oldest first."""
    for call in fleet.send_all([request("pay", {"to": "supplier", "cents": n}, tenant=tenant) for n in cents]):
        fleet.reply(call, final=False)
    yield admin.api("/approvals", tenant=tenant, limit=200).json["items"]
    for asked in admin.api("/approvals", tenant=tenant, limit=200).json["items"]:
        admin.api("/decisions", decision(asked, approve=False))


def decision(asked, **fields):
    return {name: asked[name] for name in ("tenant", "id", "approval")} | {"approve": True} | fields


def decision_link(asked):
    return link("/approval", tenant=asked["tenant"], id=asked["id"], approval=asked["approval"])


def unknown(fleet, tenant, value=None, pin="", **fields):
    call = fleet.send("book", {"value": value, "pin": pin}, tenant=tenant, **fields)
    assert fleet.reply(call)["error"] == "outcome_unknown"
    fleet.audit(call)
    return call


def exhausted(fleet, tenant):
    """A dead letter whose call has had no effect, and succeeds when it is replayed."""
    call = fleet.send("write_retried", {"fail": "unreachable", "fail_times": 2}, tenant=tenant)
    assert fleet.reply(call)["error"] == "failed"
    fleet.dead_letter(call)
    return call


def letters(person, **filters):
    answer = person.get("/letters", **filters)
    assert answer.status == 200, answer.text
    return [href.partition("=")[2][:12] for href in answer.page.values("a", "href", "/letter?")]


def actions(fleet, tenant):
    fleet.recorder.catch_up()
    return [(e["action"], e["operator"]) for e in fleet.history.audit if e.get("operator") and e["tenant"] == tenant]
