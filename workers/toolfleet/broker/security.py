"""Signing in to Kafka, and finding out why it refuses: aiokafka reports every refusal as a failure to connect."""

import asyncio
import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

import structlog
from aiokafka import conn, errors
from aiokafka.protocol.metadata import MetadataRequest

from toolfleet import tls
from toolfleet.broker.internals import oauth
from toolfleet.errors import UsageError
from toolfleet.settings import Settings, named, split_address, split_extensions
from toolfleet.tools.loading import describe_failure, make_current_folder_importable

log = structlog.get_logger()
oauth.guard()

_PROBE_SECONDS = 3
_TOKEN_SECONDS = 5
_FAILURES = (errors.KafkaError, OSError)


class _NoToken(errors.KafkaConnectionError):  # type: ignore[misc]
    """A failure to connect, which aiokafka tries again. Any other exception would end its tasks."""


class _Tokens(oauth.TokenProvider):
    def __init__(self, hook: str | Callable[[], Any], extensions: str | None) -> None:
        self._hook = _load(hook) if isinstance(hook, str) else hook
        self._failing = self._has_worked = False
        self._extensions = split_extensions(extensions) if extensions else {}

    def extensions(self) -> dict[str, str]:
        return self._extensions

    async def token(self) -> str:
        try:
            async with asyncio.timeout(_TOKEN_SECONDS):
                token = await asyncio.to_thread(self._hook)
                token = await token if inspect.isawaitable(token) else token
        except Exception as error:
            cause = f"failed with {type(error).__name__}"  # its text may quote a secret
        else:
            if isinstance(token, str) and token.strip():
                self._failing, self._has_worked = False, True
                return token.strip()
            cause = "returned no text"
        if self._has_worked and not self._failing:  # at start-up, the SetupError reports it
            log.warning("the Kafka token hook gives no token; trying until it works", cause=cause)
        self._failing = True
        raise _NoToken(cause)


def _load(name: str) -> Callable[[], Any]:
    make_current_folder_importable()
    wrong = f"{named('kafka_token_hook')} must name a function, as module:attribute"
    if not all(part.isidentifier() for part in name.replace(":", ".", 1).split(".")) or ":" not in name:
        raise UsageError(wrong)  # not quoted: it may be the token itself
    try:
        hook: Callable[[], Any] = pkgutil.resolve_name(name)
    except Exception as error:
        raise UsageError(f"{wrong}: {describe_failure(error)}") from None
    if not callable(hook):
        raise UsageError(wrong)
    return hook


def is_secured(settings: Settings) -> bool:
    return bool(settings.kafka_sasl) or tls.is_on(settings, "kafka")


def options(settings: Settings) -> dict[str, Any]:
    chosen: dict[str, Any] = {"security_protocol": "PLAINTEXT"}
    if tls.is_on(settings, "kafka"):
        chosen = {"security_protocol": "SSL", "ssl_context": tls.context(settings, "kafka")}
    if settings.kafka_sasl:
        chosen |= {
            "security_protocol": f"SASL_{chosen['security_protocol']}",
            "sasl_mechanism": settings.kafka_sasl.upper(),
            "sasl_plain_username": settings.kafka_username,
            "sasl_plain_password": settings.kafka_password,
        }
    if settings.kafka_sasl == "oauthbearer" and settings.kafka_token_hook:
        chosen["sasl_oauth_token_provider"] = _Tokens(settings.kafka_token_hook, settings.kafka_sasl_extensions)
    return chosen


async def refusal(settings: Settings) -> str | None:
    """The cause and the fix, if a broker can be reached but refuses this client."""
    for address in settings.kafka.split(","):
        if cause := await _refusal(settings, *split_address(address)):
            return f"Kafka at {address} {cause}"
    return None


async def _refusal(settings: Settings, host: str, port: int) -> str | None:
    sasl = named("kafka_sasl")
    try:
        link = await _connect(settings, host, port)
    except _NoToken as error:
        return f"needs a token, and the hook {error.args[0]}; fix {named('kafka_token_hook')}"
    except errors.UnsupportedSaslMechanismError:
        return f"does not offer {settings.kafka_sasl} on this port; choose another with {sasl}"
    except errors.IllegalSaslStateError:
        return f"takes no SASL on this port; name its SASL port, or unset {sasl}"
    except errors.SaslAuthenticationFailed:
        return _wrong_credentials(settings)
    except _FAILURES:
        return await tls.fault(settings, "kafka", host, port)
    try:
        await link.send(MetadataRequest([]))
    except errors.KafkaConnectionError:
        # A broker tells anybody its versions, and hangs up on the next request.
        return None if settings.kafka_sasl else f"hangs up on a client that has not signed in; set {sasl}"
    except _FAILURES:
        pass
    finally:
        link.close()
    return None


def _wrong_credentials(settings: Settings) -> str:
    if settings.kafka_sasl == "oauthbearer":
        return (
            f"refuses the token; check the expiry, issuer and audience of what {named('kafka_token_hook')} returns, "
            f"and whether it needs {named('kafka_sasl_extensions')}"
        )
    return (
        f"refuses the password of {settings.kafka_username}; fix {named('kafka_username')} or {named('kafka_password')}"
    )


async def forbidden(settings: Settings, topics: list[str]) -> list[str] | None:
    """The topics on which we have no ACL, or None if no broker answers. Kafka leaves them out of its listing."""
    for address in settings.kafka.split(","):
        try:
            link = await _connect(settings, *split_address(address))
            try:
                found = await link.send(MetadataRequest(topics, allow_auto_topic_creation=False))
            finally:
                link.close()
        except _FAILURES:
            continue
        return sorted(name for code, name, *_ in found.topics if code == errors.TopicAuthorizationFailedError.errno)
    return None


async def _connect(settings: Settings, host: str, port: int) -> Any:
    return await conn.create_conn(
        host, port, client_id="toolfleet", request_timeout_ms=_PROBE_SECONDS * 1000, **options(settings)
    )
