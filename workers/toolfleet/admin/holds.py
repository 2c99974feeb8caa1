"""Pauses and resumes tools."""

import time
from collections.abc import Collection, Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from toolfleet.admin import audit, pools
from toolfleet.admin.connections import Connections, NotFound, Refused, reporting_outage
from toolfleet.admin.status import Fleet
from toolfleet.errors import UsageError
from toolfleet.ledger.holds import EVERYBODY, Hold, StoredHolds, name_of
from toolfleet.tools.define.tool import is_name
from toolfleet_contracts.descriptor import BUILT_IN_TOOLS


class Resumed(NamedTuple):
    ended: list[Hold]
    still_paused: list[Hold]


async def pause(connections: Connections, tool: str, tenant: str | None, *, by: str, note: str | None = None) -> int:
    """Returns how many live workers are too old to obey a pause, and so go on running the tool."""
    _check(tool, tenant, by, note)
    store, whose = await connections.store(), tenant or EVERYBODY
    names = {listed.name for listed in await Fleet(connections).tools()}
    if names and tool not in names and tool not in await pools.tool_names(connections):
        raise NotFound(f"no live worker has a tool named {tool}; see `toolfleet tools list --allow-writes`")
    with reporting_outage(store):
        _, holds = await StoredHolds(store).read()
        before = next((hold for hold in holds if hold.name == name_of("paused", tool, whose)), None)
        hold = Hold.begun("paused", tool, whose, before, time.time(), by=by, note=note)
        await _act(connections, "pause", hold, [hold])
    return (await Fleet(connections).status()).ignoring_holds


async def resume(
    connections: Connections, tool: str, tenant: str | None, *, by: str, note: str | None = None
) -> Resumed:
    """Ends the pause that was made with the same `tenant`. It also ends that tenant's other holds, or everybody's."""
    _check(tool, tenant, by, note)
    store, whose, now = await connections.store(), tenant or EVERYBODY, time.time()
    with reporting_outage(store):
        holds = [hold for hold in (await StoredHolds(store).read())[1] if hold.tool == tool]
        in_force = [hold for hold in holds if hold.is_in_force(now)]
        ended = [hold for hold in in_force if hold.tenant == whose or (not tenant and hold.reason != "paused")]
        # Written even if no pause is stored: Redis may have lost one that a worker or a repair will bring back.
        before = next((hold for hold in holds if hold.name == name_of("paused", tool, whose)), None)
        resumed = Hold.begun("paused", tool, whose, before, now, until=now, ended=True, by=by, note=note)
        others = [hold.changed(now, until=now, ended=True) for hold in ended if hold.reason != "paused"]
        await _act(connections, "resume", resumed, [resumed, *others])
    left = [hold for hold in in_force if hold not in ended and hold.reason == "paused"]
    return Resumed(ended, [hold for hold in left if not tenant or hold.tenant == EVERYBODY])


async def _act(connections: Connections, action: str, pause: Hold, changes: list[Hold]) -> None:
    entry = audit.entry(action, pause.by, pause.tenant, "", pause.tool, note=pause.note)
    entry.time = datetime.fromtimestamp(pause.version / 1000, UTC)  # a repair takes the version from it
    await audit.write(connections, [entry])
    stored = StoredHolds(await connections.store())
    for hold in changes:
        stands = await stored.put(hold)
        if hold.reason != "paused" and stands != hold:  # a worker has changed it meanwhile
            await stored.put(stands.changed(hold.until, until=hold.until, ended=True))
        elif stands.ended != hold.ended:
            raise Refused(f"{stands.by} has changed this pause meanwhile; see `toolfleet status`, and try again")


def seen_by(holds: Iterable[Hold], tenants: Collection[str] | None, tools: Collection[str]) -> list[Hold]:
    """The holds that a token for `tenants` may see: their own, and fleet-wide ones on `tools`, without the author."""
    if tenants is None:
        return list(holds)
    return [
        hold if hold.tenant else hold.model_copy(update={"by": "", "note": None})
        for hold in holds
        if hold.tenant in tenants or (hold.tenant == EVERYBODY and hold.tool in tools)
    ]


def describe(hold: Hold) -> str:
    """A line for people. It contains untrusted text, so escape it."""
    what, now = f"{hold.tool} for {f'the tenant {hold.tenant}' if hold.tenant else 'all tenants'}", time.time()
    if hold.reason == "retry_after":
        return f"{what}: retry_after, for {max(hold.until - now, 0):.0f} s more"
    age = f"{max(now - hold.since, 0) / 60:.0f} min ago"
    if hold.reason == "breaker":
        return f"{what}: the breaker opened {age}, and {hold.probes} probe(s) have failed"
    return f"{what}: paused {age} by {hold.by or 'an operator'}{f' ({hold.note})' if hold.note else ''}"


def _check(tool: str, tenant: str | None, by: str, note: str | None) -> None:
    audit.check_signature(by, note)
    if tenant is not None:
        audit.check_text("the tenant", tenant)
    if not is_name(tool):
        raise UsageError("a tool's name is 1 to 64 ASCII letters, digits, _ or -")
    if tool in BUILT_IN_TOOLS:
        raise UsageError(f"{tool} is built in, and cannot be held")
