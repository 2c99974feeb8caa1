"""What is wrong with a fleet's servers, and the fix for each. No I/O."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, Literal, NamedTuple

from toolfleet.admin.repair import describe
from toolfleet.admin.status import Status
from toolfleet.broker import Topics
from toolfleet.broker.inspection import ClusterState, TopicState
from toolfleet.broker.sizes import SizeLimits, too_small
from toolfleet.ledger.health import Durability
from toolfleet.ledger.roster import WorkerReport
from toolfleet.settings import DEFAULT_POOL, Settings

_NEARLY_FULL = 0.8
_CLOCK_GAP_SECONDS = 2


class Finding(NamedTuple):
    """An error breaks a promise or stops the fleet. A warning is a risk that you may have chosen."""

    level: Literal["ok", "warning", "error"]
    check: str
    found: str
    fix: str | None = None


def of_kafka(cluster: ClusterState, settings: Settings, workers: Sequence[WorkerReport] = ()) -> Iterator[Finding]:
    """The `workers` may run with larger size limits than these settings have."""
    topics = Topics(settings.namespace, settings.tenant_topics)
    yield Finding("ok", "kafka", f"{cluster.brokers} broker(s) at {settings.kafka}")
    if missing := [name for name in topics.all if name not in cluster.topics]:
        fix = "run `toolfleet topics create`, or check --namespace and that your ACLs show them"
        yield Finding("error", "topics", f"missing: {', '.join(missing)}", fix)
    else:
        yield Finding("ok", "topics", f"all {len(topics.all)} exist")
    ours = {n: state for n, state in cluster.topics.items() if topics.includes(n)}
    configured = {name: state for name, state in ours.items() if state.config}
    if unread := ours.keys() - configured.keys():
        yield Finding(
            "warning", "topics", f"cannot read the settings of {', '.join(sorted(unread))}", "grant DescribeConfigs"
        )
    if ours:
        replication = chain(_replication(ours), _unreported(configured, "replication", "min.insync.replicas"))
        yield from _or_ok(replication, "replication", "every partition has 3 replicas or more, in sync")
    if configured:
        both: list[Settings | WorkerReport] = [settings, *workers]
        limits = SizeLimits(max(x.max_request_bytes for x in both), max(x.max_reply_bytes for x in both))
        sizes = chain(_unreported(configured, "sizes", "max.message.bytes"), _sizes(configured, topics, limits))
        yield from _or_ok(sizes, "sizes", "the topics take the largest records")
        kept = chain(
            _unreported(configured, "retention", "cleanup.policy", "retention.ms"),
            _retention(configured, topics, settings),
        )
        yield from _or_ok(kept, "retention", "no topic is compacted or kept under a day")


def _unreported(states: dict[str, TopicState], check: str, *needed: str) -> Iterator[Finding]:
    """A managed service may list only some of a topic's settings."""
    for setting in needed:
        if names := sorted(name for name, state in states.items() if not state.config.get(setting)):
            found = f"cannot tell the {setting} of {', '.join(names)}"
            yield Finding("warning", check, found, "check it with Kafka's provider")


def _or_ok(findings: Iterator[Finding], check: str, found: str) -> list[Finding]:
    return list(findings) or [Finding("ok", check, found)]


def _where(states: dict[str, TopicState], test: Callable[[str, TopicState], object]) -> str:
    return ", ".join(sorted(name for name, state in states.items() if test(name, state)))


def _number(state: TopicState, name: str) -> int:
    return int(state.config.get(name) or -1)


def _replication(states: dict[str, TopicState]) -> Iterator[Finding]:
    if names := _where(states, lambda _, s: s.leaderless or s.in_sync < _number(s, "min.insync.replicas")):
        yield Finding("error", "replication", f"cannot be written to: {names}", "bring the missing brokers back")
    elif names := _where(states, lambda _, s: s.in_sync < s.replicas):
        yield Finding("warning", "replication", f"replicas are out of sync: {names}", "look at the brokers that lag")
    if names := _where(states, lambda _, s: s.replicas < 3):
        fix = "in production run 3 brokers, and raise the topics' replication with kafka-reassign-partitions"
        yield Finding("warning", "replication", f"fewer than 3 replicas, so a lost disk can lose calls: {names}", fix)
    if names := _where(states, lambda _, s: s.replicas >= 3 and _number(s, "min.insync.replicas") == 1):
        yield Finding("warning", "replication", f"one copy counts as written: {names}", "set min.insync.replicas=2")
    if names := _where(states, lambda _, s: s.config.get("unclean.leader.election.enable") == "true"):
        fix = "set unclean.leader.election.enable=false"
        yield Finding("error", "replication", f"a failover may drop acknowledged records: {names}", fix)


def _sizes(states: dict[str, TopicState], topics: Topics, limits: SizeLimits) -> Iterator[Finding]:
    for size, small in too_small(states, topics, limits).items():
        found = f"too small for the size limits: {', '.join(small)}"
        yield Finding("error", "sizes", found, f"set max.message.bytes={size}")
    needed, copies = limits.needed_by(topics.dead, topics), (topics.dead, *filter(topics.holds_copies, states))
    taken = [_number(s, "max.message.bytes") for n, s in states.items() if n in topics.for_workers and n not in copies]
    largest = max(taken, default=0)
    if names := _where(states, lambda n, s: n in copies and needed <= _number(s, "max.message.bytes") <= largest):
        fix = f"set max.message.bytes={4 * largest}"
        yield Finding("warning", "sizes", f"no room for the largest request and its added headers: {names}", fix)


def _retention(states: dict[str, TopicState], topics: Topics, settings: Settings) -> Iterator[Finding]:
    if names := _where(states, lambda _, s: "compact" in (s.config.get("cleanup.policy") or "")):
        yield Finding(
            "error", "retention", f"compaction keeps one record a tenant: {names}", "set cleanup.policy=delete"
        )
    lasting = (*topics.for_workers, topics.dead, topics.audit)
    kept = {n: s for n, s in states.items() if n in lasting or topics.holds_copies(n)}
    if names := _where(kept, lambda _, s: 0 <= _number(s, "retention.ms") < 86_400_000):
        fix = "raise retention.ms above your longest outage"
        yield Finding("warning", "retention", f"records are deleted within a day, served or not: {names}", fix)
    remembered = int(max(settings.retention_seconds, settings.approval_seconds) * 1000)
    if topics.audit in states and 86_400_000 <= _number(states[topics.audit], "retention.ms") < remembered:
        found = f"{topics.audit} keeps less than the ledger, which could not be wholly rebuilt from it"
        yield Finding("warning", "retention", found, f"set retention.ms above {remembered}")
    if names := _where(kept, lambda _, s: _number(s, "retention.bytes") >= 0):
        yield Finding("warning", "retention", f"a backlog can push out its oldest: {names}", "set retention.bytes=-1")


def of_redis(address: str, info: dict[str, Any], now: float) -> Iterator[Finding]:
    """`info` is what INFO says, and `now` this machine's time."""
    if not info:
        fix = "allow INFO, or check by hand for maxmemory-policy noeviction and appendonly yes"
        yield Finding("warning", "redis", f"{address} does not say how it is set up", fix)
        return
    if info.get("role") == "slave":
        yield Finding("error", "redis", f"{address} is a replica", "name the primary with --redis, or use Sentinels")
    else:
        yield Finding("ok", "redis", f"version {info.get('valkey_version') or info.get('redis_version')} at {address}")
    durability = Durability.from_info(info)
    if durability.evicts:
        found = f"{address} has maxmemory-policy {durability.eviction_policy}, so a call can run twice"
        yield Finding("error", "eviction", found, "set maxmemory-policy noeviction")
    elif durability.eviction_policy is None:
        found = f"cannot tell whether {address} evicts keys, which can make a call run twice"
        yield Finding("warning", "eviction", found, "check with its provider that maxmemory-policy is noeviction")
    else:
        yield Finding("ok", "eviction", f"{address} evicts nothing")
    if durability.append_only is None:
        found = f"cannot tell whether {address} keeps results when it restarts"
        yield Finding("warning", "persistence", found, "check with its provider that writes are persisted")
    elif durability.append_only:
        yield Finding("ok", "persistence", f"{address} keeps an append-only file")
    else:
        yield Finding("warning", "persistence", f"{address} loses results when it restarts", "set appendonly yes")
    if (most := info.get("maxmemory")) and (share := info.get("used_memory", 0) / most) > _NEARLY_FULL:
        found = f"{address} is {share:.0%} full; when it is full, effectful calls wait"
        yield Finding("warning", "memory", found, "raise maxmemory, or lower --retention-seconds")
    if (micros := info.get("server_time_usec")) and (gap := abs(micros / 1e6 - now)) > _CLOCK_GAP_SECONDS:
        found = f"the clocks of {address} and this machine differ by {gap:.0f} s"
        yield Finding("warning", "clock", found, "run NTP on Redis and on every caller")


def of_failovers(status: Status) -> Iterator[Finding]:
    """Whether the fleet is protected against Redis losing data."""
    if status.repair:
        found = f"effectful calls wait for a repair of {describe(status.repair)}"
        yield Finding("warning", "repair", found, "keep a worker running; see docs/runbook.md if it takes too long")
    if unable := sum(not worker.repairs for worker in status.workers):
        found = (
            f"{unable} worker(s) cannot rebuild the ledger, so after a failover a call that is sent again may run twice"
        )
        yield Finding("warning", "repair", found, "upgrade them, and let them read the audit and dead-letter topics")
    elif status.workers and not status.repair:
        yield Finding("ok", "repair", "the workers can rebuild the ledger from the audit topic")
    if status.notices_failovers:
        yield Finding("ok", "failover", "every restart or failover of Redis starts a repair")
    else:
        found = (
            "a restart or failover that loses under a second of writes, or comes while no worker runs, is not noticed"
        )
        yield Finding("warning", "failover", found, "let the ledger's script run INFO replication")
    if not status.replicas:
        yield Finding("ok", "replicas", "Redis shows no replica, so claims wait for none")
    elif not_waiting := sum(worker.replicas < status.replicas for worker in status.workers):
        found = f"{not_waiting} worker(s) do not wait for every replica, so a deposed primary can grant a claim"
        yield Finding(
            "warning", "replicas", found, "look for a replica that lags, --replica-wait-seconds 0, or no +wait"
        )
    elif status.workers:
        yield Finding("ok", "replicas", f"claims wait for {status.replicas} replica(s)")


def of_workers(status: Status, partitions: int | None) -> Iterator[Finding]:
    if status.redis_full:
        fix = "raise maxmemory, or delete other programs' keys"
        yield Finding("error", "memory", "Redis is full (at maxmemory), so effectful calls wait", fix)
    serving = [worker for worker in status.workers if not worker.draining]
    if not serving:
        fix = "start `toolfleet worker APP` with the same --namespace and --redis"
        yield Finding("error", "workers", "none is serving", fix)
        return
    yield Finding("ok", "workers", f"{len(serving)} serving, with a backlog of {status.backlog}")
    if partitions and (default := sum(worker.pool == DEFAULT_POOL for worker in serving)) > partitions:
        found = f"{default} workers share {partitions} partitions"
        yield Finding("warning", "workers", found, "add partitions to the calls and overflow topics, or run fewer")
    if len({(w.pool, w.version, w.catalog) for w in serving}) > len({worker.pool for worker in serving}):
        yield Finding("warning", "workers", "they differ in version or tools", "finish the deploy, or roll it back")
    if restored := sum(worker.offsets_restored for worker in status.workers):
        found = f"Kafka had lost the group's offsets, so {restored} partition(s) resumed from their copy in Redis"
        yield Finding("warning", "offsets", found, "none needed; to read calls again, reset the offsets instead")
    if status.holds and status.ignoring_holds:
        found = f"{status.ignoring_holds} worker(s) of an older release go on running tools that are held"
        yield Finding("error", "holds", found, "upgrade or stop them")
    if names := sorted({hold.tool for hold in status.holds if hold.reason != "retry_after"}):
        found = f"paused, or held by the breaker: {', '.join(names)}"
        yield Finding("warning", "holds", found, "see `toolfleet status`")
    if status.unresolved:
        found = f"{status.unresolved} call(s) may or may not have taken effect"
        yield Finding("warning", "calls", found, "see `toolfleet calls list`, and resolve each")
