"""The route of a request to list the tools. Only a pool's own workers can ask its gates.

So the request visits each pool that has gates and a live worker, and a header collects what their gates choose.
The last worker answers.
"""

from collections.abc import Callable

import orjson

from toolfleet.broker import Record, Topics
from toolfleet.broker.writer import Writer
from toolfleet.settings import DEFAULT_POOL
from toolfleet.tools.results.outcome import Outcome
from toolfleet.worker.app.gates import Gates
from toolfleet.worker.delivery import Delivery
from toolfleet.worker.fleet.view import FleetView
from toolfleet.worker.others import GATES_HEADER, Others


class ListingRoute:
    def __init__(
        self, gates: Callable[[Delivery], Gates], others: Others, view: FleetView, writer: Writer, topics: Topics
    ) -> None:
        self._gates = gates
        self._others = others
        self._view = view
        self._writer = writer
        self._topics = topics

    async def next_pool(self, delivery: Delivery) -> tuple[str | None, Record]:
        """The pool to visit next, and the record to send it. The pool is None if this worker is to answer."""
        others, record = self._others, delivery.record
        choices = others.choices_in(record)
        gated = {pool for pool, _, entry in others.catalog.owned() if entry.gated} - {others.pool, *choices}
        reachable = (pool for pool in sorted(gated) if self._writer.partitions(self._topics.way_into(pool)))
        pool = next((pool for pool in reachable if pool != DEFAULT_POOL and self._view.serving(pool)), None)
        if pool is None or delivery.why_not_start():
            return None, record
        choices[others.pool] = await self._own_choices(delivery)
        headers = [*(one for one in record.headers if one[0] != GATES_HEADER), (GATES_HEADER, orjson.dumps(choices))]
        return pool, Record(
            record.topic, record.partition, record.offset, record.timestamp, record.key, record.value, headers
        )

    async def _own_choices(self, delivery: Delivery) -> dict[str, str | None] | None:
        gates = self._gates(Delivery(delivery.record, delivery.request))
        index = self._others.registry.index.copy()
        gated = {name: tools for name, tools in index.items() if tools[0].available is not None}
        await gates.ask_at_once(tool for tools in gated.values() for tool in tools)
        choices = {}
        for name, tools in gated.items():
            if isinstance(tool := await gates.choose(tools), Outcome):
                return None
            if tool is not None:
                choices[name] = tool.scope
        return choices
