"""`toolfleet audit`."""

import sys
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Any

import typer

from toolfleet.cli import filters
from toolfleet.cli.common import KAFKA, AsJson, with_settings
from toolfleet.cli.listing import Listing
from toolfleet.cli.operating import operate
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.admin import Connections
    from toolfleet_contracts.audit import AuditEntry

_COLUMNS = ("time", "tenant", "id", "tool", "status", "by", "summary")


@with_settings(*KAFKA)
def audit(
    tenant: filters.Tenant = None,
    session: filters.Session = None,
    user: filters.User = None,
    tool: filters.Tool = None,
    call: filters.Call = None,
    status: Annotated[str | None, typer.Option(help="Only outcomes: success, failure, not_run or unknown.")] = None,
    since: filters.Since = None,
    until: filters.Until = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Then print new entries, until Ctrl-C.")] = False,
    as_json: AsJson = False,
    *,
    settings: Settings,
) -> None:
    """Print the audit trail, oldest first."""
    from toolfleet.admin.times import parse_period
    from toolfleet.admin.trail import Filter, Trail

    if follow and until is not None:
        raise typer.BadParameter("--follow has no end, so it cannot go with --until")
    period = parse_period(since, until)
    wanted = Filter(tenant=tenant, session=session, user=user, tool=tool, id=call, status=status, **period)

    async def run(connections: "Connections") -> None:
        listing = Listing(_COLUMNS, as_json=as_json)
        async with aclosing(Trail(connections).read(wanted, follow=follow)) as batches:
            async for entries in batches:
                listing.add([entry.model_dump(mode="json") if as_json else _row(entry) for entry in entries])
        if not listing.count and not as_json:
            print("no audit entries", file=sys.stderr)

    operate(settings, run)


def _row(entry: "AuditEntry") -> dict[str, Any]:
    from toolfleet.admin.entries import describe

    return {
        "time": entry.time.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "tenant": entry.tenant or None,
        "id": entry.id or None,
        "tool": entry.tool or None,
        "status": entry.action or (entry.status if entry.phase == "outcome" else "proposed"),
        "by": entry.operator or entry.approver or entry.user_id,
        "summary": describe(entry),
    }
