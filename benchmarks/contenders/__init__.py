"""Who is measured. Each row has a module here with `async def fill()` and `async def verify()`.

`fill` writes the backlog. `verify` exits with a message unless every call got the right answer.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Contender:
    name: str
    lock: str
    """The file in requirements/ that its environment is installed from."""
    command: str
    """Serves until SIGTERM. The program is looked up in its environment."""
    answers: Literal["kafka", "redis"]
    """Where progress shows: one record on the replies topic, or one Redis key, for each call."""
    does: str
    backlog_factor: int = 1
    """For one so fast that the common backlog is gone too soon to be timed."""

    @property
    def module(self) -> str:
        return f"{__name__}.{self.name}"


CONTENDERS = [
    Contender(
        "toolfleet",
        lock="test",
        command="toolfleet worker benchmarks.contenders.toolfleet:tools",
        answers="kafka",
        does="default settings; validates, claims and records in Redis, replies, audits twice, commits finished work",
    ),
    Contender(
        "taskiq",
        lock="peer-taskiq",
        command="taskiq worker benchmarks.contenders.taskiq:broker"
        " --workers 1 --max-async-tasks 1000 --log-level WARNING",
        answers="redis",
        does="validates and stores the result in Redis; no claim or audit, and commits on a timer, finished or not",
    ),
    Contender(
        "echo",
        lock="test",
        command="python -m benchmarks.contenders.echo",
        answers="kafka",
        does="the floor: aiokafka copies each record to another topic, without parsing it or running the workload",
        backlog_factor=4,
    ),
]
