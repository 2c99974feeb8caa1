"""`toolfleet tools pause` and `toolfleet tools resume`."""

from typing import Annotated

import typer

from toolfleet.cli.common import KAFKA, LEDGER, fail, with_settings
from toolfleet.cli.listing import as_text
from toolfleet.cli.operating import By, Note, operate, operator
from toolfleet.settings import Settings

Name = Annotated[str, typer.Argument(metavar="NAME", help="The tool.")]
Tenant = Annotated[str | None, typer.Option(help="Only for this tenant. [default: for all]")]


@with_settings(*KAFKA, *LEDGER)
def pause(name: Name, tenant: Tenant = None, by: By = None, note: Note = None, *, settings: Settings) -> None:
    """Keep a tool's calls waiting until it is resumed.

    This applies to the whole fleet. Calls that are already running finish.
    """
    from toolfleet.admin import holds

    ignoring = operate(settings, lambda on: holds.pause(on, name, tenant, by=operator(by), note=note), acts=True)
    print(f"{name} is paused for {'all tenants' if tenant is None else as_text(tenant)}")
    if ignoring:
        fail(f"{ignoring} worker(s) of an older release know no pauses, and go on running it; upgrade or stop them")


@with_settings(*KAFKA, *LEDGER)
def resume(name: Name, tenant: Tenant = None, by: By = None, note: Note = None, *, settings: Settings) -> None:
    """Let a paused or held tool run again.

    This also ends a wait for a backend's Retry-After, and closes its circuit breaker. Its calls restart gradually.
    """
    from toolfleet.admin import holds

    ended, left = operate(settings, lambda on: holds.resume(on, name, tenant, by=operator(by), note=note), acts=True)
    for hold in ended:
        print(f"ended       {as_text(holds.describe(hold))}")
    for hold in left:
        print(f"still held  {as_text(holds.describe(hold))}")
    if left and not ended:
        fail("nothing was resumed; give the same --tenant as the pause had")
    if not ended:
        print(f"{name} was not held")
