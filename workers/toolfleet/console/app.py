"""The routes, the role that each needs, and the checks that every request passes."""

import hmac
import re
import time
from collections.abc import Awaitable, Callable, Collection

import structlog
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from toolfleet.admin import Connections
from toolfleet.admin.tokens import Role, Tokens
from toolfleet.console import actions, approvals, calls, holds, letters, overview, running, search, tools
from toolfleet.console.forms import Notice, Repeats
from toolfleet.console.render import HEADERS, changed, render, url
from toolfleet.console.visit import Visit, form_key, read_form
from toolfleet.web import access
from toolfleet.web.bodies import discarding_unread
from toolfleet.web.problems import problem_of

log = structlog.get_logger()

SESSION_SECONDS = 12 * 3600
_LOST = "Your session had ended, so what you submitted was not recorded. Do it again if it still applies."

ROUTES: dict[tuple[str, str], tuple[Role, Callable[[Visit], Awaitable[Response]]]] = {
    ("GET", "/"): ("viewer", overview.overview),
    ("GET", "/tools"): ("viewer", tools.listing),
    ("GET", "/activity"): ("viewer", overview.activity),
    ("GET", "/running"): ("viewer", running.listing),
    ("GET", "/cancel"): ("viewer", running.confirm),
    ("POST", "/cancel"): ("admin", running.cancel),
    ("GET", "/holds"): ("viewer", holds.listing),
    ("POST", "/pause"): ("admin", holds.pause),
    ("POST", "/resume"): ("admin", holds.resume),
    ("GET", "/approvals"): ("viewer", approvals.listing),
    ("GET", "/approval"): ("viewer", approvals.detail),
    ("POST", "/approval"): ("approver", approvals.decide),
    ("GET", "/unknown"): ("viewer", calls.unknown),
    ("POST", "/unknown"): ("admin", calls.act),
    ("GET", "/call"): ("viewer", calls.history),
    ("POST", "/resolve"): ("admin", calls.resolve),
    ("GET", "/letters"): ("viewer", letters.listing),
    ("GET", "/letter"): ("viewer", letters.detail),
    ("POST", "/letters"): ("admin", letters.act),
    ("GET", "/actions"): ("viewer", actions.listing),
    ("GET", "/action"): ("viewer", actions.show),
    ("POST", "/action"): ("admin", actions.start_or_stop),
    ("GET", "/search"): ("viewer", search.search),
    ("GET", "/session"): ("viewer", search.session),
    ("GET", "/usage"): ("viewer", search.used),
    ("GET", "/api/v1/approvals"): ("viewer", approvals.api_listing),
    ("GET", "/api/v1/approval"): ("viewer", approvals.api_detail),
    ("POST", "/api/v1/decisions"): ("approver", approvals.api_decide),
}
_TITLES = {
    400: "That cannot be done as asked",
    403: "Not allowed",
    404: "Not found",
    408: "Too slow",
    409: "Things have moved on",
    413: "Too large",
    421: "Wrong host name",
    500: "The console failed",
    503: "Out of reach",
}


def console_app(connections: Connections, tokens: Tokens, hosts: Collection[str] | None) -> ASGIApp:
    console = _Console(connections, tokens, hosts)

    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        response = await console.answer(Request(scope, receive))
        MutableHeaders(raw=response.raw_headers).update(HEADERS)
        await response(scope, receive, send)

    return discarding_unread(app)


class _Console:
    def __init__(self, connections: Connections, tokens: Tokens, hosts: Collection[str] | None) -> None:
        self._connections = connections
        self._tokens = tokens
        self._hosts = hosts
        self._repeats = Repeats()
        self._cookie = f"toolfleet-{connections.settings.namespace}"  # a host's cookies are shared by all its ports

    async def answer(self, request: Request) -> Response:
        method, path, visit = request.method.replace("HEAD", "GET"), request.scope["path"], None
        if path == "/healthz":
            return PlainTextResponse("ok\n")
        try:
            access.check_host(request, self._hosts)
            access.check_tokens(self._tokens)
            if path == "/sign-in":
                return await self._sign_in(request) if method == "POST" else _sign_in_page(request)
            if not (visit := self._identify(request)):
                return _to_sign_in(request, method, path)
            return await self._route(visit, method, path)
        except Exception as error:
            return _problem(request, visit, error)

    def _identify(self, request: Request) -> Visit | None:
        if _is_api(request):  # never by cookie, which a browser would add for any site
            return Visit(request, self._connections, access.bearer(request, self._tokens))
        session = request.cookies.get(self._cookie, "")
        token = self._tokens.find_session(session, time.time())
        return Visit(request, self._connections, token, form_key(session)) if token else None

    async def _route(self, visit: Visit, method: str, path: str) -> Response:
        if method == "POST" and not _is_api(visit.request):
            visit.form = await read_form(visit.request)
            if not hmac.compare_digest(visit.form.get("form_key", "").encode(), visit.form_key.encode()):
                raise HTTPException(403, "this form is not from your session, so it was not recorded; fill it in again")
            if path == "/sign-out":
                response = RedirectResponse("/sign-in", 303)
                response.delete_cookie(self._cookie)
                return response
        if (method, path) not in ROUTES:
            raise HTTPException(404, f"there is no {method} {path}")
        role, handler = ROUTES[method, path]
        if not visit.token.is_at_least(role):
            raise HTTPException(403, f"this needs the role {role}, and your token has {visit.token.role}")
        if form := visit.form_digest:
            return await self._repeats.answer(form, lambda: handler(visit))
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
        back = back if _is_page(back) else "/"
        if "lost" in request.query_params:
            back = changed(back, said=Notice("warn", _LOST).sealed(form_key(session)))
        response = RedirectResponse(back, 303)
        # Origin tells of TLS even when a proxy ends it. Lax, so that a link in a chat message opens signed in.
        secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
        response.set_cookie(self._cookie, session, SESSION_SECONDS, secure=secure, httponly=True, samesite="lax")
        return response


def _is_api(request: Request) -> bool:
    return bool(request.scope["path"].startswith("/api/"))


def _is_page(address: str) -> bool:
    return ("GET", address.partition("?")[0]) in ROUTES and bool(re.fullmatch(r"[!-~]+", address))


def _address(request: Request) -> str:
    return f"{request.scope['path']}?{request.scope['query_string'].decode('latin-1')}".rstrip("?")


def _page_of_form(request: Request) -> str:
    """Where a posted form can be filled in again."""
    query, referrer = request.query_params, re.sub(r"^https?://[^/]*", "", request.headers.get("referer", ""))
    call = "id" in query and url("/call", tenant=query.get("tenant"), id=query["id"])
    guesses = referrer, _address(request), call, query.get("back")
    return changed(next((guess for guess in guesses if guess and _is_page(guess)), "/"), said=None)


def _to_sign_in(request: Request, method: str, path: str) -> Response:
    if method == "POST" and path != "/sign-out":
        return RedirectResponse(url("/sign-in", next=_page_of_form(request), lost=1), 303)
    return RedirectResponse(url("/sign-in", next=_address(request) if method == "GET" and path != "/" else None), 303)


def _sign_in_page(request: Request, *, refused: bool = False) -> Response:
    query = request.query_params
    page = render("sign_in", me=None, refused=refused, back=query.get("next"), lost=query.get("lost") and 1)
    return HTMLResponse(page, 403 if refused else 200)


def _problem(request: Request, visit: Visit | None, error: Exception) -> Response:
    problem = problem_of(error, request.scope["path"])
    if _is_api(request):
        return problem.as_json()
    status, posted = problem.status, request.method == "POST"
    values = {"title": _TITLES[status], "detail": problem.detail, "outage": status == 503, "posted": posted}
    values["form_page"] = _page_of_form(request) if posted else None
    return (
        visit.page("problem", status, **values) if visit else HTMLResponse(render("problem", me=None, **values), status)
    )
