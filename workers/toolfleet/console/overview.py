"""The fleet at a glance, and its tools. Both are fleet-wide, so a token for some tenants gets only their counts."""

import asyncio
from collections import Counter
from contextlib import aclosing

from starlette.exceptions import HTTPException
from starlette.responses import Response

from toolfleet.admin import Selection
from toolfleet.admin.approvals import Approvals
from toolfleet.admin.status import Fleet
from toolfleet.console import calls, letters
from toolfleet.console.visit import PAGE_SIZE, Visit
from toolfleet.errors import SetupError

_MOST_COUNTED = 1000
_COUNTING_SECONDS = 3


async def overview(visit: Visit) -> Response:
    status, outcomes = None, Counter[str]()
    if visit.token.tenants is None:
        status = await Fleet(visit.connections).status()
        pending, unresolved = status.pending_approvals, status.unresolved
        for worker in status.workers:
            outcomes.update(worker.outcomes)
    else:
        pending = (await Approvals(visit.connections).pending(visit.token.tenants, limit=1)).total
        unresolved = len(await calls.unresolved(visit))
    dead, trouble = await _open_letters(visit)
    return visit.page(
        "overview", status=status, pending=pending, unresolved=unresolved, outcomes=outcomes, dead=dead, trouble=trouble
    )


async def _open_letters(visit: Visit) -> tuple[str, str | None]:
    """Their number, or why it is not known. Nothing else on the overview needs Kafka, so it must not wait for it."""
    count = 0
    try:
        async with asyncio.timeout(_COUNTING_SECONDS), aclosing(letters.seen(visit, Selection())) as reports:
            async for _ in reports:
                if (count := count + 1) > _MOST_COUNTED:
                    return f"{_MOST_COUNTED:,}+", None
    except TimeoutError:
        return (f"{count}+", None) if count else ("?", f"Kafka has not listed them within {_COUNTING_SECONDS} seconds")
    except SetupError as error:
        return "?", str(error)
    return f"{count:,}", None


async def tools(visit: Visit) -> Response:
    if visit.token.tenants is not None:
        raise HTTPException(403, "the list of tools is fleet-wide, and your token covers only some tenants")
    wanted = (visit.query("name") or "").casefold()
    found = [tool for tool in await Fleet(visit.connections).tools() if wanted in tool.name.casefold()]
    rows = found[visit.offset : visit.offset + PAGE_SIZE]
    return visit.page("tools", tools=rows, paging=visit.paging(len(rows), total=len(found)))
