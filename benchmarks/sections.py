"""The trials of a run, in sections that can be run alone."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks import failover, files, gateway, holds, incidents, pools, priorities, quiet, waiting
from benchmarks.contenders import CONTENDERS, DRAMATIQ, ECHO, JOB_IN_TASKS, RELEASE, TASKIQ, TOOLFLEET, Contender
from benchmarks.drain import flood, throughput, whole
from benchmarks.figures import Figures, Window
from benchmarks.memory import large_results
from benchmarks.production import production
from benchmarks.rig import Rig
from benchmarks.roundtrip import round_trip
from benchmarks.updates import constant_reports


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Rig], Coroutine[Any, Any, Figures]]
    once: bool = False
    """For one that is long, that varies little, or that decides no target."""


def _throughput(workload: str, *repeated: Contender) -> list[Step]:
    """Only those that can decide a target run in every round."""
    return [
        Step(each.name, partial(throughput, contender=each, workload=workload), once=each not in repeated)
        for each in CONTENDERS
        if workload in each.commands
    ]


SECTIONS: dict[str, list[Step]] = {
    "noop": _throughput("noop", TOOLFLEET, RELEASE, JOB_IN_TASKS, TASKIQ),
    "production": [Step(each.name, partial(production, contender=each)) for each in (TOOLFLEET, RELEASE)],
    "sleep": _throughput("sleep", TOOLFLEET, JOB_IN_TASKS),
    "mix": _throughput("mix", TOOLFLEET, JOB_IN_TASKS, DRAMATIQ),
    "latency": [
        Step("echo", partial(round_trip, contender=ECHO, tool="work")),
        Step("read", partial(round_trip, contender=TOOLFLEET, tool="look")),
        Step("write", partial(round_trip, contender=TOOLFLEET, tool="work")),
        Step("release", partial(round_trip, contender=RELEASE, tool="work")),
    ],
    "gateway": [Step("added", gateway.added_time), Step("waiting", partial(gateway.waiting, requests=5000), once=True)],
    "quiet": [
        Step("tenant", quiet.behind_flood),
        Step("tools", quiet.behind_many_tools, once=True),
        Step("drain", quiet.during_drain, once=True),
    ],
    "priorities": [
        Step("slots", partial(priorities.behind_low_calls, workload="sleep", urgent=1)),
        Step("cpu", partial(priorities.behind_low_calls, workload="noop", urgent=1)),
        Step("burst", partial(priorities.behind_low_calls, workload="sleep", urgent=2000), once=True),
    ],
    "scaling": [
        Step("one", partial(flood, count=1, calls=30_000, window=Window(lead_in=0.5, seconds=2.5)), once=True),
        Step("four", partial(flood, count=4, calls=30_000, window=Window())),
    ],
    "inflight": [Step("calls", partial(whole, calls=10_000, tool="meet", options="--concurrency 10000"), once=True)],
    "results": [Step("large", partial(large_results, calls=1500), once=True)],
    "files": [
        Step("file", partial(files.through_two_tools, megabytes=500), once=True),
        Step("result", partial(files.stored_results, megabytes=5), once=True),
    ],
    "updates": [Step("reports", constant_reports, once=True)],
    "waiting": [
        Step("none", partial(waiting.idle, calls=0), once=True),
        Step("many", partial(waiting.idle, calls=100_000), once=True),
    ],
    "failover": [
        Step("repair", partial(failover.repair, calls=100_000), once=True),
        Step("waiting", partial(failover.with_replica, waits=True)),
        Step("hasty", partial(failover.with_replica, waits=False)),
    ],
    "holds": [Step("hanging", partial(holds.hanging_backend, seconds=60), once=True)],
    "incidents": [
        Step("resolve", partial(incidents.resolve, calls=10_000), once=True),
        Step("resolve-more", partial(incidents.resolve, calls=100_000), once=True),
    ],
    "search": [
        Step("session", partial(incidents.session, entries=1_000_000), once=True),
        Step("session-more", partial(incidents.session, entries=10_000_000, compression="zstd"), once=True),
    ],
    "pools": [
        Step("serving", partial(whole, calls=30_000)),
        Step("forwarding", partial(pools.forwarding, calls=200_000)),
    ],
    "size": [
        Step("base", partial(whole, calls=100_000)),
        Step("tenants", partial(whole, calls=100_000, tenants=10_000), once=True),
        Step("backlog", partial(whole, calls=1_000_000), once=True),
    ],
}
WARM_UP = [step for step in SECTIONS["noop"] if step.name in (TOOLFLEET.name, ECHO.name)]
