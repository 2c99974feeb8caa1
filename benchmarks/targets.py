"""Each target, and how its result follows from a run's figures. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal, NamedTuple

from benchmarks.contenders import CONTENDERS
from benchmarks.figures import Results, column, ratios
from benchmarks.workloads import TITLES

PEERS = [each for each in CONTENDERS if each.kind != "toolfleet"]
SAME_JOB_PER_MESSAGE = [each.name for each in PEERS if each.same_job and each.kind == "per-message"]
SAFE_AND_BOUNDED = [each.name for each in PEERS if each.commits_finished and each.at_once <= 1000]


class Measured(NamedTuple):
    values: list[float]
    """One for each round."""
    remark: str = ""
    cut_short: bool = False
    """The trial was stopped, so the true figure may be worse."""


Measure = Callable[[Results], Measured]
"""Raises KeyError if a trial that it needs was not run."""


@dataclass(frozen=True)
class Target:
    title: str
    side: Literal["at least", "at most", "under"]
    bound: float
    unit: Literal["times", "ms", "MB", "kB", "a second"]
    measure: Measure

    def met_by(self, measured: Measured) -> bool:
        if measured.cut_short:
            return False
        value = median(measured.values)
        return {"at least": value >= self.bound, "at most": value <= self.bound, "under": value < self.bound}[self.side]


def _against_best(workload: str, peers: Sequence[str]) -> Measure:
    def measure(results: Results) -> Measured:
        best = max(peers, key=lambda peer: median(column(results, f"{workload}/{peer}", "rate")))
        return Measured(ratios(results, f"{workload}/toolfleet", f"{workload}/{best}", "rate"), best)

    return measure


def _ratio(trial: str, other: str, figure: str, unit: str, digits: int = 0) -> Measure:
    def measure(results: Results) -> Measured:
        ours, theirs = (f"{median(column(results, name, figure)):,.{digits}f}" for name in (trial, other))
        return Measured(ratios(results, trial, other, figure), f"{ours} against {theirs} {unit}")

    return measure


def _to_release(workload: str, figure: str, unit: str) -> Measure:
    return _ratio(f"{workload}/toolfleet", f"{workload}/release", figure, unit)


def _plain(trial: str, figure: str) -> Measure:
    def measure(results: Results) -> Measured:
        cut_short = any(figures.get("cut_short") for figures in results[trial])
        return Measured(column(results, trial, figure), "the trial was stopped there" if cut_short else "", cut_short)

    return measure


def _added_by_the_gateway(results: Results) -> Measured:
    through, own = (median(column(results, "gateway/added", figure)) for figure in ("p50_ms", "client_ms"))
    return Measured(column(results, "gateway/added", "added_ms"), f"{through:.2f} against {own:.2f} ms")


def _unknown_behind_a_breaker(results: Results) -> Measured:
    unknown, probes = (median(column(results, "holds/hanging", figure)) for figure in ("unknown", "probes"))
    return Measured(column(results, "holds/hanging", "of_allowed"), f"{unknown:,.0f} with {probes:,.0f} probes")


def _grown_by_a_file(results: Results) -> Measured:
    caller, worker, seconds = (median(column(results, "files/file", f)) for f in ("caller_mb", "worker_mb", "seconds"))
    remark = f"the caller {caller:,.0f} and the worker {worker:,.0f}, in {seconds:,.0f} s"
    return Measured(column(results, "files/file", "grown_mb"), remark)


def _ten_times_the_result(results: Results) -> Measured:
    large, small = (median(column(results, "files/result", figure)) for figure in ("large_ms", "small_ms"))
    return Measured(column(results, "files/result", "times"), f"{large:,.0f} against {small:,.0f} ms")


TARGETS = [
    Target("production rate, to the release", "at least", 2.2, "times", _to_release("production", "rate", "calls/s")),
    Target("no-op rate, to the release", "at least", 1.1, "times", _to_release("noop", "rate", "calls/s")),
    *(
        Target(
            f"{TITLES[workload]} Redis CPU a call, to the release",
            "at most",
            bound,
            "times",
            _to_release(workload, "redis_us", "µs"),
        )
        for workload, bound in (("noop", 0.6), ("production", 0.4))
    ),
    Target("no-op rate, to taskiq", "at least", 3, "times", _ratio("noop/toolfleet", "noop/taskiq", "rate", "calls/s")),
    *(
        Target(
            f"{TITLES[workload]} rate, to FastStream doing our job per message",
            "at least",
            3,
            "times",
            _against_best(workload, SAME_JOB_PER_MESSAGE),
        )
        for workload in ("noop", "sleep")
    ),
    Target(
        "mix rate, to the best peer that commits only finished work and runs at most 1,000 calls at once",
        "at least",
        3,
        "times",
        _against_best("mix", SAFE_AND_BOUNDED),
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
    Target("time that the gateway adds to the client's round trip, p50", "under", 3, "ms", _added_by_the_gateway),
    Target("gateway's memory with 5,000 waiting requests", "under", 300, "MB", _plain("gateway/waiting", "megabytes")),
    Target("quiet tenant behind 50,000 calls, first reply", "at most", 3000, "ms", _plain("quiet/tenant", "first_ms")),
    Target("quiet tenant, later replies, p99", "under", 1000, "ms", _plain("quiet/tenant", "p99_ms")),
    Target(
        "quiet tenant behind a flood over 2,000 tools, first reply",
        "at most",
        5000,
        "ms",
        _plain("quiet/tools", "first_ms"),
    ),
    Target("quiet tenants during a drain, worst first reply", "at most", 5000, "ms", _plain("quiet/drain", "first_ms")),
    *(
        Target(f"high call behind 50,000 low {what}", "at most", 3000, "ms", _plain(f"priorities/{trial}", "last_ms"))
        for trial, what in (("slots", "calls of 100 ms"), ("cpu", "no-ops"))
    ),
    Target(
        "one tenant's flood, rate of 4 workers to 1",
        "at least",
        3.2,
        "times",
        _ratio("scaling/four", "scaling/one", "rate", "calls/s"),
    ),
    Target("memory with 10,000 calls in flight", "under", 250, "MB", _plain("inflight/calls", "megabytes")),
    Target("memory with 1,500 queued results of 800 kB", "under", 600, "MB", _plain("results/large", "megabytes")),
    Target(
        "growth of any process while a 500 MB file passes through two tools", "at most", 100, "MB", _grown_by_a_file
    ),
    Target("time for a stored result of 50 MB, to one of 5 MB", "at most", 12, "times", _ten_times_the_result),
    Target(
        "Redis memory for a write with a result of 5 MB or more", "under", 20, "kB", _plain("files/result", "kept_kb")
    ),
    Target("audit entries that a repair reads", "at least", 20_000, "a second", _plain("failover/repair", "rate")),
    Target(
        "unknown outcomes while a backend hangs for 60 s, to the calls of one timeout plus probes",
        "at most",
        1,
        "times",
        _unknown_behind_a_breaker,
    ),
    Target(
        "worker CPU to forward a call to a pool, to that of serving it",
        "under",
        0.33,
        "times",
        _ratio("pools/forwarding", "pools/serving", "worker_us", "µs"),
    ),
    Target("resolving 10,000 unknown outcomes", "under", 60_000, "ms", _plain("incidents/resolve", "took_ms")),
    *(
        Target(
            f"finding a session among 1,000,000 audit entries, {how}",
            "under",
            3000,
            "ms",
            _plain("search/session", figure),
        )
        for how, figure in (("given its tenant", "took_ms"), ("in any tenant", "anywhere_ms"))
    ),
    *(
        Target(
            f"{title} at ten times the size, memory",
            "at most",
            1.3,
            "times",
            _ratio(f"{trial}-more", trial, "megabytes", "MB"),
        )
        for title, trial in (("resolving", "incidents/resolve"), ("finding a session", "search/session"))
    ),
    Target("updates sent for 10,000 reports a second", "at most", 10, "a second", _plain("updates/reports", "updates")),
    *(
        Target(
            f"idle worker with 100,000 waiting calls to none, {cost}",
            "at most",
            1.2,
            "times",
            _ratio("waiting/many", "waiting/none", figure, unit, digits),
        )
        for cost, figure, unit, digits in (("memory", "megabytes", "MB", 0), ("CPU", "busy_ms", "ms a second", 1))
    ),
    *(
        Target(f"{title}, {cost}", "at most", 1.3, "times", _ratio(trial, "size/base", figure, unit))
        for title, trial in (
            ("backlog of 1,000,000 to 100,000", "size/backlog"),
            ("10,000 tenants to 1", "size/tenants"),
        )
        for cost, figure, unit in (("memory", "megabytes", "MB"), ("CPU a call", "worker_us", "µs"))
    ),
]
