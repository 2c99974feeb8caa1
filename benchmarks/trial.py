"""What a worker is told about its trial. Imported in every contender's environment."""

import json
import os
from dataclasses import asdict, dataclass
from typing import Self

PARTITIONS = 4


def partition_of(n: int) -> int:
    """Takes turns, and skips one every hundred calls so that the mix's slow calls do not share a partition."""
    return (n + n // 100) % PARTITIONS


@dataclass(frozen=True)
class Trial:
    kafka: str
    redis: str
    namespace: str
    workload: str
    calls: int

    @classmethod
    def current(cls) -> Self:
        return cls(**json.loads(os.environ["BENCH_TRIAL"]))

    @property
    def results(self) -> str:
        """A Redis database for a peer's results alone, so that its size counts them."""
        return self.redis.removesuffix("/0") + "/1"

    def variables(self) -> dict[str, str]:
        return {
            "BENCH_TRIAL": json.dumps(asdict(self)),
            "TOOLFLEET_KAFKA": self.kafka,
            "TOOLFLEET_REDIS": self.redis,
            "TOOLFLEET_NAMESPACE": self.namespace,
            "TOOLFLEET_HTTP": "127.0.0.1:0",
        }

    def topic(self, name: str) -> str:
        return f"{self.namespace}.{name}"
