"""The private servers, and the life of a trial and its workers on them."""

import asyncio
import contextlib
import os
import signal
import subprocess
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil
from aiokafka import AIOKafkaConsumer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import GroupLoadInProgressError
from redis.asyncio import Redis

from benchmarks import topics
from benchmarks.contenders import Contender
from benchmarks.figures import BenchError, Sample
from benchmarks.trial import PARTITIONS, Trial
from scripts import release, stack
from scripts.environment import ROOT, provide
from toolfleet.broker.creation import create_topics
from toolfleet.settings import Settings

QUIET_REPLIES = "replies.quiet"


class Workers:
    def __init__(self, processes: Sequence[subprocess.Popen[bytes]]) -> None:
        self._processes = processes
        self.family = [psutil.Process(process.pid) for process in processes]
        self.peak_bytes = 0

    def adopt_children(self) -> None:
        parents = self.family[: len(self._processes)]
        self.family = parents + [child for parent in parents for child in parent.children(recursive=True)]

    def drain(self) -> None:
        for process in self._processes:
            process.terminate()
            process.wait(topics.STALL_SECONDS)

    def look(self) -> None:
        """Notes their memory, and raises if one has exited."""
        for process in self._processes:
            if process.poll() is not None:
                raise BenchError(f"a worker exited with code {process.returncode}")
        self.peak_bytes = max(self.peak_bytes, sum(process.memory_info().rss for process in self.family))


class Rig:
    def __init__(self, kafka: stack.Kafka, redis: stack.Redis, folder: Path) -> None:
        self._kafka, self._redis = kafka, redis
        self._servers = [psutil.Process(server.process.pid) for server in (kafka, redis)]
        self._log = folder / "trial.log"
        self._queues: dict[tuple[str, int], dict[bytes, Any]] = {}

    @contextlib.asynccontextmanager
    async def trial(self, workload: str, calls: int) -> AsyncIterator[Trial]:
        """Fresh topics and an empty Redis. A failure inside is given the last lines that the workers wrote."""
        trial = Trial(self._kafka.bootstrap, self._redis.url, f"bench-{uuid.uuid4().hex[:8]}", workload, calls)
        self._log.write_bytes(b"")
        async with Redis.from_url(trial.redis, socket_timeout=None) as redis:
            await redis.flushall()
        settings = Settings(kafka=trial.kafka, namespace=trial.namespace)
        names = await create_topics(settings, partitions=PARTITIONS, extra=[trial.topic(QUIET_REPLIES)])
        async with AIOKafkaConsumer(bootstrap_servers=trial.kafka) as consumer:
            for name in ("calls", "replies", "audit", "overflow", QUIET_REPLIES):
                await topics.size(consumer, trial, name)  # Kafka lists a topic before its partitions can serve.
        try:
            yield trial
        except BenchError as error:
            error.add_note("\n".join(self.log_lines()[-20:]))
            raise
        finally:
            async with self._admin() as admin:  # Or writing them to disk would slow a later trial.
                await admin.delete_topics(list(names))

    def log_lines(self) -> list[str]:
        """What this trial's workers have written."""
        return self._log.read_text(errors="replace").splitlines()

    @contextlib.contextmanager
    def replica(self) -> Iterator[None]:
        self._redis.command("FLUSHALL")
        self._redis.command("CONFIG", "SET", "repl-diskless-sync-delay", 0)
        config = {"replicaof": f"127.0.0.1 {self._redis.port}"}
        with tempfile.TemporaryDirectory(dir=self._log.parent) as folder, stack.Redis(Path(folder), config):
            deadline = time.monotonic() + topics.STALL_SECONDS
            while self._redis.info("replication").get("slave0", {}).get("state") != "online":
                if time.monotonic() > deadline:
                    raise BenchError("the replica did not catch up")
                time.sleep(0.05)
            yield

    async def fill(self, contender: Contender, trial: Trial) -> None:
        if contender.queue == "kafka":
            await topics.fill(trial, topics.taskiq_message if contender.name == "taskiq" else topics.request)
            return
        # Their own clients send slowly, so each fills its queue once and later trials get a copy.
        async with Redis.from_url(trial.redis, socket_timeout=None) as redis:
            if copy := self._queues.get((contender.name, trial.calls)):
                for key, value in copy.items():
                    await redis.restore(key, 0, value)
                return
            with self._running(contender, trial, f"python -m benchmarks.contenders.{contender.name}") as process:
                if process.wait():
                    raise BenchError("its queue could not be filled")
            self._queues[contender.name, trial.calls] = {key: await redis.dump(key) async for key in redis.scan_iter()}

    @contextlib.contextmanager
    def workers(self, contender: Contender, trial: Trial, options: str = "", count: int = 1) -> Iterator[Workers]:
        command = f"{contender.commands[trial.workload]} {options}"
        with contextlib.ExitStack() as running:
            yield Workers([running.enter_context(self._running(contender, trial, command)) for _ in range(count)])

    async def joined(self, trial: Trial, workers: Workers) -> None:
        """Returns once the trial's consumer groups have settled with every worker in them."""
        deadline = time.monotonic() + topics.STALL_SECONDS
        async with self._admin() as admin:
            while time.monotonic() < deadline:
                workers.look()
                names = []
                with contextlib.suppress(GroupLoadInProgressError):  # on a broker that has had no group yet
                    names = [
                        name for name, *_ in await admin.list_consumer_groups() if name.startswith(trial.namespace)
                    ]
                groups = [(await admin.describe_consumer_groups([name]))[0].groups[0] for name in names]
                if groups and all(group[2] == "Stable" and len(group[5]) == len(workers.family) for group in groups):
                    return
                await asyncio.sleep(0.05)
        raise BenchError(f"the workers had not all joined after {topics.STALL_SECONDS} s")

    def sample(self, answered: int, workers: Workers) -> Sample:
        kafka, redis = map(_cpu_seconds, self._servers)
        return Sample(time.monotonic(), answered, sum(map(_cpu_seconds, workers.family)), kafka, redis)

    def kafka_bytes(self, trial: Trial) -> int:
        return sum(file.stat().st_size for file in self._kafka.folder.glob(f"data/{trial.namespace}.*/*.log"))

    async def redis_bytes(self) -> int:
        async with Redis.from_url(self._redis.url) as redis:
            memory = await redis.info("memory")
        return int(memory["used_memory"] - memory["mem_not_counted_for_evict"] - memory["mem_clients_normal"])

    @contextlib.asynccontextmanager
    async def _admin(self) -> AsyncIterator[AIOKafkaAdminClient]:
        admin = AIOKafkaAdminClient(bootstrap_servers=self._kafka.bootstrap)
        await admin.start()
        try:
            yield admin
        finally:
            await admin.close()

    @contextlib.contextmanager
    def _running(self, contender: Contender, trial: Trial, command: str) -> Iterator[subprocess.Popen[bytes]]:
        program, *arguments = command.split()
        programs = release.programs() if contender.environment == "release" else provide(contender.environment)
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLFLEET_", "OTEL_"))}
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                [programs / program, *arguments],
                cwd=ROOT,
                env={**inherited, **contender.variables, **trial.variables()},
                stdout=log,
                stderr=log,
                process_group=0,
            )
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # Nothing after the timed part is worth draining for.
            process.wait()


def _cpu_seconds(process: psutil.Process) -> float:
    """With its finished children, such as those that rewrite Redis' append-only file."""
    return sum(process.cpu_times()[:4])
