"""`toolfleet dlq`."""

import sys
from collections import Counter
from contextlib import aclosing
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from toolfleet.cli import bulk
from toolfleet.cli.common import KAFKA, LEDGER, AsJson, fail, print_json, with_settings
from toolfleet.cli.filters import Call, Cause, DryRun, Find, Grouped, Rate, Since, Tenant, Tool, Until, Yes
from toolfleet.cli.listing import Listing, as_text, print_fields
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings
from toolfleet_contracts import deadletter

if TYPE_CHECKING:
    from toolfleet.admin import Connections, Report, Selection
    from toolfleet.admin.verbs import Order

app = typer.Typer(no_args_is_help=True, help="List, replay and discard dead letters.")

_SETTINGS = (*KAFKA, *LEDGER, "max_request_bytes", "max_depth")

Ids = Annotated[
    list[str] | None, typer.Argument(metavar="[LETTER]...", help="Ids from `dlq list`.", show_default=False)
]
Reason = Annotated[str | None, typer.Option(help=f"Only for one of: {', '.join(get_args(deadletter.Reason))}.")]
Every = Annotated[bool, typer.Option("--all", help="Every open letter that the filters match.")]


def _select(ids: list[str] | None, since: str | None, until: str | None, **fields: Any) -> "Selection":
    from toolfleet.admin.selection import Selection
    from toolfleet.admin.times import parse_period

    return Selection(ids=frozenset(id.lower() for id in ids or ()), **parse_period(since, until), **fields)


@app.command("list")
@with_settings(*_SETTINGS)
def list_(
    tenant: Tenant = None,
    call: Call = None,
    tool: Tool = None,
    reason: Reason = None,
    cause: Cause = None,
    since: Since = None,
    until: Until = None,
    find: Find = None,
    grouped: Grouped = False,
    closed: Annotated[bool, typer.Option("--all", help="Include replayed and discarded letters.")] = False,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """List the open dead letters, oldest first.

    A dead letter is a copy of a request that went wrong. It is open until it is replayed or discarded.
    """
    from toolfleet.admin import DeadLetters, Selection

    selection = _select(None, since, until, tenant=tenant, call=call, tool=tool, reason=reason, cause=cause, text=find)

    async def run(connections: "Connections") -> None:
        columns = ["letter", "time", "reason", *(["state"] if closed else []), "standing", "tenant", "tool", "id"]
        listing = Listing(columns, as_json=as_json)
        tally = partial(DeadLetters(connections).tally, closed=closed)
        if grouped:
            listing.count = bulk.print_groups(await tally(selection), as_json=as_json)
        else:
            async with aclosing(DeadLetters(connections).scan(selection, closed=closed)) as batches:
                async for reports in batches:
                    listing.add([report.summary() for report in reports])
        if not listing.count and not as_json:
            what = "dead letter" if closed else "open dead letter"
            said = f"no {what}s" if selection == Selection() else await bulk.none_matches(what, selection, tally)
            print(said, file=sys.stderr)

    operate(settings, run)


@app.command()
@with_settings(*_SETTINGS)
def show(
    id: Annotated[str, typer.Argument(metavar="LETTER", help="The letter's id.")],
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Show a letter, its request, and what can be done with it."""
    from toolfleet.admin import DeadLetters
    from toolfleet.admin.letter import visible_payload

    async def run(connections: "Connections") -> None:
        report = await DeadLetters(connections).find(id.lower())
        message = {"exception_message": report.letter.message or None}
        print_fields(report.summary() | message | visible_payload(report.letter), as_json=as_json)

    operate(settings, run)


@app.command()
@with_settings(*_SETTINGS)
def replay(
    ids: Ids = None,
    every: Every = False,
    tenant: Tenant = None,
    call: Call = None,
    tool: Tool = None,
    reason: Reason = None,
    cause: Cause = None,
    since: Since = None,
    until: Until = None,
    lift_deadline: Annotated[bool, typer.Option("--lift-deadline", help="Drop a deadline that has passed.")] = False,
    allow_forgotten: Annotated[
        bool,
        typer.Option(
            "--allow-forgotten",
            help="Replay a request that had no effect, even if the ledger has forgotten its call. "
            "If a retry did take effect, the call then runs twice.",
        ),
    ] = False,
    rate: Rate = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Send letters again as new requests. Safe to interrupt and to repeat.

    A call that may have taken effect, and is not idempotent, is skipped until `toolfleet calls resolve` has settled it.
    """
    from toolfleet.admin.verbs import Order

    selection = _select(ids, since, until, tenant=tenant, call=call, tool=tool, reason=reason, cause=cause)
    terms = bulk.Terms(by=operator(by), note=note, rate=rate, yes=yes, dry_run=dry_run, as_json=as_json)
    order = Order(verb="replay", lift_deadline=lift_deadline, allow_forgotten=allow_forgotten)
    _act(settings, order, selection, terms, every=every)


@app.command()
@with_settings(*_SETTINGS)
def discard(
    ids: Ids = None,
    every: Every = False,
    tenant: Tenant = None,
    call: Call = None,
    tool: Tool = None,
    reason: Reason = None,
    cause: Cause = None,
    since: Since = None,
    until: Until = None,
    rate: Rate = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Close letters without running them. A discarded letter can still be replayed by its id."""
    from toolfleet.admin.verbs import Order

    selection = _select(ids, since, until, tenant=tenant, call=call, tool=tool, reason=reason, cause=cause)
    terms = bulk.Terms(by=operator(by), note=note, rate=rate, yes=yes, dry_run=dry_run, as_json=as_json)
    _act(settings, Order(verb="discard"), selection, terms, every=every)


def _act(settings: Settings, order: "Order", selection: "Selection", terms: bulk.Terms, *, every: bool) -> None:
    from toolfleet.admin import Selection

    if every and selection.ids:
        fail("give letters' ids or --all, not both", 2)
    if not every and selection == Selection():
        fail(f"say what to {order.verb}: letters' ids, a filter, or --all", 2)
    if not (terms.yes or terms.dry_run or selection.ids):
        return bulk.act(settings, order, selection, terms)
    counts = operate(settings, partial(_without_asking, order, selection, terms), acts=True)
    if counts["rejected"] or (selection.ids and counts["skipped"]):
        raise typer.Exit(1)
    return None


async def _without_asking(
    order: "Order", selection: "Selection", terms: bulk.Terms, connections: "Connections"
) -> Counter[str]:
    """In one pass, which stores no count, and says why it skips a letter."""
    from toolfleet.admin import DeadLetters, Progress, Selection

    letters, progress, counts = DeadLetters(connections), Progress(), Counter[str]()
    replay = partial(letters.replay, lift_deadline=order.lift_deadline, allow_forgotten=order.allow_forgotten)
    action = replay if order.verb == "replay" else letters.discard
    batches = action(selection, by=terms.by, note=terms.note, rate=terms.rate, dry_run=terms.dry_run, progress=progress)
    with bulk.progress_bar() as show:
        async with aclosing(batches):
            async for reports in batches:
                for report in reports:
                    counts[report.result or ""] += 1
                    _tell(report, dry_run=terms.dry_run, as_json=terms.as_json)
                show(progress.read, progress.total)
    said = bulk.list_counts(counts) if counts else "no open dead letters"
    if not counts and selection != Selection():
        said = await bulk.none_matches("open dead letter", selection, letters.tally)
    print(f"dry run, so nothing was changed: {said}" if terms.dry_run else said, file=sys.stderr)
    return counts


def _tell(report: "Report", *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        return print_json(report.summary() | {"dry_run": dry_run})
    letter = report.letter
    result = f"would be {report.result}" if dry_run else report.result
    names = " ".join(filter(None, (letter.tenant, letter.tool, letter.call))) or letter.source
    why = "" if report.result == "discarded" and not report.in_doubt else f": {report.advice}"
    return print(as_text(f"{letter.id} {result} ({names}){why}"), flush=True)
