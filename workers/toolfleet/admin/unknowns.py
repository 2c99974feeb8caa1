"""Lists and counts the calls whose outcome is unknown, a batch at a time."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing
from operator import itemgetter
from typing import NamedTuple

from toolfleet.admin.calls import CallState
from toolfleet.admin.connections import Connections
from toolfleet.admin.groups import Group, Tally
from toolfleet.admin.selection import Selection
from toolfleet.admin.times import moment
from toolfleet.errors import UsageError
from toolfleet.ledger.operators import Operators

_SORTED_AT_ONCE = 20_000


class Page(NamedTuple):
    calls: list[CallState]
    place: str | None
    """Where the next page begins. Resolving earlier calls does not shift it."""


def place_of(call: CallState) -> str:
    return f"{call.entry.changed_at:015d}-{call.key}"


class Unknowns:
    def __init__(self, connections: Connections) -> None:
        self._connections = connections

    async def scan(self, selection: Selection) -> AsyncGenerator[list[CallState]]:
        """In no order."""
        async with aclosing(Operators(await self._connections.store()).unknown_entries()) as batches:
            async for entries in batches:
                calls = (CallState(entry.tenant or "", entry.id or "", entry) for entry in entries)
                if chosen := [call for call in calls if covers(selection, call)]:
                    yield chosen

    async def tally(self, selection: Selection) -> Tally:
        tally = Tally()
        async for calls in self.scan(selection):
            tally.groups.update(Group(call.tenant, call.entry.tool, call.cause or "") for call in calls)
        return tally

    async def page(self, selection: Selection, limit: int, place: str | None = None) -> Page:
        """Oldest first."""
        if place and not re.fullmatch("[0-9]{15}-[0-9a-f]{32}", place):
            raise UsageError(f"{place!r} is not a place to go on from; start again without it")
        oldest = list[tuple[str, CallState]]()
        async for calls in self.scan(selection):
            oldest += [(at, call) for call in calls if (at := place_of(call)) >= (place or "")]
            if len(oldest) > 2 * limit:
                oldest = sorted(oldest, key=itemgetter(0))[: limit + 1]
        oldest.sort(key=itemgetter(0))
        return Page([call for _, call in oldest[:limit]], oldest[limit][0] if len(oldest) > limit else None)

    async def oldest_first(self, selection: Selection) -> AsyncGenerator[list[CallState]]:
        """The ledger has no such order, so each batch takes a pass."""
        place = None
        while True:
            calls, place = await self.page(selection, _SORTED_AT_ONCE, place)
            yield calls
            if place is None:
                return


def covers(selection: Selection, call: CallState) -> bool:
    entry = call.entry
    return (
        selection.covers(call.tenant, call.id, entry.tool, moment(entry.changed_at))
        and selection.cause in (None, call.cause)
        and (not selection.keys or call.key in selection.keys)
    )
