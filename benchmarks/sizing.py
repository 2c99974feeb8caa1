"""What a fleet needs for a given rate, calculated from the measured cost of one call. No I/O."""

from dataclasses import dataclass
from math import ceil

from benchmarks.figures import Figures
from toolfleet.settings import Settings

RATE = 100_000
BUSY = 0.7
"""The share of a core, or of a worker's slots, that is planned for."""
SHARD_BYTES = 25e9
SLOTS: int = Settings.model_fields["concurrency"].default


@dataclass(frozen=True)
class Sizing:
    cost: Figures

    def cores(self, program: str) -> int:
        return ceil(RATE * self.cost[f"{program}_us"] / 1e6 / BUSY)

    def workers(self, call_seconds: float) -> int:
        return max(self.cores("worker"), ceil(RATE * call_seconds / SLOTS / BUSY))

    def partitions(self, call_seconds: float) -> int:
        """Two for each worker, so that the fleet can double."""
        return 2 * self.workers(call_seconds)

    def redis_bytes(self, retention_seconds: float) -> float:
        return RATE * retention_seconds * self.cost["redis_bytes"]

    def shards(self, retention_seconds: float) -> int:
        return max(self.cores("redis"), ceil(self.redis_bytes(retention_seconds) / SHARD_BYTES))

    def kafka_bytes(self, seconds: float) -> float:
        return RATE * seconds * self.cost["kafka_bytes"]
