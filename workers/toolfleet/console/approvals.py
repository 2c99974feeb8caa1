"""Approvals, as pages and as JSON."""

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from toolfleet.admin.approvals import Approval, Approvals
from toolfleet.console.visit import PAGE_SIZE, Visit, read_body
from toolfleet.errors import UsageError

_MOST_LISTED = 200


class _PostedDecision(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    tenant: str
    id: str
    approval: str
    approve: bool
    note: str | None = None


async def listing(visit: Visit) -> Response:
    page = await Approvals(visit.connections).pending(visit.tenants(), offset=visit.offset, limit=PAGE_SIZE)
    return visit.page("approvals", items=page.items, paging=visit.paging(len(page.items), total=page.total))


async def detail(visit: Visit) -> Response:
    return visit.page("approval", asked=await Approvals(visit.connections).show(*visit.call()))


async def decide(visit: Visit) -> Response:
    (tenant, id), choice, seen = visit.call(), visit.form.get("decision"), visit.query("approval")
    if choice not in ("approve", "deny") or not seen:
        raise UsageError("approve or deny a call from its own page")
    decision = _PostedDecision(tenant=tenant, id=id, approval=seen, approve=choice == "approve", note=visit.note)
    return visit.page("decided", asked=await _decide(visit, decision), approved=decision.approve)


async def api_listing(visit: Visit) -> Response:
    limit = visit.number("limit", PAGE_SIZE, 1, _MOST_LISTED)
    page = await Approvals(visit.connections).pending(visit.tenants(), offset=visit.offset, limit=limit)
    return JSONResponse({"items": [item.summary() for item in page.items], "total": page.total})


async def api_detail(visit: Visit) -> Response:
    return JSONResponse((await Approvals(visit.connections).show(*visit.call())).summary())


async def api_decide(visit: Visit) -> Response:
    try:
        decision = _PostedDecision.model_validate_json(await read_body(visit.request))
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
