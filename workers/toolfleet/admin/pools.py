"""Lists pools, and retires one."""

import asyncio
import time
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from typing import NamedTuple

from toolfleet.admin import audit
from toolfleet.admin.connections import Connections, NotFound, Refused, reporting_outage
from toolfleet.admin.status import ToolListing
from toolfleet.broker import Topics
from toolfleet.broker.catalog_topic import CatalogTopic
from toolfleet.broker.pool_backlog import PoolBacklogs
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.pools import PoolLedger
from toolfleet.ledger.roster import Roster
from toolfleet.settings import DEFAULT_POOL, pool_name
from toolfleet_contracts import ToolDescriptor

_NOTICE_SECONDS = 30


class Pool(NamedTuple):
    name: str
    workers: int
    backlog: int
    """As its workers report it. With none: the records in its topics, and the waiting calls that are due."""
    waiting: int
    """Calls in the ledger: for approval, between steps, or for a completion."""
    tools: list[str]
    gated: list[str]
    """Its tools that have a gate. They are listed only while the pool has a worker to run the gate."""
    contested: dict[str, str]
    """Names that its workers have and that belong to another pool, each with that pool."""
    missing_topics: list[str]


class Retired(NamedTuple):
    tools: list[str]
    calls: int
    """How many were given to the default pool."""


@asynccontextmanager
async def _catalog(connections: Connections) -> AsyncIterator[CatalogTopic]:
    topic = CatalogTopic(await connections.writer(), connections.settings)
    try:
        await topic.read()
        yield topic
    finally:
        await topic.close()


async def tool_names(connections: Connections) -> set[str]:
    """The tools of every pool, whether or not it has a worker."""
    async with _catalog(connections) as topic:
        return set(topic.catalog.owners)


async def unserved_tools(connections: Connections, served: Collection[str]) -> list[ToolListing]:
    """The catalog's tools that are not among the `served` names, as their pools last published them."""
    async with _catalog(connections) as topic:
        owned = [(pool, entry) for pool, name, entry in topic.catalog.owned() if name not in served]
    return [
        ToolListing(**dict(one.descriptor), workers=0, pool=pool) for pool, entry in owned for one in entry.variants
    ]


async def descriptors(connections: Connections, pool: str) -> list[ToolDescriptor]:
    """As the pool last published them."""
    async with _catalog(connections) as topic:
        return [variant.descriptor for entry in topic.catalog.claims_of(pool).values() for variant in entry.variants]


async def survey(connections: Connections) -> list[Pool]:
    """The default pool, then each that has a worker, a tool or a waiting call."""
    settings, writer, store = connections.settings, await connections.writer(), await connections.store()
    roster, found = Roster(store), []
    async with _catalog(connections) as topic, PoolBacklogs(writer, settings) as backlogs:
        with reporting_outage(store):
            workers, catalog = await roster.workers(), topic.catalog
            names = {*catalog.pools(), *(worker.pool for worker in workers)} - {DEFAULT_POOL}
            with_topics = {*filter(None, map(connections.topics.pool_of, writer.topics()))} - names
            for name in [DEFAULT_POOL, *sorted(names | with_topics)]:
                serving = [worker for worker in workers if worker.pool == name and not worker.draining]
                waiting = await PoolLedger(store).waiting(name)
                backlog = sum(w.backlog for w in serving) if serving else waiting.due + await backlogs.count(name)
                if name in with_topics and not (backlog or waiting.calls):
                    continue
                served = {tool.name for one in {w.catalog for w in serving} for tool in await roster.catalog(one)}
                claims, topics = catalog.claims_of(name), Topics(settings.namespace, pool=name).for_workers
                owners = {tool: catalog.owners.get(tool, name) for tool in sorted(served | claims.keys())}
                pool = Pool(
                    name,
                    len(serving),
                    backlog,
                    waiting.calls,
                    tools=[tool for tool, owner in owners.items() if owner == name],
                    gated=sorted(tool for tool, entry in claims.items() if entry.gated),
                    contested={tool: owner for tool, owner in owners.items() if owner != name},
                    missing_topics=[one for one in topics if not writer.partitions(one)],
                )
                found.append(pool)
    return found


async def retire(
    connections: Connections, name: str, *, force: bool = False, by: str, note: str | None = None
) -> Retired:
    """Take a pool's tools out of the catalog. Whatever still waits for it goes to the default pool, to be answered."""
    audit.check_signature(by, note)
    try:
        pool_name(name)
    except ValueError as error:
        raise UsageError(f"a pool's name {error}") from None
    if name == DEFAULT_POOL:
        raise UsageError("the default pool takes every call in, and cannot be retired")
    if (pool := next((pool for pool in await survey(connections) if pool.name == name), None)) is None:
        raise NotFound(f"there is no pool named {name}; see `toolfleet pools list`")
    store = await connections.store()
    with reporting_outage(store):
        if workers := await Roster(store).workers(name):
            raise Refused(f"the pool {name} has {len(workers)} worker(s); stop them first")
        if (pool.backlog or pool.waiting) and not force:
            raise Refused(
                f"the pool {name} has a backlog of {pool.backlog}, and {pool.waiting} waiting call(s); "
                "start a worker to finish them, or add --force to have them answered with unknown_tool"
            )
        said = f"the pool {name} is retired"
        await audit.write(connections, [audit.entry("retire", by, "", "", "", note=note, summary=said)])
        async with _catalog(connections) as topic:
            claims = topic.catalog.claims_of(name)
            await topic.write({(name, tool): entry.withdrawn() for tool, entry in claims.items()})
        await _until_noticed(Roster(store), name)
        return Retired(pool.tools, await _hand_back(connections, name) + await PoolLedger(store).release(name))


async def _until_noticed(roster: Roster, name: str) -> None:
    """A worker that has yet to read the catalog goes on forwarding to the pool."""
    give_up = time.monotonic() + _NOTICE_SECONDS
    while any(name in (worker.pools or ()) for worker in await roster.workers()):
        if time.monotonic() > give_up:
            raise Refused(f"some workers still forward to the pool {name}; see their logs, then run this again")
        await asyncio.sleep(0.2)


async def _hand_back(connections: Connections, name: str) -> int:
    writer, topic, count = await connections.writer(), connections.topics.way_into(DEFAULT_POOL), 0
    async with PoolBacklogs(writer, connections.settings) as backlogs:
        async for records in backlogs.take(name):
            acks = {
                writer.send(topic, writer.partition_for(topic, one.key or b""), one.key, one.value, one.headers)
                for one in records
            }
            await connections.acknowledged(acks)
            if rejection := next(filter(None, (ack.result() for ack in acks)), None):
                raise SetupError(f"Kafka refuses the pool's calls: {rejection.cause}; mend that, then run this again")
            count += len(records)
    return count
