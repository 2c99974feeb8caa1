"""Makes aiokafka notice that a broker has refused an OAuth token."""

from typing import Any

from aiokafka import conn, errors
from aiokafka.abc import AbstractTokenProvider


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """The base of our providers. Other clients in the process see no change."""


class _Authenticator(conn.OAuthAuthenticator):  # type: ignore[misc]
    """A broker refuses a token with a challenge, which aiokafka takes for a yes.

    It would then use the connection, and get errors that look like a topic's lasting refusal of a record.
    """

    async def step(self, payload: bytes | None) -> Any:
        if payload and isinstance(self._sasl_oauth_token_provider, TokenProvider):
            raise errors.SaslAuthenticationFailed("the token was refused")
        return await super().step(payload)


def guard() -> None:
    conn.OAuthAuthenticator = _Authenticator  # aiokafka has no hook for it
