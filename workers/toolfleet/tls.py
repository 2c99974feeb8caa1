"""TLS to Kafka and to Redis: which certificates to use, and why a connection fails."""

import asyncio
import ssl
from contextlib import suppress
from typing import Literal

from toolfleet.errors import UsageError
from toolfleet.settings import Settings, named

Server = Literal["kafka", "redis"]

_PROBE_SECONDS = 2
_REFUSAL_SECONDS = 0.5
_WRONG_NAME = (62, 64)  # OpenSSL's codes for a certificate of another host, or address


def is_on(settings: Settings, server: Server) -> bool:
    if server == "redis":
        return settings.redis.startswith("rediss:")
    return bool(settings.kafka_tls or settings.kafka_ca_file or settings.kafka_cert_file)


def context(settings: Settings, server: Server) -> ssl.SSLContext:
    ca, certificate, key = (getattr(settings, f"{server}_{part}_file") for part in ("ca", "cert", "key"))
    try:
        result = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise UsageError(f"{named(f'{server}_ca_file')} must name a PEM file of CAs: {error.strerror}") from None
    try:
        if certificate:
            result.load_cert_chain(certificate, key, password="")  # or OpenSSL would ask at the terminal
    except OSError as error:
        raise UsageError(
            f"{named(f'{server}_cert_file')} and {named(f'{server}_key_file')} must name a certificate and its "
            f"unencrypted key, as PEM: {error.strerror}"
        ) from None
    return result


async def fault(settings: Settings, server: Server, host: str, port: int) -> str | None:
    """What a handshake shows to be wrong, and the fix, worded to follow the server's name. It sends no secret."""
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            reader, writer = await asyncio.open_connection(host, port)
    except OSError:
        return None
    failure: OSError | None = None
    handshake_done = hung_up = False
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await writer.start_tls(context(settings, server), server_hostname=host)
        handshake_done = True
        with suppress(TimeoutError):  # in TLS 1.3, a client's certificate is refused only after the handshake
            async with asyncio.timeout(_REFUSAL_SECONDS):
                hung_up = not await reader.read(1)
    except OSError as error:
        failure = error
    finally:
        writer.transport.abort()

    alert = "ALERT" in (getattr(failure, "reason", None) or "")
    unverified = failure if isinstance(failure, ssl.SSLCertVerificationError) else None
    speaks_tls = handshake_done or alert or unverified
    if not is_on(settings, server):
        fix = f"set {named('kafka_tls')}" if server == "kafka" else f"start {named('redis')} with rediss://"
        return f"expects TLS; {fix}" if speaks_tls else None
    if not speaks_tls:
        return "does not answer in TLS; name its TLS port, or connect without TLS"
    if unverified and unverified.verify_code in _WRONG_NAME:
        return f"shows a certificate that is not for {host}; reach it by a name that the certificate has"
    if unverified:
        return (
            f"shows a certificate that is not trusted ({unverified.verify_message}); "
            f"name its CA with {named(f'{server}_ca_file')}"
        )
    if failure or hung_up:
        return f"wants a client certificate that it trusts; name one with {named(f'{server}_cert_file')}"
    return None
