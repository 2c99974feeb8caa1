"""Dead letters: find, inspect, replay, discard."""

from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress

from starlette.responses import Response

from toolfleet.admin import DeadLetters, NotFound, Report, Selection
from toolfleet.admin.letter import visible_payload
from toolfleet.admin.selection import REASONS, parse_time
from toolfleet.console.visit import PAGE_SIZE, Visit
from toolfleet.errors import UsageError


async def seen(visit: Visit, selection: Selection, *, closed: bool = False) -> AsyncGenerator[Report]:
    """A letter whose tenant could not be read is nobody's, so only a token for every tenant sees it."""
    async with aclosing(DeadLetters(visit.connections).scan(selection, closed=closed)) as batches:
        async for reports in batches:
            for report in reports:
                if visit.token.sees(report.letter.tenant):
                    yield report


async def listing(visit: Visit) -> Response:
    tenant, since, skip = visit.query("tenant"), visit.query("since"), visit.offset
    selection = Selection(
        tenant=tenant and visit.permit(tenant),
        call=visit.query("id"),
        tool=visit.query("tool"),
        reason=visit.query("reason"),
        since=parse_time(since.strip()) if since else None,
    )
    rows, more = list[Report](), False
    async with aclosing(seen(visit, selection, closed=bool(visit.query("closed")))) as reports:
        async for report in reports:
            if more := len(rows) == PAGE_SIZE:
                break
            if (skip := skip - 1) < 0:
                rows.append(report)
    paging = visit.paging(len(rows), more=more)
    return visit.page("letters", reports=rows, reasons=REASONS, filtered=selection != Selection(), paging=paging)


async def detail(visit: Visit) -> Response:
    (report,) = await _named(visit, frozenset([visit.query("letter") or ""]))
    return visit.page("letter", report=report, payload=visible_payload(report.letter))


async def act(visit: Visit) -> Response:
    form, letters = visit.form, DeadLetters(visit.connections)
    ids, action = frozenset(" ".join(form.getlist("letter")).split()), form.get("action")
    if action not in ("replay", "discard"):
        raise UsageError("choose replay or discard")
    if not 0 < len(ids) <= PAGE_SIZE:  # no ids would select every letter
        raise UsageError(f"tick 1 to {PAGE_SIZE} letters to {action}")
    await _named(visit, ids)
    if action == "discard":
        batches = letters.discard(Selection(ids=ids), by=visit.token.name, note=visit.note)
    else:
        batches = letters.replay(
            Selection(ids=ids),
            by=visit.token.name,
            note=visit.note,
            lift_deadline="lift_deadline" in form,
            allow_forgotten="allow_forgotten" in form,
        )
    reports = [report async for batch in batches for report in batch]
    done = sum(report.result == f"{action}ed" for report in reports)
    return visit.page("letters_done", reports=reports, verb=f"{action}ed", done=done)


async def _named(visit: Visit, ids: frozenset[str]) -> list[Report]:
    """Another tenant's letter reads exactly as one that does not exist."""
    found = []
    with suppress(NotFound):
        async for report in seen(visit, Selection(ids=ids), closed=True):
            found.append(report)
    if missing := ids - {report.letter.id for report in found}:
        raise NotFound(f"there is no dead letter {', '.join(sorted(missing))}")
    return found
