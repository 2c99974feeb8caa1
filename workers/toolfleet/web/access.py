"""Who may come in: the host name, the bearer token and its tenants."""

import socket
from collections.abc import Collection, Iterable
from ipaddress import ip_address
from urllib.parse import urlsplit

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import Request

from toolfleet.admin.audit import check_text
from toolfleet.admin.tokens import Token, Tokens
from toolfleet.errors import UsageError

log = structlog.get_logger()


def allowed_hosts(listening_on: str, named: Iterable[str]) -> frozenset[str] | None:
    """The names that requests may be addressed to. None is any.

    On loopback only known names are served, since another site can point its own name there (DNS rebinding).
    """
    names = frozenset(_host_name(name) or name for name in named)
    try:
        loopback = ip_address(listening_on if ":" in listening_on else socket.gethostbyname(listening_on)).is_loopback
    except (OSError, ValueError):
        loopback = True  # listening will fail, and say why
    return names | {"localhost", "127.0.0.1", "::1", listening_on.lower()} if loopback or names else None


def check_host(request: Request, hosts: Collection[str] | None) -> None:
    if hosts is not None and _host_name(request.headers.get("host", "")) not in hosts:
        raise HTTPException(421, "this server does not answer to this host name; add it with --allow-host")


def check_tokens(tokens: Tokens) -> None:
    try:
        tokens.all()
    except UsageError as error:
        raise _unusable(tokens, error) from None


def bearer(request: Request, tokens: Tokens) -> Token:
    try:
        token = tokens.find_bearer(request.headers.get("authorization", ""))
    except UsageError as error:
        raise _unusable(tokens, error) from None
    if token is None:
        raise HTTPException(401, "send a valid token as `Authorization: Bearer TOKEN`", {"WWW-Authenticate": "Bearer"})
    return token


def caller(request: Request, tokens: Tokens) -> Token:
    if (token := bearer(request, tokens)).role != "caller":
        raise HTTPException(403, f"this needs the role caller, and your token has {token.role}")
    return token


def permit(token: Token, tenant: str) -> str:
    """Checked before any look-up, so the refusal says nothing of what the tenant has."""
    check_text("the tenant", tenant)
    if not token.sees(tenant):
        raise HTTPException(403, f"your token does not cover the tenant {tenant!r}")
    return tenant


def _unusable(tokens: Tokens, error: UsageError) -> HTTPException:
    if tokens.is_new_problem(error):
        log.error("nobody gets in until the tokens file is fixed", cause=str(error))
    return HTTPException(503, "the tokens file cannot be used; the server's log says why")


def _host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
