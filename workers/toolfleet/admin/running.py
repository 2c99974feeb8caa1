"""The calls that are under way: in a worker, or in the ledger between two steps."""

from collections.abc import Collection, Sequence

from toolfleet.admin.connections import Connections, reporting_outage
from toolfleet.admin.matching import has_words, meant
from toolfleet.ledger.activity import OpenCall, StoredActivity
from toolfleet.ledger.roster import Roster
from toolfleet_contracts.identity import call_key


async def under_way(connections: Connections, tenants: Collection[str] | None = None) -> list[OpenCall]:
    """In the order of `place_of`. `tenants` of None means all."""
    store = await connections.store()
    stored = StoredActivity(store)
    with reporting_outage(store):
        workers = [worker.name for worker in await Roster(store).workers()]
    # Several workers may report one call. The one that runs it is sorted last, so its report is kept.
    reported = sorted(await stored.open_calls(workers), key=lambda call: call.state == "running")
    calls = {(call.tenant, call.id): call for call in reported if tenants is None or call.tenant in tenants}
    async for call in stored.between_steps():
        if tenants is None or call.tenant in tenants:
            calls[call.tenant, call.id] = call
    return sorted(calls.values(), key=place_of)


def matching(calls: list[OpenCall], tenant: str, tool: str, words: str, state: str) -> list[OpenCall]:
    """Filters by names as a person has typed them. `state` is `running`, `waiting`, or empty for both."""
    tenants, tools = meant(tenant, (call.tenant for call in calls)), meant(tool, (call.tool for call in calls))
    return [
        call
        for call in calls
        if call.tenant in tenants
        and call.tool in tools
        and state in ("", "running" if call.state == "running" else "waiting")
        and has_words(words, call.tenant, call.tool, call.id, call.user_id, call.session_id)
    ]


def place_of(call: OpenCall) -> str:
    """Sorts those that run first, and then by age."""
    return f"{int(call.state != 'running')}.{call.since // 1000:012}.{call_key(call.tenant, call.id)[:12]}"


async def with_progress(connections: Connections, calls: Sequence[OpenCall]) -> list[OpenCall]:
    """Workers report the progress of what they run. That of the other calls is in the ledger."""
    stored = await StoredActivity(await connections.store()).last_progress(calls)
    return [call._replace(progress=call.progress or last) for call, last in zip(calls, stored, strict=True)]
