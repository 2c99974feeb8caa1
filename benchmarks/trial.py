"""One contender draining one backlog. Imported in every contender's environment."""

import asyncio
import importlib
import json
import os
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Self

PARTITIONS = 4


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

    def expect_each_call_once(self, what: str, numbers: Iterable[int]) -> None:
        found = sorted(numbers)
        if found != list(range(self.calls)):
            sys.exit(f"expected {what} for each of {self.calls} calls; got {len(found)}, {len(set(found))} distinct")


if __name__ == "__main__":
    module, step = sys.argv[1:]
    asyncio.run(getattr(importlib.import_module(module), step)())
