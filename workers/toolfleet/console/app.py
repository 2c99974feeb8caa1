"""The routes, the role that each needs, and the one way in to all of them."""

import hmac
import re
import socket
import time
from collections.abc import Awaitable, Callable, Collection, Iterable
from ipaddress import ip_address

import structlog
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolfleet.admin import Connections, NotFound, Refused
from toolfleet.admin.tokens import Role, Tokens
from toolfleet.console import approvals, calls, letters, overview
from toolfleet.console.render import HEADERS, render, url
from toolfleet.console.visit import Visit, form_key, host_name, read_form
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.failures import LedgerError

log = structlog.get_logger()

SESSION_SECONDS = 12 * 3600

ROUTES: dict[tuple[str, str], tuple[Role, Callable[[Visit], Awaitable[Response]]]] = {
    ("GET", "/"): ("viewer", overview.overview),
    ("GET", "/tools"): ("viewer", overview.tools),
    ("GET", "/approvals"): ("viewer", approvals.listing),
    ("GET", "/approval"): ("viewer", approvals.detail),
    ("POST", "/approval"): ("approver", approvals.decide),
    ("GET", "/unknown"): ("viewer", calls.unknown),
    ("GET", "/call"): ("viewer", calls.history),
    ("POST", "/resolve"): ("admin", calls.resolve),
    ("GET", "/letters"): ("viewer", letters.listing),
    ("GET", "/letter"): ("viewer", letters.detail),
    ("POST", "/letters"): ("admin", letters.act),
    ("GET", "/api/v1/approvals"): ("viewer", approvals.api_listing),
    ("GET", "/api/v1/approval"): ("viewer", approvals.api_detail),
    ("POST", "/api/v1/decisions"): ("approver", approvals.api_decide),
}
_PROBLEMS = {
    400: ("invalid", "That cannot be done as asked"),
    401: ("unauthorized", "Sign in"),
    403: ("forbidden", "Not allowed"),
    404: ("not_found", "Not found"),
    409: ("conflict", "Things have moved on"),
    413: ("too_large", "Too large"),
    421: ("wrong_host", "Wrong host name"),
    500: ("internal", "The console failed"),
    503: ("unavailable", "Out of reach"),
}
_STATUSES = ((NotFound, 404), (Refused, 409), (UsageError, 400), (SetupError, 503))


def allowed_hosts(listening_on: str, named: Iterable[str]) -> frozenset[str] | None:
    """The names that requests may be addressed to. None is any.

    Another site can point a name of its own at loopback, so there only known names are served.
    """
    names = frozenset(host_name(name) or name for name in named)
    try:
        loopback = ip_address(listening_on if ":" in listening_on else socket.gethostbyname(listening_on)).is_loopback
    except (OSError, ValueError):
        loopback = True  # listening will fail, and say why
    return names | {"localhost", "127.0.0.1", "::1", listening_on.lower()} if loopback or names else None


def console_app(connections: Connections, tokens: Tokens, hosts: Collection[str] | None) -> ASGIApp:
    console = _Console(connections, tokens, hosts)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            response = await console.answer(Request(scope, receive))
            MutableHeaders(raw=response.raw_headers).update(HEADERS)
            await response(scope, receive, send)

    return app


class _Console:
    def __init__(self, connections: Connections, tokens: Tokens, hosts: Collection[str] | None) -> None:
        self._connections = connections
        self._tokens = tokens
        self._hosts = hosts
        self._cookie = f"toolfleet-{connections.settings.namespace}"  # a host's cookies are shared by all its ports

    async def answer(self, request: Request) -> Response:
        method, path, visit = request.method.replace("HEAD", "GET"), request.scope["path"], None
        if path == "/healthz":
            return PlainTextResponse("ok\n")
        try:
            if self._hosts is not None and host_name(request.headers.get("host", "")) not in self._hosts:
                raise HTTPException(421, "the console does not answer to this host name; add it with --allow-host")
            self._check_tokens()
            if path == "/sign-in":
                return await self._sign_in(request) if method == "POST" else _sign_in_page(request)
            if not (visit := self._identify(request)):
                back = f"{path}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")
                return RedirectResponse(url("/sign-in", next=back if method == "GET" and path != "/" else None), 303)
            return await self._route(visit, method, path)
        except Exception as error:
            return _problem(request, visit, error)

    def _check_tokens(self) -> None:
        try:
            self._tokens.all()
        except UsageError as error:
            if self._tokens.is_new_problem(error):
                log.error("nobody can use the console until its tokens file is fixed", cause=str(error))
            raise HTTPException(503, "the tokens file cannot be used; the console's log says why") from None

    def _identify(self, request: Request) -> Visit | None:
        if _is_api(request):  # never by cookie, which a browser would add for any site
            if not (token := self._tokens.find_bearer(request.headers.get("authorization", ""))):
                raise HTTPException(401, "send a valid token as `Authorization: Bearer TOKEN`")
            return Visit(request, self._connections, token)
        session = request.cookies.get(self._cookie, "")
        token = self._tokens.find_session(session, time.time())
        return Visit(request, self._connections, token, form_key(session)) if token else None

    async def _route(self, visit: Visit, method: str, path: str) -> Response:
        if method == "POST" and not _is_api(visit.request):
            visit.form = await read_form(visit.request)
            if not hmac.compare_digest(visit.form.get("form_key", "").encode(), visit.form_key.encode()):
                raise HTTPException(403, "this form is not from your session; open the page again and repeat it")
            if path == "/sign-out":
                response = RedirectResponse("/sign-in", 303)
                response.delete_cookie(self._cookie)
                return response
        if (method, path) not in ROUTES:
            raise HTTPException(404, f"there is no {method} {path}")
        role, handler = ROUTES[method, path]
        if not visit.token.is_at_least(role):
            raise HTTPException(403, f"this needs the role {role}, and your token has {visit.token.role}")
        return await handler(visit)

    async def _sign_in(self, request: Request) -> Response:
        secret = (await read_form(request)).get("token", "")
        token, session = (
            self._tokens.find(secret),
            self._tokens.open_session(secret, int(time.time()) + SESSION_SECONDS),
        )
        if not (token and session and token.is_at_least("viewer")):
            log.warning("a sign-in was refused", client=request.client and request.client.host)
            return _sign_in_page(request, refused=True)
        log.info("signed in", operator=token.name, role=token.role)
        back = request.query_params.get("next", "")
        ours = ("GET", back.partition("?")[0]) in ROUTES and re.fullmatch(r"[!-~]+", back)
        response = RedirectResponse(back if ours else "/", 303)
        # Origin tells of TLS even when a proxy ends it. Lax, so that a link in a chat message opens signed in.
        secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(self._cookie, session, SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
        return response


def _is_api(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/api/"))


def _sign_in_page(request: Request, *, refused: bool = False) -> Response:
    page = render("sign_in", me=None, refused=refused, back=request.query_params.get("next"))
    return HTMLResponse(page, 403 if refused else 200)


def _problem(request: Request, visit: Visit | None, error: Exception) -> Response:
    detail = str(error)
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, LedgerError):
        status, detail = 503, f"Redis does not answer ({error})"
    elif isinstance(error, ClientDisconnect):
        status = 400
    elif (status := next((status for kind, status in _STATUSES if isinstance(error, kind)), 500)) == 500:
        log.error("a request to the console failed", path=request.scope["path"], exc_info=error)
        detail = "the console's log has the cause"
    code, title = _PROBLEMS[status]
    if _is_api(request):
        challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else None
        return JSONResponse({"error": code, "detail": detail}, status, challenge)
    values = {"title": title, "detail": detail, "outage": status == 503, "posted": request.method == "POST"}
    return (
        visit.page("problem", status, **values) if visit else HTMLResponse(render("problem", me=None, **values), status)
    )
