"""Trials of an operator's commands on a large incident and a long audit trail. Each is timed whole, with its start."""

import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime
from typing import NamedTuple

import orjson
import psutil
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from benchmarks import answers, topics
from benchmarks.contenders import IN_DOUBT
from benchmarks.figures import BenchError, Figures
from benchmarks.rig import Rig
from benchmarks.trial import PARTITIONS, Trial
from toolfleet.broker.writer import key_hash

TENANTS = 100
_DAY_MS = 86_400_000
_SESSION, _SESSION_CALLS, _SESSION_TENANT = "the-wanted-session", 20, 7
_DISTINCT = 20_000


class _Ran(NamedTuple):
    lines: list[bytes]
    milliseconds: float
    megabytes: float


async def resolve(rig: Rig, calls: int) -> Figures:
    """A worker leaves the calls unknown, and one command resolves them all."""
    async with rig.trial("noop", calls) as trial, AIOKafkaConsumer(bootstrap_servers=trial.kafka) as consumer:
        await topics.fill(trial, lambda n: topics.request(n, f"tenant-{n % TENANTS}"))
        with rig.workers(IN_DOUBT, trial, "--log-level error") as workers:
            async with asyncio.timeout(10 * topics.STALL_SECONDS), answers.counting(IN_DOUBT, trial) as count:
                while await count() < calls:
                    workers.look()
                    await asyncio.sleep(0.2)
            workers.drain()
        before = await topics.size(consumer, trial, "audit")
        ran = await _command(trial, "calls", "resolve", "--tool", "work", "--not-applied", "--yes")
        audited = await topics.size(consumer, trial, "audit") - before
        left = len((await _command(trial, "calls", "list", "--json")).lines)
    if (len(ran.lines), audited, left) != (calls, calls, 0):
        raise BenchError(f"of {calls:,} calls, {len(ran.lines):,} were resolved, {audited:,} audited and {left:,} left")
    return {"took_ms": ran.milliseconds, "megabytes": ran.megabytes}


async def session(rig: Rig, entries: int, compression: str | None = None) -> Figures:
    """The trail covers a day, and the session is in its first hour. It is compressed only to spare the disk."""
    async with rig.trial("noop", entries) as trial:
        await _fill_trail(trial, compression)
        patient = "--seconds", "600", "--json"
        ran = await _command(trial, "session", _SESSION, "--tenant", f"tenant-{_SESSION_TENANT}", *patient)
        anywhere = None if compression else await _command(trial, "search", "--session", _SESSION, *patient)
    for each in filter(None, (ran, anywhere)):
        if sorted(orjson.loads(line)["id"] for line in each.lines) != sorted(map(_wanted_id, range(_SESSION_CALLS))):
            raise BenchError(f"it printed {len(each.lines)} calls, and not the session's {_SESSION_CALLS}")
    figures = {"took_ms": ran.milliseconds, "megabytes": ran.megabytes}
    return figures | {"anywhere_ms": anywhere.milliseconds} if anywhere else figures


def _wanted_id(number: int) -> str:
    return f"{_SESSION}/{number}"


def _entry(tenant: int, session: str, id: str, milliseconds: int, *, ended: bool) -> topics.Message:
    """As a worker writes it."""
    fields = {"v": 1, "tenant": f"tenant-{tenant}", "id": id, "request_id": id, "session_id": session}
    fields |= {"user_id": f"user-{tenant}", "user_request": "Send the invoice again", "tool": "work", "effect": "write"}
    fields |= {"arguments": {"n": milliseconds}, "raw": None, "fingerprint": os.urandom(16).hex()}
    fields |= {"phase": "outcome" if ended else "proposed", "status": "success" if ended else "not_run", "error": None}
    fields |= {"duration_ms": 1.5 if ended else None, "effects": [], "summary": "work succeeded" if ended else None}
    fields |= {"token": os.urandom(8).hex(), "time": datetime.fromtimestamp(milliseconds / 1000, UTC)}
    fields |= {"authorization": "automatic", "policy_reason": None, "approver": None}
    key = f"tenant-{tenant}".encode()
    return key_hash(key) % PARTITIONS, key, orjson.dumps(fields)


async def _fill_trail(trial: Trial, compression: str | None) -> None:
    """The other sessions' entries recur, so that writing them does not take longer than the trial."""
    topic, began = trial.topic("audit"), int(time.time() * 1000) - _DAY_MS
    others = [
        _entry(n // 2 % TENANTS, f"s-{n // 40}", f"call-{n // 2}", began, ended=n % 2 == 1) for n in range(_DISTINCT)
    ]
    wanted = {}
    for step in range(2 * _SESSION_CALLS):
        n = trial.calls // 50 + step * (trial.calls // 5000)
        at = began + n * _DAY_MS // trial.calls
        wanted[n] = _entry(_SESSION_TENANT, _SESSION, _wanted_id(step // 2), at, ended=step % 2 == 1)
    options = {"bootstrap_servers": trial.kafka, "max_batch_size": 64 << 10, "compression_type": compression}
    async with AIOKafkaProducer(**options) as producer:
        batches, sent = [producer.create_batch() for _ in range(PARTITIONS)], []
        for n in range(trial.calls):
            partition, key, value = wanted.get(n) or others[n % _DISTINCT]
            while batches[partition].append(key=key, value=value, timestamp=began + n * _DAY_MS // trial.calls) is None:
                sent.append(await producer.send_batch(batches[partition], topic, partition=partition))
                batches[partition] = producer.create_batch()
        sent += [await producer.send_batch(batch, topic, partition=number) for number, batch in enumerate(batches)]
        await asyncio.gather(*sent)


async def _command(trial: Trial, *arguments: str) -> _Ran:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("TOOLFLEET_", "OTEL_"))}
    command, began, peak = [sys.executable, "-m", "toolfleet", *arguments], time.monotonic(), 0
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
        with subprocess.Popen(command, env=inherited | trial.variables(), stdout=out, stderr=errors) as process:
            watched = psutil.Process(process.pid)
            while process.poll() is None:
                with contextlib.suppress(psutil.Error):
                    peak = max(peak, watched.memory_info().rss)
                await asyncio.sleep(0.02)
        seconds = time.monotonic() - began
        if process.returncode:
            errors.seek(0)
            raise BenchError(f"toolfleet {arguments[0]} failed: {errors.read()[-2000:].decode(errors='replace')}")
        out.seek(0)
        return _Ran(out.readlines(), seconds * 1000, peak / 1e6)
