"""An approver's side of a test fleet, made blocking."""

import asyncio

from tests.support.waiting import eventually
from toolfleet.admin import Approvals, Connections
from toolfleet.settings import Settings


def at_desk(fleet, act):
    async def connected():
        async with Connections(Settings(**fleet.settings)) as connections:
            return await act(Approvals(connections))

    return asyncio.run(connected())


def pending(fleet, tenants=None, **options):
    return at_desk(fleet, lambda desk: desk.pending(tenants, **options))


def show(fleet, call):
    return at_desk(fleet, lambda desk: desk.show(*call.name[:2]))


def decide(fleet, call, approve=True, *, by="ops", level="user", **options):
    return at_desk(fleet, lambda desk: desk.decide(*call.name[:2], approve=approve, by=by, level=level, **options))


def park(fleet, tool="wire", arguments=None, **fields):
    call = fleet.send(tool, arguments, **fields)
    wait_pending(fleet, call)
    return call


def wait_pending(fleet, call, count=1):
    def asked():
        assert not fleet.history.finals_to(call.name)
        return sum(reply.get("error") == "pending_approval" for reply in fleet.history.replies_to(call.name)) >= count

    eventually(asked, f"{call.name} to wait for approval")


def actions(fleet, call):
    fleet.recorder.catch_up()
    entries = [entry for entry in fleet.history.audit if entry.name[:2] == call.name[:2] and entry.get("operator")]
    return [(entry["action"], entry["operator"]) for entry in entries]
