"""`toolfleet pools`."""

from typing import Annotated

import typer

from toolfleet.cli.common import KAFKA, LEDGER, AsJson, with_settings
from toolfleet.cli.listing import Listing
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings

app = typer.Typer(no_args_is_help=True, help="List and retire pools: workers with tools of their own.")


@app.command("list")
@with_settings(*KAFKA, *LEDGER)
def list_pools(as_json: AsJson = False, *, settings: Settings) -> None:
    """List each pool's workers, backlog, waiting calls and tools."""
    from toolfleet.admin import pools

    columns = ["name", "workers", "backlog", "waiting", "tools"]
    rows = [{name: getattr(pool, name) for name in columns} for pool in operate(settings, pools.survey)]
    shown = rows if as_json else [row | {"tools": ", ".join(row["tools"]) or None} for row in rows]
    Listing(columns, as_json=as_json).add(shown)


@app.command()
@with_settings(*KAFKA, *LEDGER)
def retire(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The pool, which must have no worker.")],
    force: Annotated[bool, typer.Option("--force", help="Even if calls wait for it. They get unknown_tool.")] = False,
    by: By = None,
    note: Note = None,
    *,
    settings: Settings,
) -> None:
    """Take a pool's tools out of the catalog.

    Another pool may then use their names. The pool's topics stay.
    """
    from toolfleet.admin import pools

    done = operate(settings, lambda on: pools.retire(on, name, force=force, by=operator(by), note=note), acts=True)
    print(f"the pool {name} is retired, with {len(done.tools)} tool(s); {done.calls} call(s) went to the default pool")
