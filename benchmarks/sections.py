"""The trials of a run, in sections that can be run alone."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks import quiet
from benchmarks.contenders import CONTENDERS, DRAMATIQ, ECHO, JOB_IN_TASKS, RELEASE, TASKIQ, TOOLFLEET, Contender
from benchmarks.drain import flood, throughput, whole
from benchmarks.figures import Figures, Window
from benchmarks.memory import large_results
from benchmarks.production import production
from benchmarks.rig import Rig
from benchmarks.roundtrip import round_trip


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
    "quiet": [
        Step("tenant", quiet.behind_flood),
        Step("tools", quiet.behind_many_tools, once=True),
        Step("drain", quiet.during_drain, once=True),
    ],
    "scaling": [
        Step("one", partial(flood, count=1, calls=30_000, window=Window(lead_in=0.5, seconds=2.5)), once=True),
        Step("four", partial(flood, count=4, calls=30_000, window=Window())),
    ],
    "inflight": [Step("calls", partial(whole, calls=10_000, tool="meet", options="--concurrency 10000"), once=True)],
    "results": [Step("large", partial(large_results, calls=1500), once=True)],
    "size": [
        Step("base", partial(whole, calls=100_000)),
        Step("tenants", partial(whole, calls=100_000, tenants=10_000), once=True),
        Step("backlog", partial(whole, calls=1_000_000), once=True),
    ],
}
WARM_UP = [step for step in SECTIONS["noop"] if step.name in (TOOLFLEET.name, ECHO.name)]
