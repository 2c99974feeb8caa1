"""Dead letters: find, inspect, replay, discard."""

from starlette.responses import Response

from toolfleet.admin import DeadLetters, NotFound, Report, Selection
from toolfleet.admin.letter import visible_payload
from toolfleet.admin.scan import read_place, write_place
from toolfleet.admin.verbs import Order
from toolfleet.console import actions, filters
from toolfleet.console.visit import PAGE_SIZE, Visit
from toolfleet.errors import UsageError

_READING_SECONDS = 2


@filters.keeps_its_form("letters")
async def listing(visit: Visit) -> Response:
    loose, letters = filters.selection_of(visit, loose=True), DeadLetters(visit.connections)
    place, closed = read_place(typed) if (typed := visit.query("from")) else {}, bool(visit.query("closed"))
    whole = filters.incident(visit, loose, await letters.tally(loose, closed=closed, seconds=_READING_SECONDS))
    selection = whole.selection if whole.tally.total else loose
    reports, following = list[Report](), None
    if whole.tally.total or not whole.tally.whole:
        reports, following = await letters.page(selection, PAGE_SIZE, place, closed=closed, seconds=_READING_SECONDS)
    values = {"following": following and write_place(following), "filtered": filters.is_filtered(visit)}
    return visit.page("letters", incident=whole, reports=reports, **values)


async def detail(visit: Visit) -> Response:
    id = (visit.query("letter") or "").strip().lower()
    try:
        report = await DeadLetters(visit.connections).find(id, visit.token.tenants)
    except NotFound:  # another tenant's letter reads exactly as one that does not exist
        raise NotFound(f"there is no dead letter {id}") from None
    return visit.page("letter", report=report, payload=visible_payload(report.letter))


async def act(visit: Visit) -> Response:
    form = visit.form
    if (verb := form.get("action")) not in ("replay", "discard"):
        raise UsageError("choose replay or discard")
    order = Order(
        verb="replay" if verb == "replay" else "discard",
        lift_deadline="lift_deadline" in form,
        allow_forgotten="allow_forgotten" in form,
    )
    if ids := actions.ticked(visit, "letter"):
        # A letter's own page shows all of it, so its button needs no second question.
        confirmed = len(ids) == 1 and "confirmed" in form
        return await actions.begin(visit, order, Selection(ids=ids, tenants=visit.token.tenants), confirmed=confirmed)
    return await actions.begin(visit, order, filters.selection_of(visit, loose=bool(visit.query("loose"))))
