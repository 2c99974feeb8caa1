"""Each target, and how its result follows from a run's figures. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from benchmarks.contenders import CONTENDERS, WHOLE_FETCHES
from benchmarks.figures import Results, column, ratios

PER_MESSAGE = [each.name for each in CONTENDERS if each.kind == "per-message"]
COMMIT_FINISHED = [each.name for each in CONTENDERS if each.commits_finished and each.kind != "toolfleet"]

Measure = Callable[[Results], tuple[list[float], str]]
"""Gives a value for each round and a remark. Raises KeyError if a trial that it needs was not run."""


@dataclass(frozen=True)
class Target:
    title: str
    side: Literal["at least", "at most", "under"]
    bound: float
    unit: Literal["times", "ms", "MB"]
    measure: Measure

    def met_by(self, values: Sequence[float]) -> bool:
        value = median(values)
        return {"at least": value >= self.bound, "at most": value <= self.bound, "under": value < self.bound}[self.side]


def _against_best(workload: str, peers: Sequence[str]) -> Measure:
    def measure(results: Results) -> tuple[list[float], str]:
        best = max(peers, key=lambda peer: median(column(results, f"{workload}/{peer}", "rate")))
        return ratios(results, f"{workload}/toolfleet", f"{workload}/{best}", "rate"), best

    return measure


def _ratio(trial: str, other: str, figure: str, unit: str, digits: int = 0) -> Measure:
    def measure(results: Results) -> tuple[list[float], str]:
        ours, theirs = (f"{median(column(results, name, figure)):,.{digits}f}" for name in (trial, other))
        return ratios(results, trial, other, figure), f"{ours} against {theirs} {unit}"

    return measure


def _plain(trial: str, figure: str) -> Measure:
    return lambda results: (column(results, trial, figure), "")


TARGETS = [
    Target("no-op rate, to taskiq", "at least", 3, "times", _ratio("noop/toolfleet", "noop/taskiq", "rate", "calls/s")),
    Target("no-op rate, to the best per-message peer", "at least", 5, "times", _against_best("noop", PER_MESSAGE)),
    Target("100 ms rate, to the best per-message peer", "at least", 5, "times", _against_best("sleep", PER_MESSAGE)),
    Target(
        "no-op rate, to the echo", "at least", 0.2, "times", _ratio("noop/toolfleet", "noop/echo", "rate", "calls/s")
    ),
    Target(
        "mix rate, to the best peer that commits only finished work",
        "at least",
        3,
        "times",
        _against_best("mix", COMMIT_FINISHED),
    ),
    Target(
        "the same, among those that run at most 1,000 calls at once",
        "at least",
        3,
        "times",
        _against_best("mix", [peer for peer in COMMIT_FINISHED if peer != WHOLE_FETCHES.name]),
    ),
    *(
        Target(
            f"{effect} round trip at 200 calls/s, p50, to the echo",
            "at most",
            bound,
            "times",
            _ratio(f"latency/{effect}", "latency/echo", "p50_ms", "ms", 2),
        )
        for effect, bound in (("read", 2), ("write", 3))
    ),
    Target("quiet tenant behind 50,000 calls, first reply", "at most", 3000, "ms", _plain("quiet/tenant", "first_ms")),
    Target("quiet tenant, later replies, p99", "under", 1000, "ms", _plain("quiet/tenant", "p99_ms")),
    Target(
        "one tenant's flood, rate of 4 workers to 1",
        "at least",
        3.2,
        "times",
        _ratio("scaling/four", "scaling/one", "rate", "calls/s"),
    ),
    Target("memory with 10,000 calls in flight", "under", 250, "MB", _plain("inflight/calls", "megabytes")),
    *(
        Target(f"{title}, {cost}", "at most", 1.3, "times", _ratio(trial, "size/base", figure, unit))
        for title, trial in (
            ("backlog of 1,000,000 to 100,000", "size/backlog"),
            ("10,000 tenants to 1", "size/tenants"),
        )
        for cost, figure, unit in (("memory", "megabytes", "MB"), ("CPU a call", "worker_us", "µs"))
    ),
]
