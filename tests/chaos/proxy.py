"""A loopback proxy between the workers and Redis. It notes each claim that passes, and can lose an answer."""

import asyncio
import json
import math
import threading
import time
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass

import hiredis

from scripts.stack.server import HOST


@dataclass(slots=True)
class Claim:
    """From when a claim went to Redis until Redis confirmed the end of its attempt."""

    worker: str
    """The URL through which that worker reaches Redis."""
    tenant: str
    id: str
    opened: float
    closed: float = math.inf

    @property
    def call(self):
        return self.tenant, self.id


class Proxy:
    def __init__(self, redis_port):
        self.claims = []
        self.last_heard = {}
        self._open = {}
        self._to_lose = {}
        self._redis_port = redis_port
        self._servers = []

    def __enter__(self):
        started = Future()

        async def serve():
            self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
            started.set_result(None)
            await self._stop.wait()
            for server in self._servers:
                server.close()

        self._thread = threading.Thread(target=asyncio.run, args=[serve()], name="proxy", daemon=True)
        self._thread.start()
        started.result()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def new_url(self):
        """A port for one worker, which is how its claims are told from the others'."""
        server = asyncio.run_coroutine_threadsafe(asyncio.start_server(self._accept, HOST, 0), self._loop).result()
        self._servers.append(server)
        return _url(server.sockets[0].getsockname())

    def open_claims(self):
        return list(self._open.copy().values())

    def lose_answer(self, operation):
        """Hang up in place of the next answer to a script in which such an operation took effect.

        The future holds how many did.
        """
        return self._to_lose.setdefault(operation, Future())

    async def _accept(self, from_worker, to_worker):
        with suppress(OSError, EOFError, asyncio.CancelledError), closing(to_worker):
            from_redis, to_redis = await asyncio.open_connection(HOST, self._redis_port)
            with closing(to_redis):
                await self._relay(from_worker, to_worker, from_redis, to_redis)

    async def _relay(self, from_worker, to_worker, from_redis, to_redis):
        worker, commands, answers = _url(to_worker.get_extra_info("sockname")), hiredis.Reader(), hiredis.Reader()
        while True:
            command, _ = await _read(from_worker, commands)
            self.last_heard[worker] = sent = time.time()
            is_script = command[0] in (b"EVAL", b"EVALSHA")
            operations = json.loads(command[3 + int(command[2])]) if is_script else []
            to_redis.write(hiredis.pack_command(tuple(command)))
            try:
                answer, data = await _read(from_redis, answers)
            except (OSError, EOFError):  # Redis died, and may have granted the claims first
                self._note(worker, sent, [(operation, 1) for operation in operations if operation[0] == "claim"])
                raise
            if is_script and isinstance(answer, list):
                results = list(zip(operations, answer, strict=True))
                self._note(worker, sent, results)
                if self._loses(results):
                    return
            to_worker.write(data)

    def _note(self, worker, sent, results):
        """An operation is [name, token, fingerprint, request, tenant, id, ...]. A granted claim returns a number."""
        for operation, result in results:
            if operation[0] == "claim" and isinstance(result, int):
                if operation[1] not in self._open:
                    self._open[operation[1]] = claim = Claim(worker, *operation[4:6], sent)
                    self.claims.append(claim)
            elif operation[0] in ("claim", "record", "rest", "unstart") and (
                claim := self._open.pop(operation[1], None)
            ):
                claim.closed = time.time()

    def _loses(self, results):
        for name in list(self._to_lose):
            if count := sum(op[0] == name and (isinstance(r, int) or r == [b"recorded"]) for op, r in results):
                self._to_lose.pop(name).set_result(count)
                return True
        return False


def _url(address):
    return f"redis://{address[0]}:{address[1]}/0"


async def _read(stream, parser):
    """The next message, and the bytes that were read for it."""
    data = b""
    while (message := parser.gets()) is False:
        if not (chunk := await stream.read(1 << 18)):
            raise EOFError
        parser.feed(chunk)
        data += chunk
    return message, data
