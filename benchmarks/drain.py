"""Runs one trial: fill the backlog, start the worker, watch it drain, stop it, verify the answers."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from pathlib import Path

import psutil
from aiokafka import AIOKafkaConsumer
from redis.asyncio import Redis

from benchmarks import topics
from benchmarks.contenders import Contender
from benchmarks.figures import BenchError, Figures, Sample, steady_state
from benchmarks.trial import Trial
from scripts.environment import ROOT, provide

POLL_SECONDS = 0.04
STALL_SECONDS = 60


async def drain(contender: Contender, trial: Trial, servers: Sequence[psutil.Process], log: Path) -> Figures:
    programs = provide(contender.lock)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TOOLFLEET_")}
    environment = inherited | trial.variables()
    async with Redis.from_url(trial.redis) as redis:
        await redis.flushall()

    with log.open("wb") as output:

        def start(program: str, *arguments: str) -> subprocess.Popen[bytes]:
            command = [str(programs / program), *arguments]
            return subprocess.Popen(command, cwd=ROOT, env=environment, stdout=output, stderr=output, process_group=0)

        def step(name: str) -> None:
            with _supervised(start("python", "-m", "benchmarks.trial", contender.module, name)) as process:
                if process.wait():
                    raise BenchError(f"its {name} step failed")

        try:
            step("fill")
            async with _progress(contender, trial) as answered:
                with _supervised(start(*contender.command.split())) as worker:
                    samples = await _watch(worker, answered, trial.calls, servers)
            step("verify")
        except BenchError as error:
            tail = "\n".join(log.read_text(errors="replace").splitlines()[-20:])
            raise BenchError(f"{contender.name}: {error}. Its last output:\n{tail}") from None
    return steady_state(samples, trial.calls)


@contextlib.contextmanager
def _supervised(process: subprocess.Popen[bytes]) -> Iterator[subprocess.Popen[bytes]]:
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(30)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextlib.asynccontextmanager
async def _progress(contender: Contender, trial: Trial) -> AsyncIterator[Callable[[], Awaitable[int]]]:
    """Counts answers with one small request, without reading them, to leave the CPU to the worker."""
    if contender.answers == "redis":
        async with Redis.from_url(trial.redis) as redis:
            yield redis.dbsize
        return
    async with AIOKafkaConsumer(bootstrap_servers=trial.kafka) as consumer:

        async def replies() -> int:
            return sum((await consumer.end_offsets(topics.partitions(trial, "replies"))).values())

        yield replies


async def _watch(
    worker: subprocess.Popen[bytes],
    answered: Callable[[], Awaitable[int]],
    calls: int,
    servers: Sequence[psutil.Process],
) -> list[Sample]:
    samples: list[Sample] = []
    family: list[psutil.Process] = []
    progressed = time.monotonic()
    while not samples or samples[-1].answered < calls:
        await asyncio.sleep(POLL_SECONDS)
        count, now = await answered(), time.monotonic()
        if worker.poll() is not None:
            raise BenchError(f"the worker exited with code {worker.returncode} after {count} answers")
        if now - progressed > STALL_SECONDS:
            raise BenchError(f"no answer came for {STALL_SECONDS} s, after {count} of {calls}")
        # Sampling only on a change keeps each count close to the moment at which it was reached.
        if count > (samples[-1].answered if samples else 0):
            progressed = now
            if not family:
                parent = psutil.Process(worker.pid)
                family = [parent, *parent.children(recursive=True)]
            resident = sum(process.memory_info().rss for process in family)
            samples.append(Sample(now, count, _cpu_seconds(family), _cpu_seconds(servers), resident))
    return samples


def _cpu_seconds(processes: Sequence[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in processes)
