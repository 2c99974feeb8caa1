"""Looks at the servers and the workers. One that cannot be reached is a finding, and the rest are still checked."""

import time
from collections.abc import AsyncIterator

from toolfleet.admin import findings, pools
from toolfleet.admin.connections import Connections
from toolfleet.admin.findings import Finding
from toolfleet.admin.pool_findings import of_pools
from toolfleet.admin.status import Fleet, Status
from toolfleet.admin.store_findings import of_store
from toolfleet.broker.inspection import inspect_cluster
from toolfleet.errors import SetupError, UsageError


async def examine(connections: Connections) -> AsyncIterator[list[Finding]]:
    partitions = None
    fleet: Status | SetupError
    try:
        fleet = await Fleet(connections).status()
    except SetupError as error:
        fleet = error
    try:
        cluster = await inspect_cluster(connections.settings)
        if calls := cluster.topics.get(connections.topics.calls):
            partitions = calls.partitions
        workers = fleet.workers if isinstance(fleet, Status) else []
        yield list(findings.of_kafka(cluster, connections.settings, workers))
        catalog = cluster.topics.get(connections.topics.catalog)
        if isinstance(fleet, Status) and (catalog or fleet.pools):
            yield list(of_pools(await pools.survey(connections), workers, catalog))
    except SetupError as error:
        yield [_failure("kafka", error)]
    try:
        store = await connections.store()
        yield list(findings.of_redis(store.address, await store.info(), time.time()))
        if isinstance(fleet, Status):
            yield [*findings.of_failovers(fleet), *findings.of_workers(fleet, partitions)]
        else:
            yield [_failure("redis", fleet)]
    except SetupError as error:
        yield [_failure("redis", error)]
    if found := await of_store(connections.settings, fleet.workers if isinstance(fleet, Status) else []):
        yield found


def _failure(check: str, error: SetupError) -> Finding:
    if isinstance(error, UsageError):
        raise error
    found, _, fix = str(error).partition("; ")
    return Finding("error", check, found, fix or "check that it is running and can be reached")
