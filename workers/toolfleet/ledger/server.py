"""One Redis server: the connection to it, and the wording of its refusals."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import hiredis
import structlog
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import (
    AuthenticationError,
    ClusterCrossSlotError,
    NoPermissionError,
    NoScriptError,
    RedisError,
    ResponseError,
)
from redis.exceptions import ConnectionError as RedisConnectionError

from toolfleet import tls
from toolfleet.errors import SetupError
from toolfleet.ledger.replicas import Replicas
from toolfleet.settings import Settings, named

log = structlog.get_logger()

Address = tuple[str, int]
Command = tuple[object, ...]
ScriptCall = tuple[list[str], tuple[object, ...]]
"""A script call's keys and arguments."""

TIMEOUT_SECONDS = 3
_WAIT_MS = 250  # short, since all other operations queue behind a WAIT
FAILURES = (RedisError, OSError, TimeoutError, RuntimeError)  # uvloop raises the last on a closed connection
SCRIPT = "\n".join(
    part.read_text() for part in sorted(files(__package__).joinpath("lua").iterdir(), key=lambda part: part.name)
)
SCRIPT_SHA = sha1(SCRIPT.encode()).hexdigest()


def cause_of(error: BaseException) -> str:
    return str(error) or "no answer in time"


def spans_slots(error: BaseException) -> bool:
    """Whether a command was refused, before it ran, because its keys are in several slots."""
    return isinstance(error, ClusterCrossSlotError) or "CROSSSLOT" in str(error)


class Server:
    """The server that the Redis URL names. With `address`, the one there, using the URL's scheme and credentials."""

    def __init__(self, settings: Settings, address: Address | None = None, *, sentinel: bool = False) -> None:
        self._settings = settings
        self._sentinel = sentinel
        self.replicas = Replicas(settings.replica_wait_seconds)
        url, parts = settings.redis, urlsplit(settings.redis)
        user, at, self.name = parts.netloc.rpartition("@")
        self.name = self.name or parts.path
        self.address = address or (parts.hostname or "", parts.port or 6379)
        options: dict[str, Any] = {"username": settings.redis_username, "password": settings.redis_password}
        if address:
            self.name = f"[{address[0]}]:{address[1]}" if ":" in address[0] else f"{address[0]}:{address[1]}"
            url = parts._replace(netloc=f"{user}{at}{self.name}").geturl()
        if sentinel:
            url, options = f"{parts.scheme}://{self.name}", {"password": settings.redis_sentinel_password}
        if tls.is_on(settings, "redis"):
            ca, certificate, key = settings.redis_ca_file, settings.redis_cert_file, settings.redis_key_file
            options |= {"ssl_ca_certs": ca, "ssl_certfile": certificate, "ssl_keyfile": key}
        # No resends behind our back, and no socket timeout: on Python 3.11 it swallows cancellation.
        self.redis = Redis.from_url(url, retry=Retry(NoBackoff(), 0), socket_timeout=None, protocol=2, **options)

    async def command(self, *words: object) -> Any:
        return await self.redis.execute_command(*words)  # type: ignore[no-untyped-call]

    async def pipeline(self, commands: Sequence[Command], seconds: float = TIMEOUT_SECONDS) -> list[Any]:
        """Send commands together on one connection. Returns each one's reply, or the error that it got instead."""
        pool, replies = self.redis.connection_pool, list[Any]()
        # redis-py's own packing, a word at a time in Python, costs more than the script.
        packed = [hiredis.pack_command(words) for words in commands]  # type: ignore[arg-type]  # its stub is too narrow
        connection = None
        try:
            async with asyncio.timeout(seconds):
                connection = await pool.get_connection()  # type: ignore[no-untyped-call]
                await connection.send_packed_command(packed, check_health=False)
                for _ in commands:
                    try:
                        # Interrupted, it disconnects, so no answer is left over.
                        replies.append(await connection.read_response())
                    except ResponseError as refusal:
                        replies.append(refusal)
        except FAILURES as error:
            replies += [error] * (len(commands) - len(replies))
        finally:
            if connection:
                await pool.release(connection)
        return replies

    async def write(self, commands: Sequence[Command], *, replicated: bool) -> list[Any]:
        """As `pipeline`. With `replicated`, `replicas` then says whether they have acknowledged these commands."""
        if not (replicated and (count := self.replicas.to_ask_for(time.monotonic()))):
            return await self.pipeline(commands)
        # WAIT covers only the writes of its own connection, and does not block inside a script.
        *replies, acknowledged = await self.pipeline([*commands, ("WAIT", count, _WAIT_MS)])
        if isinstance(acknowledged, NoPermissionError) or str(acknowledged).lower().startswith("unknown command"):
            log.warning("Redis refuses WAIT, so claims do not wait for replicas", cause=str(acknowledged))
            self.replicas.cannot_wait()
        else:
            self.replicas.note_acknowledged(acknowledged if isinstance(acknowledged, int) else 0, time.monotonic())
        return replies

    async def run_scripts(self, calls: Sequence[ScriptCall], *, replicated: bool) -> list[Any]:
        """Each call's results, or its error. After a lost script or a dropped connection, it tries once more."""
        commands = [("EVALSHA", SCRIPT_SHA, len(keys), *keys, *rest) for keys, rest in calls]
        replies = await self.write(commands, replicated=replicated)
        if again := [n for n, reply in enumerate(replies) if isinstance(reply, NoScriptError | RedisConnectionError)]:
            commands = [("EVAL", SCRIPT, len(keys), *keys, *rest) for keys, rest in (calls[n] for n in again)]
            for place, reply in zip(again, await self.write(commands, replicated=replicated), strict=True):
                replies[place] = reply
        return replies

    async def prepare(self) -> None:
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await self.redis.script_load(SCRIPT)
        except FAILURES as error:
            raise await self.refusal(error) from None

    async def info(self) -> dict[str, Any]:
        """What INFO says, or nothing where it is not allowed. Managed services block CONFIG, but seldom this."""
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                return dict(await self.redis.info())
        except FAILURES:
            return {}

    async def drop_idle(self) -> None:
        with suppress(*FAILURES):
            await self.redis.connection_pool.disconnect(inuse_connections=False)

    async def close(self) -> None:
        with suppress(*FAILURES):
            await self.redis.aclose()

    async def refusal(self, error: Exception) -> SetupError:
        who = f"{'Sentinel' if self._sentinel else 'Redis'} at {self.name}"
        if isinstance(error, AuthenticationError):
            fix = f"{named('redis_password')}, {named('redis_username')} or the URL in {named('redis')}"
            return SetupError(
                f"{who} refuses the password, or the lack of one; "
                f"fix {named('redis_sentinel_password') if self._sentinel else fix}"
            )
        if isinstance(error, NoPermissionError):
            return SetupError(f"{who} says: {error}; give the user the ACL rules in docs/security.md")
        host, port = self.address
        worth_asking = tls.is_on(self._settings, "redis") or not isinstance(error, TimeoutError)
        if host and worth_asking and (fault := await tls.fault(self._settings, "redis", host, port)):
            return SetupError(f"{who} {fault}")
        where = f"address with {named('redis_sentinels')}" if self._sentinel else f"URL with {named('redis')}"
        return SetupError(
            f"cannot reach {who} ({str(error).rstrip('.') or 'no answer'}); start it, or name the right {where}"
        )
