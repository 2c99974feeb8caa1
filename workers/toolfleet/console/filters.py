"""From a page's filter form to what it means."""

from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Any, NamedTuple

from starlette.responses import Response

from toolfleet.admin import Selection, matching
from toolfleet.admin.groups import Tally
from toolfleet.admin.times import parse_period
from toolfleet.console.render import changed
from toolfleet.console.visit import Visit
from toolfleet.errors import UsageError

Page = Callable[[Visit], Awaitable[Response]]


def keeps_its_form(template: str) -> Callable[[Page], Page]:
    """A mistake in a filter is shown with the form, where it can be mended."""

    def wrap(page: Page) -> Page:
        @wraps(page)
        async def answer(visit: Visit) -> Response:
            try:
                return await page(visit)
            except UsageError as error:
                return visit.page(template, 400, mistake=str(error))

        return answer

    return wrap


def common(visit: Visit) -> dict[str, Any]:
    """The tenants, the tool and the period. It never reaches past the token's tenants."""
    tenant, tenants = visit.typed_tenant() or None, visit.token.tenants
    if tenant and tenants is not None:
        tenants, tenant = frozenset(matching.meant(tenant, tenants)), None
    return {"tenant": tenant, "tenants": tenants, "tool": visit.query("tool"), **period(visit)}


def period(visit: Visit) -> dict[str, Any]:
    return parse_period(*((visit.query(name) or "").strip() or None for name in ("since", "until")))


def selection_of(visit: Visit, *, loose: bool) -> Selection:
    call, text, reason, cause = map(visit.query, ("id", "q", "reason", "cause"))
    return Selection(**common(visit), call=call, text=text, reason=reason, cause=cause, loose=loose)


class Incident(NamedTuple):
    """What a filter matches, as a whole."""

    tally: Tally
    selection: Selection
    """Of exactly the names that were meant."""
    similar: list[str]
    """Those of them that are not what was typed."""
    address: str
    """Where a form posts to act on all of it."""


def incident(visit: Visit, loose: Selection, tally: Tally) -> Incident:
    exact, similar, query = tally.narrow(loose), list[str](), dict[str, Any]()
    for facet, names in (("tenant", exact.tenants), ("tool", exact.tools)):
        if (typed := getattr(loose, facet)) is not None and names:
            similar += sorted(names - {typed})
            # The form carries the exact name if there is one. Otherwise `acme` could later match `acme-eu`.
            query |= {facet: min(names)} if len(names) == 1 and tally.total else {"loose": 1}
    return Incident(tally, exact, similar, changed(visit.here, **query, back=visit.here))


def is_filtered(visit: Visit) -> bool:
    return any(map(visit.query, ("tenant", "tool", "id", "q", "reason", "cause", "since", "until")))
