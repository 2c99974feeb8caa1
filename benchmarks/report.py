"""A run's figures as Markdown. No I/O."""

from collections.abc import Sequence
from statistics import median

from benchmarks.contenders import CONTENDERS
from benchmarks.figures import BenchError, Results, column, ratios
from benchmarks.sizing import RATE, Sizing
from benchmarks.targets import TARGETS, Target
from benchmarks.workloads import TITLES

BEGIN, END = "<!-- begin figures: written by make bench -->", "<!-- end figures -->"
THROUGHPUT = {
    "rate": "calls/s",
    "worker_us": "worker CPU, µs a call",
    "redis_us": "Redis CPU, µs",
    "kafka_us": "Kafka CPU, µs",
    "megabytes": "memory, MB",
}
TRIPS = {f"latency/{name}": name for name in ("echo", "read", "write")} | {"latency/release": "write, release"}
REPLICAS = {"failover/waiting": "claims wait for it", "failover/hasty": "they do not"}
COSTS = {
    "worker_us": "worker CPU, µs",
    "redis_us": "Redis CPU, µs",
    "kafka_us": "Kafka CPU, µs",
    "redis_bytes": "Redis bytes",
    "kafka_bytes": "Kafka bytes",
}
SIZES = {"size/base": "100,000 of one tenant", "size/backlog": "1,000,000 of one tenant"}
SIZES["size/tenants"] = "100,000 of 10,000 tenants"


def report(results: Results, machine: str, plot: str | None = None) -> str:
    """Leaves out the tables for which nothing was run. `plot` is the image to link to."""
    parts = [
        machine,
        "## Targets",
        _table(["measure", "target", "result", ""], [_verdict(t, results) for t in TARGETS]),
    ]
    if rows := _throughput(results):
        parts += ["## Throughput", *([f"![Calls a second, as in the table below]({plot})"] if plot else [])]
        parts += [
            _table(
                ["workload", "contender", "toolfleet's rate to it", *THROUGHPUT.values(), "commits only finished work"],
                rows,
            )
        ]
    if rows := _rows(results, TRIPS, ["p50_ms", "p99_ms", "worker_us"]):
        parts += ["## Round trip at 200 calls/s", _table(["", "p50, ms", "p99, ms", "worker CPU, µs a call"], rows)]
    if rows := _rows(results, REPLICAS, ["p50_ms", "rate"]):
        parts += [
            "## With a Redis replica",
            _table(["", "a write's round trip, p50, ms", "no-op writes a second"], rows),
        ]
    if rows := _rows(results, SIZES, list(COSTS)):
        parts += ["## The cost of one call", _table(["backlog of no-ops", *COSTS.values()], rows)]
    if "size/tenants" in results:
        parts += _sizing(Sizing({cost: median(column(results, "size/tenants", cost)) for cost in COSTS}))
    return "\n\n".join(parts)


def rewrite(page: str, figures: str) -> str:
    before, _, rest = page.partition(BEGIN)
    _, end, after = rest.partition(END)
    if not end:
        raise BenchError(f"the page has no section between {BEGIN} and {END}")
    return f"{before}{BEGIN}\n\n{figures}\n\n{END}{after}"


def _verdict(target: Target, results: Results) -> list[str]:
    row = [target.title, f"{target.side} {target.bound:,g} {target.unit}"]
    try:
        measured = target.measure(results)
    except KeyError:
        return [*row, "", "not measured"]
    result = _spread(measured.values, 2 if target.unit == "times" or target.bound < 10 else 0)
    result += f": {measured.remark}" if measured.remark else ""
    return [*row, result, "met" if target.met_by(measured) else "**missed**"]


def _throughput(results: Results) -> list[list[str]]:
    return [
        [
            title,
            contender.name,
            _times(results, workload, contender.name),
            *(_spread([figures[figure] for figures in rounds]) for figure in THROUGHPUT),
            "yes" if contender.commits_finished else "no",
        ]
        for workload, title in TITLES.items()
        for contender in CONTENDERS
        if (rounds := results.get(f"{workload}/{contender.name}"))
    ]


def _times(results: Results, workload: str, contender: str) -> str:
    ours, theirs = f"{workload}/toolfleet", f"{workload}/{contender}"
    return f"{median(ratios(results, ours, theirs, 'rate')):,.2f}" if ours in results and ours != theirs else ""


def _rows(results: Results, titles: dict[str, str], figures: Sequence[str]) -> list[list[str]]:
    return [
        [title, *(_spread(column(results, trial, figure), 2 if figure.endswith("_ms") else 0) for figure in figures)]
        for trial, title in titles.items()
        if trial in results
    ]


def _sizing(sizing: Sizing) -> list[str]:
    durations = {"no time": 0, "100 ms": 0.1, "1 s": 1}
    retentions = {"10 minutes": 600, "1 hour": 3600, "24 hours": 86_400}
    return [
        f"## Sizing for {RATE:,} calls/s (calculated)",
        "Calculated from the row of 10,000 tenants by [these rules](#how-sizing-is-calculated). No such fleet was run.",
        _table(
            ["a call takes", "worker processes", "partitions"],
            [[name, f"{sizing.workers(s):,}", f"{sizing.partitions(s):,}"] for name, s in durations.items()],
        ),
        _table(
            ["the ledger remembers for", "Redis memory, GB", "Redis shards"],
            [[name, f"{sizing.redis_bytes(s) / 1e9:,.0f}", f"{sizing.shards(s):,}"] for name, s in retentions.items()],
        ),
        _table(
            ["Kafka, before replication", "cores", "MB/s written", "TB a day"],
            [
                [
                    "all topics",
                    f"{sizing.cores('kafka')}",
                    f"{sizing.kafka_bytes(1) / 1e6:,.0f}",
                    f"{sizing.kafka_bytes(86_400) / 1e12:,.1f}",
                ]
            ],
        ),
    ]


def _table(headings: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, cells)) for cells in zip(headings, *rows, strict=True)]
    lines = [headings, ["-" * max(width, 3) for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def _spread(values: Sequence[float], digits: int = 0) -> str:
    middle, low, high = (f"{value:,.{digits}f}" for value in (median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"
