"""`toolfleet repair`."""

import sys
from typing import Annotated

import typer

from toolfleet.cli.common import KAFKA, LEDGER, fail, with_settings
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings

app = typer.Typer(no_args_is_help=True, help="Act on a repair of the ledger, which `toolfleet status` shows.")


@app.command()
@with_settings(*KAFKA, *LEDGER)
def end(
    yes: Annotated[bool, typer.Option("--yes", help="Accept the risk without being asked.")] = False,
    by: By = None,
    note: Note = None,
    *,
    settings: Settings,
) -> None:
    """Give up a repair that takes too long.

    Calls that change things wait while the ledger is rebuilt. This lets them go on. It first says what that risks.
    """
    from toolfleet.admin import repair

    print(f"repairing {repair.describe(operate(settings, repair.current))}\n{repair.RISK}", flush=True)
    if not yes and not sys.stdin.isatty():
        fail("the repair goes on; add --yes to end it", 2)
    if not yes and not typer.confirm("End the repair?"):
        fail("the repair goes on")
    operate(settings, lambda connections: repair.end(connections, by=operator(by), note=note), acts=True)
    print("the repair is ended")
