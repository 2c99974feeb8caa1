"""`toolfleet calls`."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolfleet.cli import bulk, filters
from toolfleet.cli.common import KAFKA, LEDGER, STORED_RESULTS, AsJson, CallId, Tenant, fail, with_settings
from toolfleet.cli.listing import Listing, as_text, print_fields
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings
from toolfleet_contracts import jsontext

if TYPE_CHECKING:
    from toolfleet.admin import Connections, Selection

app = typer.Typer(no_args_is_help=True, help="Look at calls, cancel them, and resolve unknown outcomes.")

OneCall = Annotated[str | None, typer.Argument(metavar="[ID]", help="One call's id, with its --tenant.")]
Cause = Annotated[
    str | None, typer.Option("--reason", "--cause", help="Only with this cause, as `list --group` prints it.")
]
Every = Annotated[bool, typer.Option("--all", help="Every unresolved call that the filters match.")]
_SIZES = ("max_request_bytes", "max_reply_bytes", "max_depth")


def _select(cause: str | None, since: str | None, until: str | None, **names: Any) -> "Selection":
    from toolfleet.admin.causes import CAUSES
    from toolfleet.admin.selection import Selection
    from toolfleet.admin.times import parse_period

    # A filter that was written for `dlq replay` means the same here.
    cause = None if cause == "outcome_unknown" else cause and cause.removeprefix("outcome_unknown: ")
    if cause not in (None, *CAUSES):
        fail(f"{cause!r} is not a cause of an unknown outcome; use one of {', '.join(CAUSES)}", 2)
    return Selection(cause=cause, **names, **parse_period(since, until))


def _require_choice(verb: str, *given: object) -> None:
    if all(one in (None, False) for one in given):
        fail(f"say what to {verb}: a call's id, a filter, or --all", 2)


@app.command("list")
@with_settings(*KAFKA, *LEDGER)
def list_(
    tenant: filters.Tenant = None,
    call: filters.Call = None,
    tool: filters.Tool = None,
    cause: Cause = None,
    since: filters.Since = None,
    until: filters.Until = None,
    find: filters.Find = None,
    grouped: filters.Grouped = False,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """List the calls whose outcome is unknown, oldest first."""
    from toolfleet.admin import Selection
    from toolfleet.admin.unknowns import Unknowns

    selection = _select(cause, since, until, tenant=tenant, call=call, tool=tool, text=find)

    async def run(connections: "Connections") -> None:
        listing = Listing(["since", "tenant", "id", "tool", "attempts", "cause", "meaning"], as_json=as_json)
        unknowns = Unknowns(connections)
        if grouped:
            listing.count = bulk.print_groups(await unknowns.tally(selection), as_json=as_json)
        else:
            async for calls in unknowns.oldest_first(selection):
                listing.add([call.summary() for call in calls])
        if not listing.count and not as_json:
            said = selection != Selection() and await bulk.none_matches("unresolved call", selection, unknowns.tally)
            print(said or "no unresolved calls", file=sys.stderr)

    operate(settings, run)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def show(id: CallId, tenant: Tenant, as_json: AsJson = False, *, settings: Settings) -> None:
    """Show what the ledger knows of a call.

    A call to a read tool is there only if it was sent with `keep`, needed approval or ran in steps.
    """
    from toolfleet.admin import Calls

    async def run(connections: "Connections") -> None:
        print_fields((await Calls(connections).show(tenant, id)).summary(), as_json=as_json)

    operate(settings, run)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def cancel(id: CallId, tenant: Tenant, by: By = None, note: Note = None, *, settings: Settings) -> None:
    """Cancel a call, queued or running. Its reply tells how it ended."""
    from toolfleet.admin import Calls

    before = operate(settings, lambda c: Calls(c).cancel(tenant, id, by=operator(by), note=note), acts=True)
    if before and before.has_ended:
        print(f"cancellation sent, but the call had already ended: {as_text(before.words)}")
    else:
        print("cancellation sent; the call's reply tells whether it came in time")


@app.command()
@with_settings(*KAFKA, *LEDGER, *_SIZES, *STORED_RESULTS)
def resolve(
    id: OneCall = None,
    applied: Annotated[bool, typer.Option("--applied", help="The call took effect. It never runs again.")] = False,
    not_applied: Annotated[bool, typer.Option("--not-applied", help="It had no effect, so it may run again.")] = False,
    result: Annotated[
        str | None, typer.Option(metavar="JSON", help="With --applied: the result that callers get, or - for stdin.")
    ] = None,
    attempt: Annotated[
        int | None, typer.Option(min=0, help="Refuse unless the latest attempt has this number.")
    ] = None,
    every: Every = False,
    tenant: filters.Tenant = None,
    call: filters.Call = None,
    tool: filters.Tool = None,
    cause: Cause = None,
    since: filters.Since = None,
    until: filters.Until = None,
    rate: filters.Rate = None,
    dry_run: filters.DryRun = False,
    yes: filters.Yes = False,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Record whether calls with an unknown outcome took effect.

    Find that out first, in the system that the tool acts on.

    With filters in place of an id, it counts the calls, asks, and resolves those. Safe to interrupt and to repeat.
    """
    from toolfleet.admin import Calls
    from toolfleet.admin.calls import outcome_of
    from toolfleet.admin.verbs import Order

    if applied == not_applied:
        fail("give either --applied or --not-applied", 2)
    try:
        content = None if result is None else jsontext.loads(sys.stdin.buffer.read() if result == "-" else result)
    except jsontext.JsonError as error:
        fail(f"--result {error}", 2)
    _require_choice("resolve", id, every, tenant, call, tool, cause, since, until)
    _check_one(id, tenant, every, call, tool, cause, since, until)
    if id is None and attempt is not None:
        fail("--attempt needs a call's id", 2)
    if id is None or tenant is None or dry_run:
        selection = _select(cause, since, until, tenant=tenant, call=call if id is None else id, tool=tool)
        order = Order(verb="resolve", result=outcome_of(applied, content, settings))
        terms = bulk.Terms(by=operator(by), note=note, rate=rate, yes=yes, dry_run=dry_run, as_json=as_json)
        return bulk.act(settings, order, selection, terms)

    async def run(connections: "Connections") -> None:
        resolved = await Calls(connections).resolve(
            tenant, id, applied=applied, result=content, attempt=attempt, by=operator(by), note=note
        )
        print_fields(resolved.summary(), as_json=as_json)

    return operate(settings, run, acts=True)


@app.command()
@with_settings(*KAFKA, *LEDGER, *_SIZES)
def reconcile(
    id: OneCall = None,
    every: Every = False,
    tenant: filters.Tenant = None,
    call: filters.Call = None,
    tool: filters.Tool = None,
    cause: Cause = None,
    since: filters.Since = None,
    until: filters.Until = None,
    rate: filters.Rate = None,
    wait: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="Stop waiting when no hook has answered for this long.")
    ] = 30,
    dry_run: filters.DryRun = False,
    yes: filters.Yes = False,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Ask the tools' reconcile hooks about unknown outcomes.

    A call is settled if its hook finds that it took effect. No call is run.
    """
    from toolfleet.admin.verbs import Order

    _require_choice("reconcile", id, every, tenant, call, tool, cause, since, until)
    _check_one(id, tenant, every, call, tool, cause, since, until)
    selection = _select(cause, since, until, tenant=tenant, call=call if id is None else id, tool=tool)
    yes = yes or id is not None
    terms = bulk.Terms(by=operator(by), note=note, rate=rate, yes=yes, dry_run=dry_run, as_json=as_json, wait=wait)
    bulk.act(settings, Order(verb="reconcile"), selection, terms)


def _check_one(id: str | None, tenant: str | None, *other_filters: object) -> None:
    if id is not None and tenant is None:
        fail("a call's id needs its --tenant", 2)
    if id is not None and any(one not in (None, False) for one in other_filters):
        fail("give a call's id or filters, not both", 2)
