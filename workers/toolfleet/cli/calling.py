"""`toolfleet call` and `toolfleet result`."""

import sys
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from toolfleet.cli.common import (
    KAFKA,
    Arguments,
    CallId,
    Tenant,
    UserId,
    fail,
    print_json,
    print_message,
    with_settings,
)
from toolfleet.cli.progress import ProgressDisplay
from toolfleet.settings import Settings
from toolfleet_contracts import Reply
from toolfleet_contracts.words import Priority

if TYPE_CHECKING:
    from toolfleet.client.requests import CallOptions

Timeout = Annotated[float, typer.Option(min=0, help="Seconds to wait for the reply.")]


@with_settings(*KAFKA, "max_request_bytes")
def call(
    tool: Annotated[str, typer.Argument(metavar="TOOL", help="The tool's name.")],
    tenant: Tenant,
    arguments: Arguments = "",
    id: Annotated[str | None, typer.Option(help="The idempotency key. [default: random]")] = None,
    allow_writes: Annotated[bool, typer.Option("--allow-writes", help="Let a tool that changes things run.")] = False,
    user_id: UserId = None,
    request_id: Annotated[str | None, typer.Option(help="Repeat an earlier request, to get its reply again.")] = None,
    priority: Annotated[Priority | None, typer.Option(help="Its rank within the tenant. [default: normal]")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="If it needs approval, wait for the final reply.")] = False,
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Print the id once Kafka has the call, for `toolfleet result`.")
    ] = False,
    progress: Annotated[
        bool | None,
        typer.Option(
            "--progress/--no-progress", help="Show progress and output on standard error. [default: on a terminal]"
        ),
    ] = None,
    timeout: Timeout = 30,
    *,
    settings: Settings,
) -> None:
    """Send one call and print its reply. Exits 1 unless the reply is ok."""
    from toolfleet.client import BlockingClient, NoReply

    if wait and no_wait:
        fail("give --wait or --no-wait, not both", 2)
    options: CallOptions = {"allow_writes": allow_writes, "user_id": user_id, "wait_for_approval": wait}
    options["priority"] = priority
    try:
        text = sys.stdin.read() if arguments == "-" else arguments
        with ProgressDisplay() as display, BlockingClient(tenant, timeout=timeout, **settings.model_dump()) as client:
            if not no_wait:
                if sys.stderr.isatty() if progress is None else progress:
                    options["on_update"] = display.show
                reply = client.call(tool, text, id=id, request_id=request_id, **options)
            elif (handle := client.submit(tool, text, id=id, request_id=request_id, **options)).sent:
                print_json({"tenant": handle.tenant, "id": handle.id, "request_id": handle.request_id})
                return
            else:
                reply = handle.result()
    except NoReply as error:
        fail(f"{error} (--id {error.ids[0]})")
    except ValueError as error:
        fail(str(error), 2)
    _end_with(reply)


@with_settings(*KAFKA)
def result(
    id: CallId,
    tenant: Tenant,
    user_id: Annotated[str | None, typer.Option(help="The user id that the call was sent with.")] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Print the call's current status, and exit 0.")] = False,
    timeout: Timeout = 30,
    *,
    settings: Settings,
) -> None:
    """Wait for a call that was sent earlier, and print its reply. It runs nothing. Exits 1 unless the reply is ok."""
    from toolfleet.client import BlockingClient, NoReply

    try:
        with BlockingClient(tenant, timeout=timeout, **settings.model_dump()) as client:
            if no_wait:
                print_message(client.status(id, user_id=user_id))
                return
            reply = client.result(id, user_id=user_id)
    except NoReply as error:
        fail(str(error))
    except ValueError as error:
        fail(str(error), 2)
    _end_with(reply)


def _end_with(reply: Reply) -> NoReturn:
    print_message(reply)
    raise typer.Exit(0 if reply.ok else 1)
