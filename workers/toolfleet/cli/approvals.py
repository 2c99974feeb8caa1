"""`toolfleet approvals`."""

import json
import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli import filters
from toolfleet.cli.common import KAFKA, LEDGER, AsJson, CallId, Tenant, print_json, with_settings
from toolfleet.cli.listing import Listing, as_text, print_fields
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.admin import Approval, Connections

app = typer.Typer(no_args_is_help=True, help="List the calls that wait for a person, and decide them.")


class Level(StrEnum):
    user = "user"
    admin = "admin"


Seen = Annotated[
    str | None,
    typer.Option("--approval", metavar="TOKEN", help="Refuse unless `show` still prints this as `approval`."),
]


@app.command("list")
@with_settings(*KAFKA, *LEDGER)
def list_(
    tenant: filters.Tenant = None,
    tool: Annotated[str | None, typer.Option(help="Only for this tool. Part of its name will do.")] = None,
    search: Annotated[str | None, typer.Option(metavar="WORDS", help="Only calls that contain these words.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="The most calls to print.")] = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """List the calls that wait for approval, oldest first."""
    from toolfleet.admin.approvals import Approvals, Wanted
    from toolfleet.admin.matching import meant

    async def run(connections: "Connections") -> None:
        approvals = Approvals(connections)
        everything = await approvals.queue()
        # A script may approve what is listed, so a tenant is never guessed.
        own = [queued for queued in everything if tenant in (None, queued.tenant)]
        queue = await approvals.matching(own, Wanted(tool=tool, words=search))
        listing = Listing(["asked_at", "tenant", "id", "tool", "level", "arguments"], as_json=as_json)
        shown = await approvals.read(queue[:limit])
        listing.add([one.summary() | ({} if as_json else {"arguments": one.values}) for one in shown])
        if not everything and not as_json:
            print("no pending approvals", file=sys.stderr)
        elif not queue and not as_json:
            near = sorted(meant(tenant, (queued.tenant for queued in everything)))[:5] if tenant and not own else []
            hint = f"; did you mean --tenant {' or '.join(map(as_text, near))}?" if near else ""
            print(f"no pending approvals match this filter, of {len(everything)} in all{hint}", file=sys.stderr)
        elif limit and len(queue) > limit:
            print(f"and {len(queue) - limit} more", file=sys.stderr)

    operate(settings, run)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def show(id: CallId, tenant: Tenant, as_json: AsJson = False, *, settings: Settings) -> None:
    """Show what a call would do, and why it needs approval."""
    from toolfleet.admin import Approvals

    async def run(connections: "Connections") -> None:
        asked = await Approvals(connections).show(tenant, id)
        print_fields(asked.summary() | ({} if as_json else {"parameters": None}), as_json=as_json)
        if not as_json:
            _print_parameters(asked)

    operate(settings, run)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def approve(
    id: CallId,
    tenant: Tenant,
    level: Annotated[Level | None, typer.Option(help="Approve as a user or an admin. [default: as needed]")] = None,
    seen: Seen = None,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Let a call run, once, with the values that `show` prints."""
    from toolfleet.admin import Approvals

    async def run(connections: "Connections") -> None:
        approvals = Approvals(connections)
        asked = await approvals.show(tenant, id)
        given = asked.level if level is None else "admin" if level is Level.admin else "user"
        token = asked.approval if seen is None else seen
        decided = await approvals.decide(
            tenant, id, approve=True, by=operator(by), level=given, note=note, approval=token
        )
        _report("approved", decided, as_json=as_json)

    operate(settings, run, acts=True)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def deny(
    id: CallId,
    tenant: Tenant,
    seen: Seen = None,
    by: By = None,
    note: Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the caller and the audit trail.")] = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Refuse a call. Its reply is `denied`, with the note."""
    from toolfleet.admin import Approvals

    async def run(connections: "Connections") -> None:
        decided = await Approvals(connections).decide(
            tenant, id, approve=False, by=operator(by), level="user", note=note, approval=seen
        )
        _report("denied", decided, as_json=as_json)

    operate(settings, run, acts=True)


def _print_parameters(asked: "Approval") -> None:
    from toolfleet.admin.approvals import SOURCE_NOTES

    notes = SOURCE_NOTES | {"sent": "", "absent": "not given"}
    if asked.parameters is None:
        print("\nThe tool may also get defaults, which are not known now: see `toolfleet tools list`.")
        return
    print("\nThe tool will get:" if asked.parameters else "\nThe tool takes no arguments.")
    for one in asked.parameters:
        value = "" if one["source"] == "absent" else f" = {as_text(json.dumps(one['value'], ensure_ascii=False))}"
        marks = [notes[one["source"]], *(f"{place}: {notes[source]}" for place, source in one["inside"].items())]
        said = "; ".join(filter(None, marks))
        print(f"  {as_text(one['name'])}{value}{f'  ({as_text(said)})' if said else ''}")
        if one["description"]:
            print(f"      {as_text(' '.join(one['description'].split()))}")


def _report(decision: str, decided: "Approval", *, as_json: bool) -> None:
    if as_json:
        print_json(decided.summary() | {"decision": decision})
    else:
        print(f"{decision}: {as_text(decided.tool)} {as_text(decided.values)}")
