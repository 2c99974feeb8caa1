"""The trials of a run, in sections that can be run alone."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.contenders import CONTENDERS, ECHO, RELEASE, SMALL_BATCHES, TOOLFLEET
from benchmarks.drain import flood, throughput, whole
from benchmarks.figures import Figures, Window
from benchmarks.production import production
from benchmarks.rig import Rig
from benchmarks.roundtrip import quiet_tenant, round_trip


@dataclass(frozen=True)
class Step:
    name: str
    run: Callable[[Rig], Coroutine[Any, Any, Figures]]
    once: bool = False
    """For one that is very long, that the clock decides, or that is long and enters no target."""


def _throughput(workload: str) -> list[Step]:
    return [
        Step(
            each.name,
            partial(throughput, contender=each, workload=workload),
            once=workload == "mix" and (each is SMALL_BATCHES or not each.commits_finished),
        )
        for each in CONTENDERS
        if workload in each.commands
    ]


SECTIONS: dict[str, list[Step]] = {
    "noop": _throughput("noop"),
    "production": [Step(each.name, partial(production, contender=each)) for each in (TOOLFLEET, RELEASE)],
    "sleep": _throughput("sleep"),
    "mix": _throughput("mix"),
    "latency": [
        Step("echo", partial(round_trip, contender=ECHO, tool="work")),
        Step("read", partial(round_trip, contender=TOOLFLEET, tool="look")),
        Step("write", partial(round_trip, contender=TOOLFLEET, tool="work")),
        Step("release", partial(round_trip, contender=RELEASE, tool="work")),
    ],
    "quiet": [Step("tenant", quiet_tenant)],
    "scaling": [
        Step("one", partial(flood, count=1, calls=30_000, window=Window(lead_in=0.5, seconds=2.5))),
        Step("four", partial(flood, count=4, calls=30_000, window=Window())),
    ],
    "inflight": [Step("calls", partial(whole, calls=10_000, tool="meet", options="--concurrency 10000"))],
    "size": [
        Step("base", partial(whole, calls=100_000)),
        Step("tenants", partial(whole, calls=100_000, tenants=10_000)),
        Step("backlog", partial(whole, calls=1_000_000), once=True),
    ],
}
WARM_UP = [step for step in SECTIONS["noop"] if step.name in (TOOLFLEET.name, ECHO.name)]
