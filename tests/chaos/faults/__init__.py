"""The faults, and the plan of a run. Each waits for calls in flight, asserts that it happened, and says what it did."""

import random
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tests.chaos.faults import callers, holds, incidents, kafka, pools, redis, workers
from tests.chaos.web import GATEWAY, MCP

UPGRADE = "upgrade"
_LAST_START = 0.85  # of the run's time


@dataclass(frozen=True)
class Fault:
    weight: float
    """With 0, it happens once."""
    lane: str
    """The faults of one lane follow one another, and lanes overlap. Only "workers" may touch worker processes."""
    cause: Callable
    """cause(scene, rng)"""
    needs_upgrade: bool = False
    """The last release has no holds or pools, and does not survive a loss of data in Redis."""

    def strike(self, scene, rng):
        began, done = time.time(), self.cause(scene, rng)
        return done if self.lane in ("callers", "holds") else f"{done}; {callers.resend_after(scene, rng, began)}"


# Effectful calls wait during each fault of a server. With more of those, two cores would never clear the backlog.
FAULTS = {
    "kill": Fault(10, "workers", workers.kill),
    "freeze past the lease": Fault(4, "workers", partial(workers.freeze, until_replaced=False)),
    "freeze until replaced": Fault(3, "workers", partial(workers.freeze, until_replaced=True)),
    "SIGTERM": Fault(5, "workers", workers.terminate),
    "scale up and down": Fault(2, "workers", workers.scale),
    UPGRADE: Fault(0, "workers", workers.upgrade),
    "cut from Kafka": Fault(4, "workers", workers.cut_from_kafka),
    "cut from Redis": Fault(6, "workers", workers.cut_from_redis),
    "pool killed": Fault(2, "workers", pools.kill, needs_upgrade=True),
    "pool stopped": Fault(2, "workers", pools.stop, needs_upgrade=True),
    "blind duplicates": Fault(25, "callers", partial(callers.duplicate, deliberate=False)),
    "deliberate duplicates": Fault(24, "callers", partial(callers.duplicate, deliberate=True)),
    "lost answer to a claim": Fault(33, "network", partial(workers.lose_answer, operation="claim")),
    "lost answer to a record": Fault(33, "network", partial(workers.lose_answer, operation="record")),
    "flood": Fault(2, "floods", callers.flood),
    "backend down": Fault(2, "holds", holds.stop_backend, needs_upgrade=True),
    "tool paused": Fault(2, "holds", holds.pause, needs_upgrade=True),
    "gateway killed": Fault(2, "web", partial(callers.kill_server, route=GATEWAY), needs_upgrade=True),
    "MCP server killed": Fault(2, "web", partial(callers.kill_server, route=MCP), needs_upgrade=True),
    "resolve and replay": Fault(3, "incidents", incidents.resolve_and_replay, needs_upgrade=True),
    "reconcile": Fault(2, "incidents", incidents.reconcile, needs_upgrade=True),
    "Redis restart": Fault(4, "redis", redis.restart),
    "planned failover": Fault(5, "redis", redis.fail_over, needs_upgrade=True),
    "planned failover, lagging": Fault(4, "redis", partial(redis.fail_over_behind, crash=False), needs_upgrade=True),
    "crashed failover, lagging": Fault(4, "redis", partial(redis.fail_over_behind, crash=True), needs_upgrade=True),
    "Redis flushed": Fault(1, "redis", partial(redis.empty, by_restart=False), needs_upgrade=True),
    "Redis back empty": Fault(1, "redis", partial(redis.empty, by_restart=True), needs_upgrade=True),
    "leader killed": Fault(4, "kafka", kafka.kill_leader),
    "coordinator killed": Fault(3, "kafka", kafka.kill_coordinator),
    "broker frozen": Fault(3, "kafka", kafka.freeze),
    "rolling restart": Fault(1, "kafka", kafka.roll),
    "all brokers killed": Fault(1, "kafka", kafka.kill_all),
}


def plan(seed, kinds, count, seconds, upgrade_at):
    """{lane: [(seconds into the run, fault's name)]}: each of `kinds` once, then by weight, spread over the run.

    `upgrade_at` is a share of that time.
    """
    rng, counts = random.Random(f"{seed} plan"), dict.fromkeys(kinds, 1)
    repeatable = [name for name in counts if FAULTS[name].weight]
    for _ in range(count - len(counts) if repeatable else 0):
        counts[min(repeatable, key=lambda name: counts[name] / FAULTS[name].weight)] += 1
    groups, lanes, last = defaultdict(list), defaultdict(list), seconds * _LAST_START
    upgrade = last * upgrade_at if counts.pop(UPGRADE, 0) else None
    if upgrade is not None:
        lanes[FAULTS[UPGRADE].lane].append((1 + upgrade, UPGRADE))
    for name, times in counts.items():
        groups[FAULTS[name].lane, (FAULTS[name].needs_upgrade and upgrade) or 0] += [name] * times
    for (lane, first), names in groups.items():
        rng.shuffle(names)
        step = (last - first) / len(names)
        lanes[lane] += [(1 + first + (place + rng.random()) * step, name) for place, name in enumerate(names)]
    return {lane: sorted(due) for lane, due in lanes.items()}
