"""`toolfleet call`."""

import sys
from typing import Annotated

import typer

from toolfleet.cli.common import KAFKA, Tenant, fail, print_json, with_settings
from toolfleet.settings import Settings


@with_settings(*KAFKA, "max_request_bytes")
def call(
    tool: Annotated[str, typer.Argument(metavar="TOOL")],
    tenant: Tenant,
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="The arguments, or - to read them.")] = "",
    id: Annotated[str | None, typer.Option(help="The idempotency key. [default: random]")] = None,
    allow_writes: Annotated[bool, typer.Option("--allow-writes", help="Let a tool that changes things run.")] = False,
    user_id: Annotated[str | None, typer.Option(help="On whose behalf.")] = None,
    request_id: Annotated[str | None, typer.Option(help="An earlier request's, to get its answer again.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="If it needs approval, wait for the final reply.")] = False,
    timeout: Annotated[float, typer.Option(min=0, help="Seconds to wait for the reply.")] = 30,
    *,
    settings: Settings,
) -> None:
    """Send one call and print its reply. Exits 1 unless the reply is ok."""
    from toolfleet.client import BlockingClient, NoReply

    try:
        text = sys.stdin.read() if arguments == "-" else arguments
        with BlockingClient(tenant, timeout=timeout, **settings.model_dump()) as client:
            reply = client.call(
                tool,
                text,
                id=id,
                allow_writes=allow_writes,
                user_id=user_id,
                request_id=request_id,
                wait_for_approval=wait,
            )
    except NoReply as error:
        fail(f"{error} (--id {error.ids[0]})")
    except ValueError as error:
        fail(str(error), 2)
    print_json(reply.model_dump(mode="json", exclude_unset=True), indent=2 if sys.stdout.isatty() else None)
    raise typer.Exit(0 if reply.ok else 1)
