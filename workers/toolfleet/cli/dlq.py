"""`toolfleet dlq`."""

import sys
from collections import Counter
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer

from toolfleet.cli.common import KAFKA, LEDGER, AsJson, fail, print_json, with_settings
from toolfleet.cli.listing import Listing, as_text, print_fields
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings
from toolfleet_contracts import deadletter

if TYPE_CHECKING:
    from toolfleet.admin import Connections, Progress, Report, Selection

app = typer.Typer(no_args_is_help=True, help="List, replay and discard dead letters.")

_SETTINGS = (*KAFKA, *LEDGER, "max_request_bytes", "max_depth")
_TIME = "RFC 3339, or an age such as 2h."
Action = Callable[..., AsyncGenerator[list["Report"]]]

Ids = Annotated[list[str] | None, typer.Argument(metavar="[LETTER]...", help="Letters' ids.", show_default=False)]
Tenant = Annotated[str | None, typer.Option(help="Only this tenant's.")]
Call = Annotated[str | None, typer.Option("--id", help="Only those of the call with this id.")]
Tool = Annotated[str | None, typer.Option(help="Only this tool's.")]
Reason = Annotated[str | None, typer.Option(help=f"Only for one of: {', '.join(get_args(deadletter.Reason))}.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"Only those written from then on. {_TIME}")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help=f"Only those written before then. {_TIME}")]
Every = Annotated[bool, typer.Option("--all", help="Every open letter that the filters match.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]


def _select(ids: list[str] | None, since: str | None, until: str | None, **fields: Any) -> "Selection":
    from toolfleet.admin.selection import Selection, parse_time

    start, end = (None if text is None else parse_time(text) for text in (since, until))
    return Selection(ids=frozenset(id.lower() for id in ids or ()), since=start, until=end, **fields)


@app.command("list")
@with_settings(*_SETTINGS)
def list_(
    tenant: Tenant = None,
    call: Call = None,
    tool: Tool = None,
    reason: Reason = None,
    since: Since = None,
    until: Until = None,
    closed: Annotated[bool, typer.Option("--all", help="Replayed and discarded letters too.")] = False,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """List the open dead letters, oldest first."""
    from toolfleet.admin import DeadLetters

    selection = _select(None, since, until, tenant=tenant, call=call, tool=tool, reason=reason)

    async def run(connections: "Connections") -> None:
        columns = ["letter", "time", "reason", *(["state"] if closed else []), "standing", "tenant", "tool", "id"]
        listing = Listing(columns, as_json=as_json)
        async with aclosing(DeadLetters(connections).scan(selection, closed=closed)) as batches:
            async for reports in batches:
                listing.add([report.summary() for report in reports])
        if not listing.count and not as_json:
            print("no dead letters" if closed else "no open dead letters", file=sys.stderr)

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
        print_fields(report.summary() | visible_payload(report.letter), as_json=as_json)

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
    since: Since = None,
    until: Until = None,
    lift_deadline: Annotated[bool, typer.Option("--lift-deadline", help="Drop a deadline that has passed.")] = False,
    allow_forgotten: Annotated[
        bool,
        typer.Option(
            "--allow-forgotten",
            help="Send guarded requests that had no effect, even if the ledger no longer knows whether a retry had.",
        ),
    ] = False,
    rate: Annotated[float | None, typer.Option(help="The most letters a second. [default: no limit]")] = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Send letters again as new requests. Safe to interrupt and to repeat.

    A guarded call that may have taken effect is skipped until `toolfleet calls resolve` has settled it.
    """
    from toolfleet.admin import DeadLetters

    selection = _select(ids, since, until, tenant=tenant, call=call, tool=tool, reason=reason)
    options: dict[str, Any] = {"lift_deadline": lift_deadline, "allow_forgotten": allow_forgotten, "rate": rate}
    action = partial(DeadLetters.replay, by=operator(by), note=note, **options)
    _act(settings, "replay", action, selection, every=every, yes=yes, dry_run=dry_run, as_json=as_json)


@app.command()
@with_settings(*_SETTINGS)
def discard(
    ids: Ids = None,
    every: Every = False,
    tenant: Tenant = None,
    call: Call = None,
    tool: Tool = None,
    reason: Reason = None,
    since: Since = None,
    until: Until = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Close letters without running them. A discarded letter can still be replayed by its id."""
    from toolfleet.admin import DeadLetters

    selection = _select(ids, since, until, tenant=tenant, call=call, tool=tool, reason=reason)
    action = partial(DeadLetters.discard, by=operator(by), note=note)
    _act(settings, "discard", action, selection, every=every, yes=yes, dry_run=dry_run, as_json=as_json)


def _act(
    settings: Settings,
    verb: str,
    action: Action,
    selection: "Selection",
    *,
    every: bool,
    yes: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    from toolfleet.admin import Progress, Selection

    if every and selection.ids:
        fail("give letters' ids or --all, not both", 2)
    if not every and selection == Selection():
        fail(f"say what to {verb}: letters' ids, a filter, or --all", 2)
    if not (yes or dry_run or selection.ids):
        if not sys.stdin.isatty():
            fail(f"there is no terminal to ask on; add --yes to {verb} them, or --dry-run to look first", 2)
        progress = Progress()
        counts = operate(settings, partial(_pass, partial(action, dry_run=True), selection, progress, lambda _: None))
        if (going := counts[f"{verb}ed"]) and not typer.confirm(
            f"{verb.title()} {going} of {counts.total()}?", err=True
        ):
            raise typer.Exit(1)
        selection = replace(selection, ends=progress.ends)

    tell = partial(_tell, dry_run=dry_run, as_json=as_json)
    counts = operate(settings, partial(_pass, partial(action, dry_run=dry_run), selection, Progress(), tell), acts=True)
    tally = ", ".join(f"{count} {result}" for result, count in sorted(counts.items())) or "no open dead letters"
    print(f"dry run, so nothing was changed: {tally}" if dry_run else tally, file=sys.stderr)
    if counts["rejected"] or (selection.ids and counts["skipped"]):
        raise typer.Exit(1)


async def _pass(
    action: Action,
    selection: "Selection",
    progress: "Progress",
    tell: Callable[["Report"], None],
    connections: "Connections",
) -> Counter[str]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, TimeRemainingColumn
    from rich.progress import Progress as Bar

    from toolfleet.admin import DeadLetters

    counts: Counter[str] = Counter()
    bar = Bar(
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
        disable=not sys.stderr.isatty(),
    )
    with bar:
        task = bar.add_task("", total=None)
        async with aclosing(action(DeadLetters(connections), selection, progress=progress)) as batches:
            async for reports in batches:
                for report in reports:
                    counts[report.result or ""] += 1
                    tell(report)
                bar.update(task, completed=progress.read, total=progress.total)
    return counts


def _tell(report: "Report", *, dry_run: bool, as_json: bool) -> None:
    if as_json:
        return print_json(report.summary() | {"dry_run": dry_run})
    letter = report.letter
    result = f"would be {report.result}" if dry_run else report.result
    names = " ".join(filter(None, (letter.tenant, letter.tool, letter.call))) or letter.source
    why = "" if report.result == "discarded" else f": {report.advice}"
    return print(as_text(f"{letter.id} {result} ({names}){why}"), flush=True)
