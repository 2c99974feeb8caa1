"""From samples to figures. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

Figures = dict[str, float]
"""What one trial measured, by name."""
Results = dict[str, list[Figures]]
"""Each trial's figures, round by round, under a name such as `noop/taskiq`."""

NEARLY_DRAINED = 0.9


class BenchError(Exception):
    """A trial gave no figure that can be trusted."""


class TooQuick(BenchError):
    """The backlog ran out before the worker could be timed."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    answered: int
    worker_cpu_seconds: float
    kafka_cpu_seconds: float
    redis_cpu_seconds: float


@dataclass(frozen=True)
class Window:
    """The stretch that is timed. It opens `lead_in` seconds after the first answer, and not before `warm_calls`.

    It closes after `seconds`, or before the backlog runs dry. Samples are taken only when answers arrive, so for a
    worker that answers in bursts both ends fall on a burst and the pause between them counts in full.
    """

    lead_in: float = 0
    seconds: float = math.inf
    shortest: float = 0.5
    warm_calls: int = 0

    def ends(self, samples: Sequence[Sample], calls: int) -> tuple[Sample, Sample] | None:
        """The first and last sample, or None while it is still open."""
        first = None
        for sample in samples:
            warm = sample.seconds >= samples[0].seconds + self.lead_in and sample.answered >= self.warm_calls
            if first is None and warm:
                first = sample
            lasted = sample.seconds - first.seconds if first else 0
            if sample.answered >= NEARLY_DRAINED * calls or lasted >= self.seconds:
                if first is None or lasted < self.shortest:
                    raise TooQuick(f"{calls} calls were answered too quickly to be timed")
                return first, sample
        return None


def between(first: Sample, last: Sample, distinct_share: float = 1) -> Figures:
    """Rate and cost from one sample to another. A repeated answer earns nothing."""
    answered = (last.answered - first.answered) * distinct_share
    return {
        "rate": answered / (last.seconds - first.seconds),
        "worker_us": (last.worker_cpu_seconds - first.worker_cpu_seconds) / answered * 1e6,
        "kafka_us": (last.kafka_cpu_seconds - first.kafka_cpu_seconds) / answered * 1e6,
        "redis_us": (last.redis_cpu_seconds - first.redis_cpu_seconds) / answered * 1e6,
    }


def percentile(values: Sequence[float], percent: int) -> float:
    """By nearest rank, so always a value that was seen."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def column(results: Results, trial: str, figure: str) -> list[float]:
    """Raises KeyError if that trial was not run."""
    return [figures[figure] for figures in results[trial]]


def ratios(results: Results, trial: str, other: str, figure: str) -> list[float]:
    """Round by round. A trial that runs only once is set against every round of the other."""
    ours, theirs = column(results, trial, figure), column(results, other, figure)
    if len(ours) == len(theirs):
        return [a / b for a, b in zip(ours, theirs, strict=True)]
    return [a / b for a in ours for b in theirs]
