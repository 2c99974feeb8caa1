"""From samples of a drain to figures. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass


class BenchError(Exception):
    """A trial gave no figure that can be trusted."""


@dataclass(frozen=True)
class Sample:
    seconds: float
    answered: int
    worker_cpu_seconds: float
    servers_cpu_seconds: float
    resident_bytes: int


@dataclass(frozen=True)
class Figures:
    calls_per_second: float
    worker_cpu_microseconds: float
    servers_cpu_microseconds: float
    peak_megabytes: float


def steady_state(samples: Sequence[Sample], calls: int) -> Figures:
    """Times the stretch from 10% to 90% answered.

    That leaves out start-up and the group join. The pipeline is full at both ends, so work that a batching
    worker does ahead of its first reply is not had for free.
    """
    first, last = (next(sample for sample in samples if sample.answered >= share * calls) for share in (0.1, 0.9))
    answered = last.answered - first.answered
    if answered < calls / 4:
        raise BenchError(f"{calls} calls were answered too quickly to be timed: raise --calls")
    return Figures(
        calls_per_second=answered / (last.seconds - first.seconds),
        worker_cpu_microseconds=(last.worker_cpu_seconds - first.worker_cpu_seconds) / answered * 1e6,
        servers_cpu_microseconds=(last.servers_cpu_seconds - first.servers_cpu_seconds) / answered * 1e6,
        peak_megabytes=max(sample.resident_bytes for sample in samples) / 1e6,
    )
