"""The table of results, in Markdown."""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from statistics import median

from benchmarks.figures import Figures

HEADINGS = ["", "calls/s", "worker CPU, µs a call", "Kafka and Redis CPU, µs a call", "peak memory, MB"]


def table(results: Mapping[str, Sequence[Figures]]) -> str:
    """Medians and ranges. The first contender's rate is divided by each other's, round by round."""
    subject, own = next(iter(results.items()))
    rows = [[*HEADINGS, f"{subject}'s rate to this"]]
    for name, rounds in results.items():
        columns = zip(*map(astuple, rounds), strict=True)
        ratios = [ours.calls_per_second / theirs.calls_per_second for ours, theirs in zip(own, rounds, strict=True)]
        rows.append([name, *(_spread(column, 0) for column in columns), "" if name == subject else _spread(ratios, 2)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _spread(values: Sequence[float], digits: int) -> str:
    return f"{median(values):,.{digits}f} ({min(values):,.{digits}f} to {max(values):,.{digits}f})"
