"""Finding calls, a session's timeline, and usage."""

import asyncio
from dataclasses import replace

from starlette.responses import JSONResponse, Response

from toolfleet.admin import usage
from toolfleet.admin.query import Query
from toolfleet.admin.search import Search
from toolfleet.admin.times import parse_time
from toolfleet.console import filters
from toolfleet.console.render import url
from toolfleet.console.visit import PAGE_SIZE, Visit
from toolfleet.errors import UsageError

_SESSION_CALLS = 100
_COUNTING_SECONDS = 25
_PERIOD = "1d"


@filters.keeps_its_form("search")
async def search(visit: Visit) -> Response:
    session, user, outcome, text = map(visit.query, ("session", "user", "outcome", "q"))
    query = Query(**filters.common(visit), session=session, user=user, outcome=outcome, text=text)
    found = await Search(visit.connections).calls(query, PAGE_SIZE, visit.query("from"), forgiving=True)
    return visit.page("search", found=found, filtered=query != Query(tenants=visit.token.tenants))


@filters.keeps_its_form("search")
async def session(visit: Visit) -> Response:
    tenant, id = visit.query("tenant") or visit.token.only_tenant, visit.query("session")
    if not id:
        raise UsageError("give the session's id")
    if not tenant:
        return visit.redirect(url("/search", session=id))
    since, place = filters.period(visit)["since"], visit.query("from")
    found = await Search(visit.connections).session(visit.permit(tenant), id, _SESSION_CALLS, since, place)
    return visit.page("session", tenant=tenant, session=id, found=found)


@filters.keeps_its_form("usage")
async def used(visit: Visit) -> Response:
    query, typed = Query(**filters.common(visit)), dict(visit.request.query_params)
    if not (query.since or query.until):
        query, typed["since"] = replace(query, since=parse_time(_PERIOD)), _PERIOD
    if (format := visit.query("format")) not in (None, "csv", "json"):
        raise UsageError("the format must be csv or json")
    try:
        async with asyncio.timeout(_COUNTING_SECONDS):
            rows = await usage.similar_usage(visit.connections, query)
    except TimeoutError:
        slow = f"it takes more than {_COUNTING_SECONDS} seconds to count; name a tenant, or run `toolfleet usage`"
        return visit.page("usage", 503, mistake=slow)
    if format == "json":
        return JSONResponse({"items": [row._asdict() for row in rows]})
    if format == "csv":  # the mark at its start tells a spreadsheet that it is UTF-8
        saved = {"Content-Disposition": 'attachment; filename="usage.csv"'}
        return Response(f"\ufeff{usage.as_csv(rows)}", media_type="text/csv", headers=saved)
    shown, paging = visit.page_of(rows)
    return visit.page("usage", query=typed, all=rows, rows=shown, paging=paging)
