"""An action on many letters or calls. Its count, confirmation, progress and outcomes are all at one address."""

import asyncio
import time
from collections.abc import Coroutine
from contextlib import aclosing
from typing import Any

from starlette.responses import Response

from toolfleet.admin import NotFound, Selection
from toolfleet.admin.audit import check_signature
from toolfleet.admin.bulk import Bulk, recent_actions
from toolfleet.admin.verbs import DONE, Order
from toolfleet.console.render import url
from toolfleet.console.visit import PAGE_SIZE, Visit
from toolfleet.errors import SetupError, UsageError

_WAITING_SECONDS = 2
_FOLLOWED_SECONDS = 3600


def ticked(visit: Visit, field: str) -> frozenset[str]:
    """Empty only if the form asks for everything that matches."""
    names = frozenset(" ".join(visit.form.getlist(field)).split())
    if bool(names) == ("every" in visit.form) or len(names) > PAGE_SIZE:
        raise UsageError(f"tick 1 to {PAGE_SIZE} rows first")
    return names


async def begin(visit: Visit, order: Order, selection: Selection, *, confirmed: bool = False) -> Response:
    """Count what the form chose, and go to the page that asks. The same form always leads to the same action."""
    check_signature(visit.token.name, visit.note)
    bulk = Bulk(visit.connections, visit.form_digest)

    async def count() -> None:
        try:
            total = (await bulk.count(selection)).head.total
        except NotFound:
            await bulk.forget()
            raise
        if confirmed and total and await bulk.start(0, by=visit.token.name, note=visit.note):
            await _run(bulk)

    if await bulk.open(order, selection, back=visit.back("") or None):
        await _briefly(visit, count(), None if selection.ids else _WAITING_SECONDS)
    return visit.redirect(url("/action", id=bulk.id))


async def start_or_stop(visit: Visit) -> Response:
    bulk, choice = _named(visit), visit.form.get("action")
    if choice not in ("start", "stop"):
        raise UsageError("choose start or stop")
    await bulk.read(visit.token.tenants)
    if choice == "stop":
        await bulk.stop(visit.token.name)
    elif await bulk.start(visit.number("runs", 0, 0), by=visit.token.name, note=visit.note, rate=_rate(visit)):
        await _briefly(visit, _run(bulk), _WAITING_SECONDS)
    return visit.redirect(url("/action", id=bulk.id))


async def show(visit: Visit) -> Response:
    bulk, trouble = _named(visit), None
    action = await bulk.read(visit.token.tenants)
    try:
        action = await bulk.follow(action, _WAITING_SECONDS)
    except SetupError as error:
        trouble = str(error)
    head, rows = action.head, await bulk.rows(visit.offset, PAGE_SIZE)
    follows = head.state == "finished" and action.awaited and time.time() < head.at / 1000 + _FOLLOWED_SECONDS
    live = bool(follows) or head.state in ("counting", "running")
    paging = visit.paging(len(rows), total=head.total)
    page = visit.page("action", action=action, rows=rows, paging=paging, trouble=trouble, live=live, done=DONE)
    if live:
        page.headers["Refresh"] = "3"
    return page


async def listing(visit: Visit) -> Response:
    return visit.page("actions", actions=await recent_actions(visit.connections, visit.token.tenants), done=DONE)


def _named(visit: Visit) -> Bulk:
    if not (id := visit.query("id")):
        raise UsageError("give the action's id")
    return Bulk(visit.connections, id)


def _rate(visit: Visit) -> float | None:
    typed = visit.form.get("rate", "").strip()
    try:
        return float(typed) if typed else None
    except ValueError:
        raise UsageError("the rate must be a number above 0") from None


async def _run(bulk: Bulk) -> None:
    async with aclosing(bulk.run()) as batches:
        async for _ in batches:
            pass


async def _briefly(visit: Visit, work: Coroutine[Any, Any, None], seconds: float | None) -> None:
    """Short work shows its result at once. Longer work goes on without the request."""
    task = visit.connections.in_background(work)
    await asyncio.wait([task], timeout=seconds)
    if task.done() and not task.cancelled() and isinstance(error := task.exception(), NotFound):
        raise error  # the action's own page tells of any other failure
