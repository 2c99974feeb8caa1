"""The tools whose calls wait, and pausing and resuming them."""

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolfleet.admin import holds
from toolfleet.admin.activity import last_hour
from toolfleet.admin.matching import has_words
from toolfleet.admin.running import under_way
from toolfleet.admin.status import Fleet
from toolfleet.console.visit import Visit


async def listing(visit: Visit) -> Response:
    connections, tenants, fleet = visit.connections, visit.token.tenants, Fleet(visit.connections)
    status = await fleet.status()
    if tenants is None:
        tools = {tool.name for tool in await fleet.tools()}
    else:
        used = (await last_hour(connections, tenants)).tools
        tools = {*used, *(call.tool for call in await under_way(connections, tenants))}
    seen = holds.seen_by(status.holds, tenants, tools)
    found = [hold for hold in seen if has_words(visit.query("q"), hold.tool, hold.tenant, hold.reason)]
    rows, paging = visit.page_of(found)
    return visit.page("holds", holds=rows, in_force=len(seen), status=status, tools=sorted(tools), paging=paging)


async def pause(visit: Visit) -> Response:
    tool, tenant = visit.form.get("tool", "").strip(), _permitted(visit, visit.form.get("tenant", "").strip())
    ignoring = await holds.pause(visit.connections, tool, tenant, by=visit.token.name, note=visit.note)
    said, warnings = f"Paused {tool} for {tenant or 'all tenants'}.", []
    if ignoring:
        warnings.append("Some workers are of an earlier release, and go on running it.")
    if tenant and not (await last_hour(visit.connections, [tenant])).all.total.calls:
        warnings.append("No call of a tenant with exactly that name has ended in the last hour, so check its spelling.")
    return visit.redirect(visit.back("/holds"), " ".join([said, *warnings]), "warn" if warnings else "good")


async def resume(visit: Visit) -> Response:
    tool, tenant = visit.query("tool") or "", _permitted(visit, visit.query("tenant"))
    resumed = await holds.resume(visit.connections, tool, tenant, by=visit.token.name, note=visit.note)
    what = f"{tool} for {tenant or 'all tenants'}"
    said = f"Resumed {what}." if resumed.ended else f"Nothing held {what} any longer."
    if resumed.still_paused:
        said += f" It is still paused for {'all tenants' if tenant else 'some tenants'}."
    return visit.redirect(visit.back("/holds"), said, "good" if resumed.ended and not resumed.still_paused else "warn")


def _permitted(visit: Visit, tenant: str | None) -> str | None:
    if not tenant and visit.token.tenants is not None:
        raise HTTPException(403, "your token covers only some tenants, so name one of them")
    return visit.permit(tenant) if tenant else None
