"""Who is measured, and at which settings. Each row has a module here that runs in its environment."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from benchmarks.trial import PARTITIONS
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
    at_once: float = 1000
    """It never runs more calls than this at once."""
    same_job: bool = False
    """For a peer: whether it also validates, claims, records and audits."""
    queue: Literal["kafka", "redis"] = "kafka"
    """On Redis, its module fills the queue when run as a program."""
    answers: Literal["kafka", "redis"] = "kafka"
    """Where a result goes: a record on the replies topic, or a Redis key that ends in the call's id."""
    environment: Literal["peers", "test", "release"] = "peers"
    """The file in requirements/ that it is installed from, or the last release with the files that it had."""
    variables: Mapping[str, str] = field(default_factory=dict)


_TASKIQ = f"taskiq worker {__name__}.taskiq:broker --workers 1 --log-level WARNING"
_FASTSTREAM = f"python -m {__name__}.faststream"
_JOB = f"python -m {__name__}.faststream_job"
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
WITH_MANY_TOOLS = replace(TOOLFLEET, commands={"noop": f"toolfleet worker {__name__}.many_tools:tools"})
BEHIND_A_BREAKER = replace(TOOLFLEET, commands={"noop": f"toolfleet worker {__name__}.fragile:tools"})
IN_DOUBT = replace(TOOLFLEET, commands={"noop": f"toolfleet worker {__name__}.doubtful:tools"})
WITH_STEPS = replace(TOOLFLEET, commands={"noop": f"toolfleet worker {__name__}.stepping:tools"})
WITH_FILES = replace(TOOLFLEET, commands={"noop": f"toolfleet worker {__name__}.files:tools"})
ECHO = Contender("echo", {"noop": f"python -m {__name__}.echo"}, calls=400_000, kind="floor", environment="test")
TASKIQ = Contender(
    "taskiq",
    {
        "noop": f"{_TASKIQ} --max-async-tasks 100 --max-prefetch 1000",
        "sleep": f"{_TASKIQ} --max-async-tasks 1000 --max-prefetch 1000",
        "mix": f"{_TASKIQ} --max-async-tasks 1000 --max-prefetch 1000",
    },
    calls=50_000,
    answers="redis",
)
JOB_IN_TASKS = Contender(
    "faststream-job-tasks",
    dict.fromkeys(SECONDS, f"{_JOB} tasks 1000"),
    calls=60_000,
    commits_finished=True,
    same_job=True,
)
SMALL_BATCHES = Contender(
    "faststream-batch-1000", {"mix": f"{_FASTSTREAM} batch 1000"}, calls=10_000, kind="batch", commits_finished=True
)
DRAMATIQ = Contender(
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
)
CONTENDERS = [
    TOOLFLEET,
    RELEASE,
    Contender(
        "faststream-job-serial",
        dict.fromkeys(SECONDS, f"{_JOB} serial"),
        calls=20_000,
        commits_finished=True,
        at_once=PARTITIONS,
        same_job=True,
    ),
    JOB_IN_TASKS,
    Contender(
        "faststream-job-batch",
        {"noop": f"{_JOB} batch 1000", "sleep": f"{_JOB} batch 2500", "mix": f"{_JOB} batch"},
        calls=150_000,
        kind="batch",
        commits_finished=True,
        at_once=math.inf,
        same_job=True,
    ),
    TASKIQ,
    Contender(
        "faststream-pooled",
        {"noop": f"{_FASTSTREAM} pooled 1", "sleep": f"{_FASTSTREAM} pooled 1000", "mix": f"{_FASTSTREAM} pooled 1000"},
        calls=60_000,
    ),
    Contender(
        "faststream-batch",
        {"noop": f"{_FASTSTREAM} batch 1000", "sleep": f"{_FASTSTREAM} batch 10000", "mix": f"{_FASTSTREAM} batch"},
        calls=150_000,
        kind="batch",
        commits_finished=True,
        at_once=math.inf,
    ),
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
    DRAMATIQ,
    ECHO,
]
