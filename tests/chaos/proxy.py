"""A loopback proxy between the workers and Redis. It notes each claim, and can lose an answer or cut a worker off."""

import asyncio
import json
import math
import threading
import time
import traceback
from collections import defaultdict
from concurrent.futures import Future
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial

import hiredis

from scripts.stack.server import HOST

_TLS_HELLO = b"\x16\x03"
_CLOSING = ("claim", "record", "rest", "unstart", "wait")


@dataclass(slots=True)
class Claim:
    """From when a claim went to Redis until Redis confirmed the end of its attempt."""

    worker: int
    """Its number, as in the name of its log."""
    tenant: str
    id: str
    opened: float
    closed: float = math.inf
    token: str = ""

    @property
    def call(self):
        return self.tenant, self.id


class Proxy:
    """Each worker has a port of its own for each server and Sentinel, which is how its claims are told apart."""

    def __init__(self, redis):
        self.claims = []
        self.last_heard = {}
        """When a command of each worker last went on to Redis."""
        self.failures = []
        self._redis = redis
        self._open = {}
        self._to_lose = {}
        self._ports = {}
        self._servers = []
        self._connections = defaultdict(set)
        self._held = {}
        self._refused = set()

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

    def settings_for(self, worker):
        for target in (self._redis.primary, self._redis.replica, *self._redis.sentinels):
            listening = asyncio.start_server(partial(self._accept, worker, target.port), HOST, 0)
            self._servers.append(server := asyncio.run_coroutine_threadsafe(listening, self._loop).result())
            self._ports[worker, target.port] = server.sockets[0].getsockname()[1]
        sentinels = (f"{HOST}:{self._ports[worker, sentinel.port]}" for sentinel in self._redis.sentinels)
        return {"redis_sentinels": ",".join(sentinels)}

    def open_claims(self):
        return list(self._open.copy().values())

    def lose_answer(self, operation):
        """Hang up in place of the next answer to a script in which such an operation took effect.

        The future holds how many did.
        """
        return self._to_lose.setdefault(operation, Future())

    @contextmanager
    def holding(self, worker):
        """Nothing passes between this worker and Redis, and no connection ends. What was held arrives afterwards."""
        self._held[worker] = asyncio.Event()
        try:
            yield
        finally:
            self._loop.call_soon_threadsafe(self._held.pop(worker).set)

    @contextmanager
    def refusing(self, worker):
        """This worker's connections end, and so does each new one."""
        self._refused.add(worker)
        self._loop.call_soon_threadsafe(lambda: [each.close() for each in self._connections[worker]])
        try:
            yield
        finally:
            self._refused.remove(worker)

    async def _accept(self, worker, port, from_worker, to_worker):
        self._connections[worker].add(to_worker)
        try:
            if worker not in self._refused:
                from_redis, to_redis = await asyncio.open_connection(HOST, port)
                with closing(to_redis):
                    await self._relay(worker, from_worker, to_worker, from_redis, to_redis)
        except (OSError, EOFError, asyncio.CancelledError):
            pass
        except Exception:
            self.failures.append(f"the proxy: {traceback.format_exc()}")
        finally:
            self._connections[worker].remove(to_worker)
            to_worker.close()

    async def _relay(self, worker, from_worker, to_worker, from_redis, to_redis):
        commands, answers = hiredis.Reader(), hiredis.Reader()
        while True:
            command, _ = await _read(from_worker, commands)
            sent = time.time()
            await self._pass(worker)
            self.last_heard[worker] = time.time()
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
            elif command[:2] == [b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME"] and isinstance(answer, list):
                data = hiredis.pack_command((HOST, self._ports[worker, int(answer[1])]))
            await self._pass(worker)
            to_worker.write(data)

    async def _pass(self, worker):
        if mended := self._held.get(worker):
            await mended.wait()

    def _note(self, worker, sent, results):
        """An operation is [name, token, fingerprint, request, tenant, id, ...]."""
        for operation, result in results:
            if operation[0] == "claim" and _is_granted(result):
                if (token := operation[1]) not in self._open:
                    self._open[token] = claim = Claim(worker, *operation[4:6], sent, token=token)
                    self.claims.append(claim)
            elif operation[0] in _CLOSING and result[0] not in (b"error", b"unused"):  # noqa: SIM102
                if claim := self._open.pop(operation[1], None):
                    claim.closed = time.time()

    def _loses(self, results):
        for name in list(self._to_lose):
            if count := sum(op[0] == name and (_is_granted(r) or r == [b"recorded"]) for op, r in results):
                self._to_lose.pop(name).set_result(count)
                return True
        return False


def _is_granted(result):
    return isinstance(result, int) or result[0] == b"step"


async def _read(stream, parser):
    """The next message, and the bytes that were read for it."""
    data = b""
    while (message := parser.gets()) is False:
        if not (chunk := await stream.read(1 << 18)):
            raise EOFError
        if not data and chunk.startswith(_TLS_HELLO):  # a worker that could not start asks whether Redis wants TLS
            raise EOFError
        parser.feed(chunk)
        data += chunk
    return message, data
