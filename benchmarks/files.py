"""The trials of files and large results, on an S3 server."""

import hashlib
import os
import tempfile
import threading
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import psutil
from redis.asyncio import Redis

from benchmarks.contenders import WITH_FILES
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import Rig
from benchmarks.trial import Trial
from scripts.stack import S3
from toolfleet import Client, Reply

_MB = 1_000_000
_ROWS_A_MB = 10_000
_REPEATS = 5


async def through_two_tools(rig: Rig, megabytes: int) -> Figures:
    """A caller uploads a file, one tool copies it, and another hashes the copy."""
    async with _fleet(rig) as (client, worker, _):
        await _pass_on(client, 1)  # so that loading the store's library does not count
        with _growth(psutil.Process(), worker) as grown:
            began = time.monotonic()
            await _pass_on(client, megabytes)
            seconds = time.monotonic() - began
    return {"grown_mb": max(grown), "caller_mb": grown[0], "worker_mb": grown[1], "seconds": seconds}


async def stored_results(rig: Rig, megabytes: float) -> Figures:
    """Writes whose results have this size, in turn with ones of ten times the size."""
    async with _fleet(rig) as (client, _, trial):
        rows = int(megabytes * _ROWS_A_MB)
        await _export(client, 0, rows)
        times = [[await _export(client, n, size) for size in (rows, 10 * rows)] for n in range(1, _REPEATS + 1)]
        kept = await _bytes_of_calls(trial) / (2 * _REPEATS + 1)
    small, large = (median(column) for column in zip(*times, strict=True))
    return {"small_ms": small * 1000, "large_ms": large * 1000, "times": large / small, "kept_kb": kept / 1000}


@asynccontextmanager
async def _fleet(rig: Rig) -> AsyncIterator[tuple[Client, psutil.Process, Trial]]:
    ours = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        tempfile.TemporaryDirectory() as folder,
        S3(Path(folder)) as s3,
        patch.dict(os.environ, ours | s3.environment, clear=True),
    ):
        async with rig.trial("noop", 0) as trial:
            with rig.workers(WITH_FILES, trial, f"--store {s3.url} --max-result-bytes {100 * _MB}") as workers:
                await rig.joined(trial, workers)
                settings: dict[str, Any] = {"kafka": trial.kafka, "namespace": trial.namespace, "store": s3.url}
                async with Client("bench", timeout=80, **settings) as client:
                    yield client, workers.family[0], trial


async def _pass_on(client: Client, megabytes: int) -> None:
    sent, block = hashlib.sha256(), os.urandom(_MB - 8)

    def chunks() -> Iterator[bytes]:
        for n in range(megabytes):
            sent.update(chunk := n.to_bytes(8) + block)
            yield chunk

    copied = await _call(client, "copy", file=await client.upload(chunks(), name="source.bin"))
    if (await _call(client, "digest", file=copied.content)).content != sent.hexdigest():
        raise BenchError("the second tool did not get the caller's bytes")


async def _export(client: Client, first: int, rows: int) -> float:
    began = time.monotonic()
    reply = await _call(client, "export", first=first, rows=rows)
    seconds = time.monotonic() - began
    if reply.stored is None or reply.content[-1] != f"… ({rows} items in all)":
        raise BenchError(f"the result was not stored: {str(reply)[:500]}")
    return seconds


async def _bytes_of_calls(trial: Trial) -> int:
    """By their keys: over so few calls, Redis' used memory changes more for other reasons."""
    async with Redis.from_url(trial.redis) as redis:
        sizes = [await redis.memory_usage(key, samples=0) async for key in redis.scan_iter("*:call:*")]
    if not sizes:
        raise BenchError("the ledger has no calls")
    return sum(size or 0 for size in sizes)


async def _call(client: Client, tool: str, **arguments: Any) -> Reply:
    if not (reply := await client.call(tool, arguments, allow_writes=True)).ok:
        raise BenchError(f"{tool} answered {reply.error}: {reply.detail}")
    return reply


@contextmanager
def _growth(*processes: psutil.Process) -> Iterator[list[float]]:
    """How far each one's memory rose, in MB. A thread watches, since the event loop may be busy at the peak."""
    before, grown, over = [each.memory_info().rss for each in processes], [0.0] * len(processes), threading.Event()

    def watch() -> None:
        while not over.wait(0.01):
            for n, process in enumerate(processes):
                grown[n] = max(grown[n], (process.memory_info().rss - before[n]) / _MB)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield grown
    finally:
        over.set()
        watcher.join()
