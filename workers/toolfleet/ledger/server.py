"""One Redis server: the connection to it, and the wording of its refusals."""

import asyncio
from contextlib import suppress
from hashlib import sha1
from importlib.resources import files
from typing import Any
from urllib.parse import urlsplit

import hiredis
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import AuthenticationError, NoPermissionError, RedisError

from toolfleet import tls
from toolfleet.errors import SetupError
from toolfleet.settings import Settings, named

Address = tuple[str, int]

TIMEOUT_SECONDS = 3
FAILURES = (RedisError, OSError, TimeoutError, RuntimeError)  # the last is uvloop's word for a closed connection
SCRIPT = "\n".join(
    part.read_text() for part in sorted(files(__package__).joinpath("lua").iterdir(), key=lambda part: part.name)
)
SCRIPT_SHA = sha1(SCRIPT.encode()).hexdigest()


def cause_of(error: BaseException) -> str:
    return str(error) or "no answer in time"


class Server:
    """The one that the URL names or, with the URL's scheme and credentials, the one at `address`."""

    def __init__(self, settings: Settings, address: Address | None = None, *, sentinel: bool = False) -> None:
        self._settings = settings
        self._sentinel = sentinel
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

    async def packed_command(self, *words: object) -> Any:
        """For the batches: redis-py's own packing, a word at a time in Python, costs more than the script."""
        pool = self.redis.connection_pool
        connection = await pool.get_connection()  # type: ignore[no-untyped-call]
        try:
            packed = hiredis.pack_command(words)  # type: ignore[arg-type]  # its stub allows only one word
            await connection.send_packed_command([packed], check_health=False)
            return await connection.read_response()  # interrupted, it disconnects, so no answer is left over
        finally:
            await pool.release(connection)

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
