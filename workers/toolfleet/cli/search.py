"""`toolfleet search`, `toolfleet session` and `toolfleet usage`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli import filters
from toolfleet.cli.common import KAFKA, LEDGER, AsJson, fail, print_json, with_settings
from toolfleet.cli.listing import Listing, as_text
from toolfleet.cli.operating import operate
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.admin import Connections
    from toolfleet.admin.search import Findings
    from toolfleet.admin.story import Story

Limit = Annotated[int, typer.Option(min=1, max=10_000, help="The most calls to print.")]
Seconds = Annotated[float, typer.Option(min=0, help="Stop reading after this long, and say how to go on.")]
Place = Annotated[str | None, typer.Option("--from", metavar="PLACE", help="Go on where an earlier run stopped.")]


@with_settings(*KAFKA, *LEDGER)
def search(
    text: Annotated[str | None, typer.Argument(metavar="[TEXT]", help="Part of an id, or an idempotency key.")] = None,
    tenant: filters.Tenant = None,
    session: filters.Session = None,
    user: filters.User = None,
    tool: filters.Tool = None,
    outcome: Annotated[
        str | None, typer.Option(help="success, failure, not_run, unknown, or an error code such as timeout.")
    ] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    limit: Limit = 50,
    seconds: Seconds = 30,
    place: Place = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Find calls in the audit trail, newest first."""
    from toolfleet.admin.query import Query
    from toolfleet.admin.search import Search
    from toolfleet.admin.times import parse_period

    period = parse_period(since, until)
    query = Query(tenant=tenant, session=session, user=user, tool=tool, outcome=outcome, text=text, **period)

    async def run(connections: "Connections") -> None:
        found = await Search(connections, seconds).calls(query, limit, place)
        columns = ["time", "tenant", "session_id", "id", "tool", "outcome", "summary"]
        Listing(columns, as_json=as_json).add([story.summary() for story in found.stories])
        _say_what_is_left(found, "no call matches this filter")

    operate(settings, run)


@with_settings(*KAFKA, *LEDGER)
def session(
    id: Annotated[str, typer.Argument(metavar="SESSION", help="The session's id.")],
    tenant: Annotated[str | None, typer.Option(help="The tenant. [default: that of its latest call]")] = None,
    since: filters.Since = None,
    limit: Limit = 200,
    seconds: Seconds = 30,
    place: Place = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Print a session's calls in order, with their outcomes."""
    from toolfleet.admin.query import Query
    from toolfleet.admin.search import Search
    from toolfleet.admin.times import parse_period

    query = Query(tenant=tenant, session=id, **parse_period(since, None))

    async def run(connections: "Connections") -> None:
        search, whose = Search(connections, seconds), tenant
        if whose is None:
            if not (latest := await search.calls(query, 1)).stories:
                fail("no such session was found" + (" in that time; give its --tenant" if latest.place else ""))
            whose = latest.stories[0].tenant
            print(as_text(f"tenant {whose}"), file=sys.stderr)
        found = await search.session(whose, id, limit, query.since, place)
        for story in found.stories:
            print_json(story.timeline()) if as_json else _print_story(story)
        _say_what_is_left(found, "the audit trail has no call of this session")

    operate(settings, run)


def _print_story(story: "Story") -> None:
    from toolfleet.admin.entries import describe
    from toolfleet.admin.times import to_the_second

    asked, (outcome, words) = story.asked, story.status
    lines = [f"user asked: {asked.user_request}"] if asked.user_request else []
    lines += [f"arguments: {as_text(asked.arguments if asked.arguments is not None else asked.raw)}"]
    lines += [f"{entry.time:%H:%M:%S} {describe(entry)}" for entry in story.events]
    lines += [f"{outcome}: {words}" + (f"; it raised {story.exception}" if story.exception else "")]
    heading = f"{to_the_second(story.began)}  {asked.tool}  {story.id}  key {story.key}"
    print("\n    ".join(map(as_text, [heading, *lines])), flush=True)


def _say_what_is_left(found: "Findings", nothing: str) -> None:
    from toolfleet.admin.times import to_the_second

    if found.trouble:
        print(as_text(f"these are from the audit trail alone: {found.trouble}"), file=sys.stderr)
    if found.place:
        reached = f" back to {to_the_second(found.reached)}" if found.reached else ""
        print(f"searched{reached}; for older calls, add --from {found.place}", file=sys.stderr)
    elif not found.stories:
        print(nothing, file=sys.stderr)


@with_settings(*KAFKA, "retention_seconds")
def usage(
    tenant: filters.Tenant = None,
    tool: filters.Tool = None,
    since: filters.Since = None,
    until: filters.Until = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")] = False,
    *,
    settings: Settings,
) -> None:
    """Count calls, attempts and running time by tenant and tool."""
    from toolfleet.admin import usage
    from toolfleet.admin.query import Query
    from toolfleet.admin.times import parse_period

    if as_json and as_csv:
        fail("give --json or --csv, not both", 2)
    query = Query(tenant=tenant, tool=tool, **parse_period(since, until))

    async def run(connections: "Connections") -> None:
        rows = await usage.usage(connections, query)
        if as_csv:
            print(usage.as_csv(rows), end="", flush=True)
        else:
            Listing(usage.Usage._fields, as_json=as_json).add([row._asdict() for row in rows])
        if not rows:
            print("no call matches this filter", file=sys.stderr)

    operate(settings, run)
