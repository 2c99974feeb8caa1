"""The options with which operators' commands choose what they show or act on."""

from typing import Annotated

import typer

_TIME = "A date, an RFC 3339 time, or an age such as 2h."

Tenant = Annotated[str | None, typer.Option(help="Only for this tenant.")]
Session = Annotated[str | None, typer.Option(help="Only for this session.")]
User = Annotated[str | None, typer.Option(help="Only for this user.")]
Tool = Annotated[str | None, typer.Option(help="Only for this tool.")]
Call = Annotated[str | None, typer.Option("--id", help="Only for the call with this id.")]
Find = Annotated[str | None, typer.Option(metavar="TEXT", help="Part of an id, or an idempotency key.")]
Cause = Annotated[str | None, typer.Option(help="Only with this cause, as `list --group` prints it.")]
Since = Annotated[str | None, typer.Option(metavar="TIME", help=f"Only from then on. {_TIME}")]
Until = Annotated[str | None, typer.Option(metavar="TIME", help=f"Only before then. {_TIME}")]
Grouped = Annotated[bool, typer.Option("--group", help="Count them by tenant, tool and cause.")]
Rate = Annotated[float | None, typer.Option(help="Act on at most this many a second. [default: no limit]")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and change nothing.")]
