"""The fleet at a glance, and its last hour. A token for some tenants gets only what concerns them."""

import asyncio
from contextlib import aclosing

from starlette.responses import Response

from toolfleet.admin import DeadLetters, Selection, holds, repair, running
from toolfleet.admin.activity import last_hour
from toolfleet.admin.approvals import Approvals
from toolfleet.admin.matching import has_words, meant
from toolfleet.admin.status import Fleet
from toolfleet.admin.unknowns import Unknowns
from toolfleet.console.visit import Visit
from toolfleet.errors import SetupError

_MOST_COUNTED = 1000
_COUNTING_SECONDS = 3
_CALLS_SHOWN = 5


async def overview(visit: Visit) -> Response:
    connections, tenants = visit.connections, visit.token.tenants
    status = await Fleet(connections).status()
    hour, under_way = await last_hour(connections, tenants), await running.under_way(connections, tenants)
    if tenants is None:
        pending, unresolved = status.pending_approvals, status.unresolved
    else:
        pending = len(await Approvals(connections).queue(tenants))
        unresolved = (await Unknowns(connections).tally(Selection(tenants=tenants))).total
    dead, trouble = await _open_letters(visit)
    return visit.page(
        "overview",
        status=status if tenants is None else None,
        repairing=status.repair and tenants is None and repair.describe(status.repair),
        hour=hour,
        holds=holds.seen_by(status.holds, tenants, {*hour.tools, *(call.tool for call in under_way)}),
        under_way=len(under_way),
        running=sum(call.state == "running" for call in under_way),
        calls=await running.with_progress(connections, under_way[:_CALLS_SHOWN]),
        pending=pending,
        unresolved=unresolved,
        dead=dead,
        trouble=trouble,
    )


async def activity(visit: Visit) -> Response:
    typed, tenants = visit.typed_tenant(), visit.token.tenants
    if typed.strip():  # tenants are stored by digest, so only a token's own can be matched by part
        tenants = frozenset(meant(typed, tenants) if tenants else {typed, typed.strip(), typed.strip().lower()})
    hour = await last_hour(visit.connections, tenants)
    found = [(name, series) for name, series in hour.tools.items() if has_words(visit.query("tool"), name)]
    rows, paging = visit.page_of(found)
    return visit.page("activity", hour=hour, tools=rows, paging=paging)


async def _open_letters(visit: Visit) -> tuple[str, str | None]:
    """Their number, or why it is not known. Nothing else on the overview needs Kafka, so it must not wait for it."""
    count, batches = 0, DeadLetters(visit.connections).scan(Selection(tenants=visit.token.tenants))
    try:
        async with asyncio.timeout(_COUNTING_SECONDS), aclosing(batches):
            async for reports in batches:
                if (count := count + len(reports)) > _MOST_COUNTED:
                    return f"{_MOST_COUNTED:,}+", None
    except TimeoutError:
        return (f"{count}+", None) if count else ("?", f"Kafka has not listed them within {_COUNTING_SECONDS} seconds")
    except SetupError as error:
        return "?", str(error)
    return f"{count:,}", None
