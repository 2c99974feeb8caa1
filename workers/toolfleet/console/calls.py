"""Unknown outcomes, a call's history, and resolving."""

from contextlib import suppress
from datetime import timedelta

from starlette.responses import Response

from toolfleet.admin import Calls, NotFound, Refused, Selection
from toolfleet.admin.calls import outcome_of
from toolfleet.admin.search import Findings, Search
from toolfleet.admin.times import moment
from toolfleet.admin.unknowns import Unknowns
from toolfleet.admin.verbs import Order
from toolfleet.console import actions, filters
from toolfleet.console.render import url
from toolfleet.console.visit import PAGE_SIZE, Visit
from toolfleet.errors import SetupError, UsageError
from toolfleet_contracts import jsontext
from toolfleet_contracts.identity import call_key


@filters.keeps_its_form("unknown")
async def unknown(visit: Visit) -> Response:
    loose, unknowns = filters.selection_of(visit, loose=True), Unknowns(visit.connections)
    whole = filters.incident(visit, loose, await unknowns.tally(loose))
    calls, following = await unknowns.page(whole.selection, PAGE_SIZE, visit.query("from"))
    return visit.page("unknown", incident=whole, calls=calls, following=following, filtered=filters.is_filtered(visit))


async def act(visit: Visit) -> Response:
    if (choice := visit.form.get("action")) == "reconcile":
        order = Order(verb="reconcile")
    elif choice in ("applied", "not_applied"):
        order = Order(verb="resolve", result=outcome_of(choice == "applied", None, visit.connections.settings))
    else:
        raise UsageError("choose applied, not_applied or reconcile")
    if keys := actions.ticked(visit, "call"):
        return await actions.begin(visit, order, Selection(keys=keys, tenants=visit.token.tenants))
    return await actions.begin(visit, order, filters.selection_of(visit, loose=bool(visit.query("loose"))))


@filters.keeps_its_form("find_call")
async def history(visit: Visit) -> Response:
    """The state is in Redis and the trail in Kafka. Either is shown without the other."""
    if not (visit.query("tenant") or visit.query("id")):
        return visit.page("find_call")
    if not (visit.query("tenant") and visit.query("id")):
        return visit.redirect(url("/search", tenant=visit.query("tenant"), q=visit.query("id")))
    (tenant, id), state, found, troubles = visit.call(), None, Findings(), {}
    try:
        with suppress(NotFound):
            state = await Calls(visit.connections).show(tenant, id)
    except SetupError as error:
        troubles["state"] = str(error)
    search, since, place = Search(visit.connections), filters.period(visit)["since"], visit.query("from")
    try:
        found = await search.history(tenant, id, since, place)
        if state and found.place and not (found.stories or place):  # the ledger knows where in a long trail to look
            until = moment(state.entry.changed_at) + timedelta(minutes=1)
            found = await search.history(tenant, id, since, until=until)
    except UsageError:
        raise
    except SetupError as error:
        troubles["trail"] = str(error)
    story = found.stories[0] if found.stories else None
    return visit.page(
        "call",
        200 if state or story or found.place else 503 if troubles else 404,
        tenant=tenant,
        id=id,
        key=call_key(tenant, id),
        state=state and state.summary(),
        story=story,
        found=found,
        troubles=troubles,
    )


async def resolve(visit: Visit) -> Response:
    (tenant, id), choice, text = visit.call(), visit.form.get("outcome"), visit.form.get("result", "").strip()
    if choice not in ("applied", "not_applied"):
        raise UsageError("say whether the call took effect")
    try:
        result = jsontext.loads(text) if text else None
    except jsontext.JsonError as error:
        raise UsageError(f"the result {error}") from None
    calls, its_page = Calls(visit.connections), url("/call", tenant=tenant, id=id)
    try:
        call = await calls.resolve(
            tenant,
            id,
            applied=choice == "applied",
            by=visit.token.name,
            result=result,
            note=visit.note,
            attempt=visit.number("attempt", 0, 0),
        )
    except Refused:
        if (call := await calls.show(tenant, id)).entry.state == "unknown":
            raise
        return visit.redirect(
            url("/call", tenant=tenant, id=id, back=visit.back("")), f"Not recorded: {call.words}.", "warn"
        )
    return visit.redirect(visit.back(its_page), f"{call.words}: call {id} of {tenant}.")
