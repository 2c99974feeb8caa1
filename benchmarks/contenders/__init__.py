"""Who is measured, and at which settings. Each row has a module here that runs in its environment."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks.workloads import SECONDS


@dataclass(frozen=True)
class Contender:
    name: str
    commands: Mapping[str, str]
    """For each workload that it takes part in, the worker. The program is looked up in its environment."""
    calls: int
    """A backlog that outlasts a trial on a small machine. Where it does not, it is doubled."""
    kind: Literal["toolfleet", "per-message", "batch", "floor"] = "per-message"
    commits_finished: bool = False
    """Whether a call stays in the queue until it is done."""
    queue: Literal["kafka", "redis"] = "kafka"
    """On Redis, its module fills the queue when run as a program."""
    answers: Literal["kafka", "redis"] = "kafka"
    """Where a result goes: a record on the replies topic, or a Redis key that ends in the call's id."""
    environment: Literal["peers", "test", "release"] = "peers"
    """The file in requirements/ that it is installed from, or the last release with the files that it had."""
    variables: Mapping[str, str] = field(default_factory=dict)


_TASKIQ = f"taskiq worker {__name__}.taskiq:broker --workers 1 --log-level WARNING"
_FASTSTREAM = f"python -m {__name__}.faststream"
_CELERY = f"celery -A {__name__}.celery worker -l WARNING --without-gossip --without-mingle --without-heartbeat"
_DRAMATIQ = f"{__name__}.dramatiq --processes 1"
_PRODUCTION = (
    f"toolfleet worker {__name__}.production:tools --tracing "
    f"--policy-function {__name__}.production:decide --policy benchmarks/contenders/production.toml"
)

TOOLFLEET = Contender(
    "toolfleet",
    dict.fromkeys(SECONDS, f"toolfleet worker {__name__}.toolfleet:tools") | {"production": _PRODUCTION},
    calls=20_000,
    kind="toolfleet",
    commits_finished=True,
    environment="test",
)
RELEASE = replace(
    TOOLFLEET,
    name="release",
    commands={workload: TOOLFLEET.commands[workload] for workload in ("noop", "production")},
    environment="release",
)
ECHO = Contender("echo", {"noop": f"python -m {__name__}.echo"}, calls=400_000, kind="floor", environment="test")
SMALL_BATCHES = Contender(
    "faststream-batch-1000", {"mix": f"{_FASTSTREAM} batch 1000"}, calls=10_000, kind="batch", commits_finished=True
)
WHOLE_FETCHES = Contender(
    "faststream-batch",
    {"noop": f"{_FASTSTREAM} batch 1000", "sleep": f"{_FASTSTREAM} batch 10000", "mix": f"{_FASTSTREAM} batch"},
    calls=150_000,
    kind="batch",
    commits_finished=True,
)
CONTENDERS = [
    TOOLFLEET,
    RELEASE,
    Contender(
        "taskiq",
        {
            "noop": f"{_TASKIQ} --max-async-tasks 100 --max-prefetch 1000",
            "sleep": f"{_TASKIQ} --max-async-tasks 1000 --max-prefetch 1000",
            "mix": f"{_TASKIQ} --max-async-tasks 1000 --max-prefetch 1000",
        },
        calls=50_000,
        answers="redis",
    ),
    Contender(
        "faststream-pooled",
        {"noop": f"{_FASTSTREAM} pooled 1", "sleep": f"{_FASTSTREAM} pooled 1000", "mix": f"{_FASTSTREAM} pooled 1000"},
        calls=60_000,
    ),
    WHOLE_FETCHES,
    SMALL_BATCHES,
    Contender(
        "celery",
        {
            "noop": f"{_CELERY} --pool solo --prefetch-multiplier 1000",
            "sleep": f"{_CELERY} --pool threads --concurrency 200 --prefetch-multiplier 10",
            "mix": f"{_CELERY} --pool threads --concurrency 200 --prefetch-multiplier 10",
        },
        calls=10_000,
        commits_finished=True,
        queue="redis",
        answers="redis",
    ),
    Contender(
        "dramatiq",
        {
            "noop": f"dramatiq {_DRAMATIQ} --threads 1",
            "sleep": f"dramatiq-gevent {_DRAMATIQ} --threads 1000",
            "mix": f"dramatiq-gevent {_DRAMATIQ} --threads 1000",
        },
        calls=35_000,
        commits_finished=True,
        queue="redis",
        answers="redis",
        variables={"dramatiq_queue_prefetch": "2000"},
    ),
    ECHO,
]
