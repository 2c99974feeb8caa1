"""Approvals, as pages and as JSON."""

from contextlib import suppress
from dataclasses import replace

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from toolfleet.admin import Calls, NotFound, Refused
from toolfleet.admin.approvals import SOURCE_NOTES, Approval, Approvals, Wanted
from toolfleet.console.render import url
from toolfleet.console.visit import MAX_BODY_BYTES, PAGE_SIZE, Visit
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.approvals import Level
from toolfleet.ledger.failures import LedgerError
from toolfleet.web.bodies import read_body

_MOST_LISTED = 200
_DONE = {True: "Approved", False: "Denied"}


class _PostedDecision(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    tenant: str
    id: str
    approval: str
    approve: bool
    note: str | None = None


async def listing(visit: Visit) -> Response:
    approvals, wanted = Approvals(visit.connections), _wanted(visit, visit.here)
    visit.typed_tenant()
    visit.number("offset", 0, 0)  # bad input is named even while Redis is down
    everything = await approvals.queue(visit.token.tenants)
    queue = await approvals.matching(everything, wanted)
    rows, paging = visit.window(queue, lambda queued: queued.place)
    return visit.page("approvals", items=await approvals.read(rows), paging=paging, waiting=len(everything))


async def detail(visit: Visit) -> Response:
    """While the call waits, the form. After that, what has become of it."""
    approvals, (tenant, id) = Approvals(visit.connections), visit.call()
    try:
        asked = await approvals.show(tenant, id)
    except NotFound:
        raise
    except Refused:
        ending = await approvals.ending(tenant, id)
        return visit.page("decided", **ending._asdict(), following=await _next(visit, ending.call.entry.tool))
    return visit.page("approval", asked=asked, marks=SOURCE_NOTES, following=await _next(visit, asked.tool, asked))


async def decide(visit: Visit) -> Response:
    (tenant, id), choice, seen = visit.call(), visit.form.get("decision"), visit.query("approval")
    if choice not in ("approve", "deny") or not seen:
        raise UsageError("approve or deny a call from its own page")
    decision = _PostedDecision(tenant=tenant, id=id, approval=seen, approve=choice == "approve", note=visit.note)
    page = url("/approval", tenant=tenant, id=id, back=visit.back(""))
    try:
        asked = await _decide(visit, decision)
    except NotFound:
        raise
    except Refused as refusal:
        entry = (await Calls(visit.connections).show(tenant, id)).entry
        if (entry.approved_by if decision.approve else entry.denied_by) == visit.token.name and not entry.parked_until:
            return visit.redirect(page, f"You had already {_DONE[decision.approve].lower()} this call.")
        return visit.redirect(page, f"Your decision was not recorded: {refusal}.", "bad")
    said = f"{_DONE[decision.approve]}: {asked.tool} for {tenant}, call {id}."
    if not visit.back(""):
        return visit.redirect(page, said)
    with suppress(SetupError, LedgerError):  # the decision stands, and the person must be told so
        if following := await _next(visit, asked.tool, asked):
            return visit.redirect(following, f"{said} Here is the next one.")
    return visit.redirect(visit.back(""), said)


def _wanted(visit: Visit, listing: str) -> Wanted:
    """The filter in the address of a list."""
    query = QueryParams(listing.partition("?")[2])
    level: Level | None = "user" if query.get("mine") and visit.token.role == "approver" else None
    return Wanted(tenant=query.get("tenant"), tool=query.get("tool"), words=query.get("q"), level=level)


async def _next(visit: Visit, tool: str, shown: Approval | None = None) -> str | None:
    """The page of the next call that this person may decide, in the list that they came from."""
    wanted, tenant = _wanted(visit, visit.back("")), visit.call()[0]
    if visit.token.role == "approver":
        wanted = replace(wanted, level="user")
    found = await Approvals(visit.connections).following(visit.token.tenants, wanted, (tenant, tool), shown)
    return url("/approval", tenant=found.tenant, id=found.id, back=visit.back("/approvals")) if found else None


async def api_listing(visit: Visit) -> Response:
    limit = visit.number("limit", PAGE_SIZE, 1, _MOST_LISTED)
    page = await Approvals(visit.connections).pending(visit.tenants(), offset=visit.offset, limit=limit)
    return JSONResponse({"items": [item.summary() for item in page.items], "total": page.total})


async def api_detail(visit: Visit) -> Response:
    return JSONResponse((await Approvals(visit.connections).show(*visit.call())).summary())


async def api_decide(visit: Visit) -> Response:
    try:
        decision = _PostedDecision.model_validate_json(await read_body(visit.request, MAX_BODY_BYTES))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'the body'}: {e['msg']}" for e in error.errors())
        raise UsageError("; ".join(problems)) from None
    await _decide(visit, decision)
    return JSONResponse(decision.model_dump() | {"by": visit.token.name})


async def _decide(visit: Visit, decision: _PostedDecision) -> Approval:
    approvals, token = Approvals(visit.connections), visit.token
    asked = await approvals.show(visit.permit(decision.tenant), decision.id)
    if decision.approve and not token.may_approve(asked.level):
        raise HTTPException(403, "this call needs an admin's approval")
    return await approvals.decide(
        decision.tenant,
        decision.id,
        approve=decision.approve,
        by=token.name,
        level="admin" if token.may_approve("admin") else "user",
        note=decision.note,
        approval=decision.approval,
    )
