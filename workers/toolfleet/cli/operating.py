"""What the operators' commands share: who is acting, and how a command runs and ends."""

import asyncio
import getpass
import os
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from toolfleet.cli.common import fail
from toolfleet.settings import Settings

if TYPE_CHECKING:
    from toolfleet.admin import Connections

T = TypeVar("T")

By = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who is acting, for the audit trail. [default: your login]")
]
Note = Annotated[str | None, typer.Option(metavar="TEXT", help="Why, for the audit trail.")]


def operator(by: str | None) -> str:
    try:
        return getpass.getuser() if by is None else by
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def operate(settings: Settings, command: Callable[["Connections"], Awaitable[T]], *, acts: bool = False) -> T:
    """Run a command. A closed pipe, as with `| head`, is a failure only if the command `acts`: it was cut short."""
    from toolfleet.admin import Connections, Refused

    async def connected() -> T:
        async with Connections(settings) as connections:
            return await command(connections)

    try:
        return asyncio.run(connected())
    except Refused as error:
        fail(str(error))
    except KeyboardInterrupt:
        fail("interrupted; run the same command again to finish" if acts else "interrupted")
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        raise SystemExit(int(acts)) from None
