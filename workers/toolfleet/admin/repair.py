"""Describes a repair of the ledger, and ends one that takes too long."""

from toolfleet.admin import audit
from toolfleet.admin.connections import Connections, Refused, reporting_outage
from toolfleet.ledger.health import Repair, take_pulse
from toolfleet.ledger.repairs import Repairs
from toolfleet.ledger.store import SHARDS

RISK = (
    "Guarded requests that were sent before the loss, and that the ledger has no answer for, will get outcome_unknown. "
    "A call that the repair has not reached can run twice if its caller sends it again. "
    "Calls that were waiting for approval may never be answered."
)


def describe(repair: Repair) -> str:
    read = f"{repair.read:,} of {repair.total:,} audit entries read" if repair.total else "waiting for a worker"
    return f"{len(repair.shards)} of {SHARDS} shards, {read}"


async def current(connections: Connections) -> Repair:
    store = await connections.store()
    with reporting_outage(store):
        if repair := (await take_pulse(store)).repair:
            return repair
    raise Refused("the ledger is not being repaired")


async def end(connections: Connections, *, by: str, note: str | None = None) -> None:
    """Let effectful calls go on, at the RISK."""
    audit.check_signature(by, note)
    await current(connections)
    await audit.write(connections, [audit.entry("end_repair", by, "", "", "", note=note)])
    store = await connections.store()
    with reporting_outage(store):
        await Repairs(store).give_up()
