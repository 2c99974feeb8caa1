"""Compares an app with what its pool serves, and with the calls that wait in the ledger."""

from toolfleet.admin import pools
from toolfleet.admin.connections import Connections, reporting_outage
from toolfleet.errors import SetupError
from toolfleet.ledger.operators import Operators
from toolfleet.ledger.roster import Roster
from toolfleet.tools import Toolbox
from toolfleet.tools.changes import Findings, WaitingCalls, for_callers
from toolfleet_contracts import ToolDescriptor
from toolfleet_contracts.decode import InvalidRequest, decode_accepted


async def compare(connections: Connections, toolbox: Toolbox) -> Findings:
    """Raises SetupError if there is nothing to compare with, which must not pass for "nothing breaks"."""
    served = await _served(connections)
    names = {tool.name for tool in served} | set(toolbox.names())
    found, waiting, unreadable = for_callers(served, toolbox), WaitingCalls(toolbox), 0
    async for value in Operators(await connections.store()).waiting_requests():
        try:
            request = decode_accepted(value)
        except InvalidRequest:
            unreadable += 1
            continue
        if request.tool in names:
            waiting.add(request)
    unchecked = [f"{unreadable} waiting call(s) cannot be read, and were not checked"] if unreadable else []
    return Findings(found.errors + waiting.errors() + unchecked, found.warnings)


async def _served(connections: Connections) -> list[ToolDescriptor]:
    roster, settings = Roster(store := await connections.store()), connections.settings
    with reporting_outage(store):
        workers = await roster.workers(settings.pool)
        served = [tool for digest in sorted({one.catalog for one in workers}) for tool in await roster.catalog(digest)]
    # A pool that is scaled to zero still has callers.
    if not (served := served or await pools.descriptors(connections, settings.pool)) and not workers:
        raise SetupError(
            f"the pool {settings.pool} of the namespace {settings.namespace} has no worker and no published tool, "
            "so there is nothing to compare with; for a first deploy, leave out --against-fleet"
        )
    return served
