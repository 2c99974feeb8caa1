"""`toolfleet approvals`."""

import sys
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.calls import CallId
from toolfleet.cli.common import KAFKA, LEDGER, AsJson, Tenant, print_json, with_settings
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
    typer.Option("--approval", metavar="TOKEN", help="Refuse unless this is still the `approval` that `show` gives."),
]


@app.command("list")
@with_settings(*KAFKA, *LEDGER)
def list_(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    limit: Annotated[int | None, typer.Option(min=1, help="Only the oldest so many.")] = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """List the calls that wait for approval, oldest first."""
    from toolfleet.admin import Approvals

    async def run(connections: "Connections") -> None:
        page = await Approvals(connections).pending(None if tenant is None else [tenant], limit=limit)
        listing = Listing(["asked_at", "tenant", "id", "tool", "level", "arguments"], as_json=as_json)
        listing.add([approval.summary() for approval in page.items])
        if not page.total and not as_json:
            print("no pending approvals", file=sys.stderr)
        elif limit and page.total > limit:
            print(f"and {page.total - limit} more", file=sys.stderr)

    operate(settings, run)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def show(id: CallId, tenant: Tenant, as_json: AsJson = False, *, settings: Settings) -> None:
    """Show what a call would do, who asked for it, and why it needs approval."""
    from toolfleet.admin import Approvals

    async def run(connections: "Connections") -> None:
        print_fields((await Approvals(connections).show(tenant, id)).summary(), as_json=as_json)

    operate(settings, run)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def approve(
    id: CallId,
    tenant: Tenant,
    level: Annotated[Level | None, typer.Option(help="Whose approval this is. [default: what the call needs]")] = None,
    seen: Seen = None,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Let a call run, once, with the arguments that `show` gives."""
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


def _report(decision: str, decided: "Approval", *, as_json: bool) -> None:
    if as_json:
        print_json(decided.summary() | {"decision": decision})
    else:
        print(f"{decision}: {as_text(decided.tool)} {as_text(decided.arguments)}")
