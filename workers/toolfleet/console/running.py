"""The calls that are under way, and cancelling one."""

from contextlib import suppress

from starlette.responses import Response

from toolfleet.admin import Calls, NotFound, running
from toolfleet.console.visit import Visit
from toolfleet.errors import UsageError


async def listing(visit: Visit) -> Response:
    tenant, state = visit.typed_tenant(), visit.query("state") or ""
    if state not in ("", "running", "waiting"):
        raise UsageError("state must be running or waiting")
    calls = await running.under_way(visit.connections, visit.token.tenants)
    found = running.matching(calls, tenant, visit.query("tool") or "", visit.query("q") or "", state)
    rows, paging = visit.window(found, running.place_of)
    rows = await running.with_progress(visit.connections, rows)
    return visit.page("running", calls=rows, paging=paging, open=len(calls))


async def confirm(visit: Visit) -> Response:
    (tenant, id), state = visit.call(), None
    calls = [call for call in await running.under_way(visit.connections, [tenant]) if call.id == id]
    with suppress(NotFound):
        state = await Calls(visit.connections).show(tenant, id)
    ended = state.has_ended if state else not calls
    calls = await running.with_progress(visit.connections, calls)
    return visit.page("cancel", tenant=tenant, id=id, calls=calls, state=state, ended=ended)


async def cancel(visit: Visit) -> Response:
    (tenant, id), back = visit.call(), visit.back("/running")
    before = await Calls(visit.connections).cancel(tenant, id, by=visit.token.name, note=visit.note)
    if before and before.has_ended:
        return visit.redirect(back, f"The call {id} had already ended: {before.words}.", "warn")
    return visit.redirect(back, f"The workers were told to cancel the call {id}. It leaves the list within seconds.")
