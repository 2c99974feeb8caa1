"""Unknown outcomes, a call's history, and resolving."""

import asyncio
from contextlib import suppress
from datetime import datetime

from starlette.responses import RedirectResponse, Response

from toolfleet.admin import Calls, CallState, NotFound
from toolfleet.admin.selection import parse_time
from toolfleet.admin.trail import Trail, describe
from toolfleet.console.render import url
from toolfleet.console.visit import PAGE_SIZE, Visit
from toolfleet.errors import SetupError, UsageError
from toolfleet_contracts import jsontext
from toolfleet_contracts.audit import AuditEntry

_READING_SECONDS = 20


async def unresolved(visit: Visit) -> list[CallState]:
    tenants = visit.tenants()
    return [call for call in await Calls(visit.connections).unresolved() if tenants is None or call.tenant in tenants]


async def unknown(visit: Visit) -> Response:
    found = await unresolved(visit)
    rows = found[visit.offset : visit.offset + PAGE_SIZE]
    return visit.page("unknown", calls=rows, paging=visit.paging(len(rows), total=len(found)))


async def history(visit: Visit) -> Response:
    """The state is in Redis and the trail in Kafka. Either is shown without the other."""
    if not (visit.query("tenant") or visit.query("id")):
        return visit.page("find_call")
    (tenant, id), since = visit.call(), visit.query("since")
    state, entries, troubles = None, [], {}
    try:
        with suppress(NotFound):
            state = (await Calls(visit.connections).show(tenant, id)).summary()
    except SetupError as error:
        troubles["state"] = str(error)
    start = parse_time(since.strip()) if since else None
    try:
        entries = await _entries(visit, tenant, id, start)
    except SetupError as error:
        troubles["trail"] = str(error)
    rows = entries[visit.offset : visit.offset + PAGE_SIZE]
    return visit.page(
        "call",
        200 if state or entries else 503 if troubles else 404,
        tenant=tenant,
        id=id,
        state=state,
        request=_latest_request(entries),
        entries=rows,
        describe=describe,
        troubles=troubles,
        paging=visit.paging(len(rows), total=len(entries)),
    )


def _latest_request(entries: list[AuditEntry]) -> AuditEntry | None:
    """Not one that reused the id for another call: a person would look for the wrong effect."""
    conflicts = []
    for entry in reversed(entries):
        asked = entry.tool, entry.arguments, entry.raw
        if entry.error == "conflict":
            conflicts.append(asked)
        elif not entry.action and (entry.status != "not_run" or asked not in conflicts):
            return entry
    return None


async def _entries(visit: Visit, tenant: str, id: str, since: datetime | None) -> list[AuditEntry]:
    try:
        async with asyncio.timeout(_READING_SECONDS):
            return await Trail(visit.connections).history(tenant, id, since)
    except TimeoutError:
        raise SetupError(f"it takes more than {_READING_SECONDS} seconds to read; look back less far") from None


async def resolve(visit: Visit) -> Response:
    (tenant, id), choice, text = visit.call(), visit.form.get("outcome"), visit.form.get("result", "").strip()
    if choice not in ("applied", "not_applied"):
        raise UsageError("say whether the call took effect")
    try:
        result = jsontext.loads(text) if text else None
    except jsontext.JsonError as error:
        raise UsageError(f"the result {error}") from None
    await Calls(visit.connections).resolve(
        tenant,
        id,
        applied=choice == "applied",
        by=visit.token.name,
        result=result,
        note=visit.note,
        attempt=visit.number("attempt", 0, 0),
    )
    return RedirectResponse(url("/call", tenant=tenant, id=id), 303)
