"""Looks at the servers and the workers. One that cannot be reached is a finding, and the rest are still checked."""

import time
from collections.abc import AsyncIterator

from toolfleet.admin import findings
from toolfleet.admin.connections import Connections
from toolfleet.admin.findings import Finding
from toolfleet.admin.status import Fleet
from toolfleet.broker.inspection import inspect_cluster
from toolfleet.errors import SetupError, UsageError


async def examine(connections: Connections) -> AsyncIterator[list[Finding]]:
    partitions = None
    try:
        cluster = await inspect_cluster(connections.settings)
        if calls := cluster.topics.get(connections.topics.calls):
            partitions = calls.partitions
        yield list(findings.of_kafka(cluster, connections.settings))
    except SetupError as error:
        yield [_failure("kafka", error)]
    try:
        store = await connections.store()
        yield list(findings.of_redis(store.address, await store.info(), time.time()))
        yield list(findings.of_workers(await Fleet(connections).status(), partitions))
    except SetupError as error:
        yield [_failure("redis", error)]


def _failure(check: str, error: SetupError) -> Finding:
    if isinstance(error, UsageError):
        raise error
    found, _, fix = str(error).partition("; ")
    return Finding("error", check, found, fix or "check that it is running and can be reached")
