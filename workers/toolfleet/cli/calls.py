"""`toolfleet calls`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from toolfleet.cli.common import KAFKA, LEDGER, AsJson, Tenant, fail, with_settings
from toolfleet.cli.listing import Listing, as_text, print_fields
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings
from toolfleet_contracts import jsontext

if TYPE_CHECKING:
    from toolfleet.admin import Connections

app = typer.Typer(no_args_is_help=True, help="Look at calls, cancel them, and resolve unknown outcomes.")

CallId = Annotated[str, typer.Argument(metavar="ID", help="The call's id.")]


@app.command("list")
@with_settings(*KAFKA, *LEDGER)
def list_(
    tenant: Annotated[str | None, typer.Option(help="Only this tenant's.")] = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """List the calls whose outcome is unknown, oldest first."""
    from toolfleet.admin import Calls

    async def run(connections: "Connections") -> None:
        listing = Listing(["since", "tenant", "id", "tool", "attempts", "meaning"], as_json=as_json)
        listing.add([call.summary() for call in await Calls(connections).unresolved(tenant)])
        if not listing.count and not as_json:
            print("no unresolved calls", file=sys.stderr)

    operate(settings, run)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def show(id: CallId, tenant: Tenant, as_json: AsJson = False, *, settings: Settings) -> None:
    """Show what the ledger knows of a call. Reads are not in it."""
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
    if before and before.entry.state in ("done", "failed", "unknown"):
        print(f"cancellation sent, but the call had already ended: {as_text(before.words)}")
    else:
        print("cancellation sent; the call's reply tells whether it came in time")


@app.command()
@with_settings(*KAFKA, *LEDGER, "max_request_bytes", "max_reply_bytes", "max_depth")
def resolve(
    id: CallId,
    tenant: Tenant,
    applied: Annotated[bool, typer.Option("--applied", help="The effect happened.")] = False,
    not_applied: Annotated[bool, typer.Option("--not-applied", help="It did not, so it may run again.")] = False,
    result: Annotated[str | None, typer.Option(metavar="JSON", help="With --applied: the tool's result.")] = None,
    attempt: Annotated[int | None, typer.Option(min=0, help="Refuse unless this is the latest attempt.")] = None,
    by: By = None,
    note: Note = None,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Say whether a call whose outcome is unknown took effect. Find out first, in the system that it acts on."""
    from toolfleet.admin import Calls

    if applied == not_applied:
        fail("give either --applied or --not-applied", 2)
    try:
        content = None if result is None else jsontext.loads(result)
    except jsontext.JsonError as error:
        fail(f"--result {error}", 2)

    async def run(connections: "Connections") -> None:
        call = await Calls(connections).resolve(
            tenant, id, applied=applied, result=content, attempt=attempt, by=operator(by), note=note
        )
        print_fields(call.summary(), as_json=as_json)

    operate(settings, run, acts=True)
