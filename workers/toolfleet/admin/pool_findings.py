"""What is wrong with a fleet's pools, and the fix for each. No I/O."""

from collections.abc import Iterator, Sequence

from toolfleet.admin.findings import Finding
from toolfleet.admin.pools import Pool
from toolfleet.broker.inspection import TopicState
from toolfleet.ledger.roster import WorkerReport
from toolfleet.settings import DEFAULT_POOL


def of_pools(pools: Sequence[Pool], workers: Sequence[WorkerReport], catalog: TopicState | None) -> Iterator[Finding]:
    """`catalog` is that topic. A namespace with no pools gives nothing."""
    if not (named := [pool for pool in pools if pool.name != DEFAULT_POOL]):
        return
    findings = [*(finding for pool in pools for finding in _of_pool(pool)), *_of_workers(named, workers)]
    if catalog is None:
        findings.append(
            _error("the catalog's topic is missing", f"run `toolfleet topics create --pool {named[0].name}`")
        )
    elif "delete" in (catalog.config.get("cleanup.policy") or "") and catalog.config.get("retention.ms") != "-1":
        findings.append(_error("Kafka will delete the catalog's records", "set its topic's cleanup.policy=compact"))
    counts = ", ".join(f"{pool.name} has {pool.workers} worker(s)" for pool in named)
    yield from findings or [Finding("ok", "pools", counts)]


def _of_pool(pool: Pool) -> Iterator[Finding]:
    name = pool.name
    for tool, owner in pool.contested.items():
        yield _error(f"{tool} is in the pools {owner} and {name}, and its calls go to {owner}", "rename or remove one")
    if name == DEFAULT_POOL:
        if not pool.workers:
            fix = "start `toolfleet worker`, with or without an app, and without --pool"
            yield _error("the default pool has no worker, so no call reaches any pool", fix)
        return
    if pool.missing_topics:
        found = f"the pool {name} has no topic {', '.join(pool.missing_topics)}"
        yield _error(found, f"run `toolfleet topics create --pool {name}`")
    if pool.backlog and not pool.workers:
        fix = f"start `toolfleet worker APP --pool {name}`, or run `toolfleet pools retire {name}`"
        yield _error(f"the pool {name} has a backlog of {pool.backlog} and no worker", fix)
    if pool.gated and not pool.workers:
        found = f"the pool {name} has no worker to ask its gates, so listings leave out {', '.join(pool.gated)}"
        yield Finding("warning", "pools", found, "keep one worker running")


def _of_workers(named: Sequence[Pool], workers: Sequence[WorkerReport]) -> Iterator[Finding]:
    if older := sum(worker.pools is None for worker in workers):
        found = f"{older} worker(s) of an older release know no pools, and answer their calls with unknown_tool"
        yield _error(found, "upgrade or stop them")
    if any(pool.tools for pool in named) and (behind := sum(worker.pools == [] for worker in workers)):
        found = f"{behind} worker(s) have not read the catalog"
        yield Finding("warning", "pools", found, "if it lasts over a minute, grant the ACLs in docs/pools.md")
    if len({tuple(worker.tenant_topics) for worker in workers if worker.pools is not None}) > 1:
        yield _error("the workers differ in --tenant-topics", "give every pool the same list")


def _error(found: str, fix: str) -> Finding:
    return Finding("error", "pools", found, fix)
