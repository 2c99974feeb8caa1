"""The operators' web console, and the tokens that open it."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import typer

from toolfleet.cli.common import KAFKA, LEDGER, TOKENS_FILE, AsJson, listening_host, with_settings
from toolfleet.cli.operating import operator
from toolfleet.settings import Settings

tokens_app = typer.Typer(no_args_is_help=True, help="Manage access tokens for the console, gateway and MCP.")

_LISTEN = "--listen (TOOLFLEET_CONSOLE_LISTEN)"


@with_settings(*KAFKA, *LEDGER, "max_request_bytes", "max_reply_bytes", "max_depth", "log_level", "log_format")
def console(
    listen: Annotated[
        str,
        typer.Option(
            envvar="TOOLFLEET_CONSOLE_LISTEN", metavar="HOST:PORT", help="Where to listen. Port 0 picks a free port."
        ),
    ] = "127.0.0.1:8470",
    file: Annotated[Path | None, TOKENS_FILE] = None,
    hosts: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-host",
            envvar="TOOLFLEET_CONSOLE_ALLOW_HOST",
            metavar="NAME",
            help="A host name that browsers use, such as a proxy's. May be repeated.",
        ),
    ] = None,
    *,
    settings: Settings,
) -> None:
    """Serve the web console and the approvals API.

    Without a tokens file, it prints an admin token that lasts until it stops.
    """
    from toolfleet.admin import Connections
    from toolfleet.admin.tokens import Tokens, make_token
    from toolfleet.console import console_app
    from toolfleet.telemetry.http import serving
    from toolfleet.web.access import allowed_hosts
    from toolfleet.worker.process.running import on_signals

    host = listening_host(listen, _LISTEN)
    secret, source = (None, file) if file else make_token(operator(None), "admin")
    tokens = Tokens(source)

    async def serve() -> None:
        stopping = asyncio.Event()
        on_signals(stopping.set)
        async with Connections(settings) as connections:
            app = console_app(connections, tokens, allowed_hosts(host, hosts or ()))
            async with serving(app, listen, _LISTEN) as address:
                if secret:
                    print(f"Sign in with this admin token, which lasts until the console stops:\n  {secret}")
                print(f"The console is at http://{address}/", flush=True)
                await stopping.wait()

    asyncio.run(serve())


@tokens_app.command()
def create(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The holder's name, for the audit trail.")],
    role: Annotated[str, typer.Option("--role", metavar="ROLE", help="viewer, approver, admin or caller.")],
    file: Annotated[Path, TOKENS_FILE],
    tenants: Annotated[
        list[str] | None, typer.Option("--tenant", help="Only this tenant. May be repeated. [default: every tenant]")
    ] = None,
    allow_writes: Annotated[
        bool, typer.Option("--allow-writes", help="Let a caller use tools that change things.")
    ] = False,
) -> None:
    """Print a new token, and add its hash to the file. To revoke it, delete its lines there."""
    from toolfleet.admin.tokens import add_token, make_token

    secret, token = make_token(name, role, tenants or None, allow_writes)
    add_token(file, token)
    print(secret)
    print("The file holds only a hash, so this token cannot be shown again.", file=sys.stderr)


@tokens_app.command("list")
def list_(file: Annotated[Path, TOKENS_FILE], as_json: AsJson = False) -> None:
    """Check the file, and list its tokens."""
    from toolfleet.admin.tokens import Tokens
    from toolfleet.cli.listing import Listing

    every = None if as_json else "all"
    rows = [
        token.model_dump(exclude={"hash"}) | {"tenants": sorted(token.tenants) if token.tenants else every}
        for token in Tokens(file).all()
    ]
    Listing(["name", "role", "allow_writes", "tenants"], as_json=as_json).add(rows)
    if not rows and not as_json:
        print("no tokens", file=sys.stderr)
