"""Trials of `toolfleet gateway`: the time that it adds to a call, and its memory while requests wait."""

import asyncio
import contextlib
import re
import tempfile
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from benchmarks import topics
from benchmarks.contenders import TOOLFLEET
from benchmarks.figures import BenchError, Figures, percentile
from benchmarks.rig import Rig, Workers
from benchmarks.trial import Trial
from scripts.stack import free_port
from toolfleet import Client
from toolfleet.admin.tokens import add_token, make_token
from toolfleet.telemetry.probes import fetch

_GATEWAY = replace(TOOLFLEET, commands={"noop": "toolfleet gateway"})
_WARM_UP, _TIMED = 200, 500


@dataclass
class _Connection:
    """The least HTTP client, so that its own cost is not counted as the gateway's."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    secret: str

    def send(self, tool: str, n: int) -> None:
        body = orjson.dumps({"id": f"http-{n}", "tool": tool, "arguments": {"n": n}, "allow_writes": True})
        head = f"POST /v1/calls?wait=300 HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {self.secret}\r\n"
        self.writer.write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)

    async def expect(self, n: int) -> None:
        length = re.findall(rb"content-length: (\d+)", await self.reader.readuntil(b"\r\n\r\n"))[0]
        if (reply := orjson.loads(await self.reader.readexactly(int(length)))).get("content") != n:
            raise BenchError(f"call {n} was answered with {reply}")


@dataclass
class _Served:
    process: Workers
    port: int
    secret: str
    connections: contextlib.ExitStack

    async def connect(self) -> _Connection:
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.connections.callback(writer.close)
        return _Connection(reader, writer, self.secret)

    async def until(self, path: str, text: str) -> None:
        deadline = time.monotonic() + topics.STALL_SECONDS
        while not ((page := await fetch(f"127.0.0.1:{self.port}", path)) and text in page[1]):
            self.process.look()
            if time.monotonic() > deadline:
                raise BenchError(f"the gateway's {path} did not come to say {text!r}")
            await asyncio.sleep(0.05)
        self.process.look()


@contextlib.asynccontextmanager
async def _gateway(rig: Rig, trial: Trial) -> AsyncIterator[_Served]:
    with contextlib.ExitStack() as stack:
        file, port = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "tokens.toml", free_port()
        secret, token = make_token("bench", "caller", ["steady"], allow_writes=True)
        add_token(file, token)
        process = stack.enter_context(rig.workers(_GATEWAY, trial, f"--tokens {file} --listen 127.0.0.1:{port}"))
        served = _Served(process, port, secret, stack)
        await served.until("/readyz", "ready")
        yield served


async def added_time(rig: Rig) -> Figures:
    """Writes go one at a time, in turn through `Client.call` and through the gateway, to the same worker."""
    own: list[float] = []
    through: list[float] = []
    async with (
        rig.trial("noop", 0) as trial,
        _gateway(rig, trial) as gateway,
        Client("steady", kafka=trial.kafka, namespace=trial.namespace) as client,
    ):
        with rig.workers(TOOLFLEET, trial) as workers:
            await rig.joined(trial, workers)
            connection = await gateway.connect()
            for n in range(_WARM_UP + _TIMED):
                start = time.perf_counter()
                if not (reply := await client.call("work", {"n": n}, allow_writes=True)).ok:
                    raise BenchError(f"call {n} was answered with {reply}")
                middle = time.perf_counter()
                connection.send("work", n)
                await connection.expect(n)
                own.append((middle - start) * 1000)
                through.append((time.perf_counter() - middle) * 1000)
    client_ms, p50_ms = (percentile(trips[_WARM_UP:], 50) for trips in (own, through))
    return {"client_ms": client_ms, "p50_ms": p50_ms, "added_ms": p50_ms - client_ms}


async def waiting(rig: Rig, requests: int) -> Figures:
    """The worker starts only once the gateway says that all are waiting. Each must then get its own reply."""
    async with rig.trial("noop", 0) as trial, _gateway(rig, trial) as gateway:
        connections = []
        for n in range(requests):
            connections.append(await gateway.connect())
            connections[n].send("work", n)
        await gateway.until("/metrics", f"toolfleet_gateway_requests_waiting {requests}.0")
        with rig.workers(TOOLFLEET, trial):
            for n, connection in enumerate(connections):
                await connection.expect(n)
                gateway.process.look()
    return {"megabytes": gateway.process.peak_bytes / 1e6}
