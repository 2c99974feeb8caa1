"""One request: who makes it, what it says, and what they may reach."""

import hmac
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from toolfleet.admin import Connections
from toolfleet.admin.audit import check_text
from toolfleet.admin.tokens import Token
from toolfleet.console.render import render, url
from toolfleet.errors import UsageError

MAX_BODY_BYTES = 64_000
PAGE_SIZE = 50


@dataclass
class Visit:
    request: Request
    connections: Connections
    token: Token
    form_key: str = ""
    form: QueryParams = field(default_factory=QueryParams)

    def query(self, name: str) -> str | None:
        return self.request.query_params.get(name) or None

    def number(self, name: str, default: int, least: int, most: int = 10**9) -> int:
        text = self.query(name) or str(default)
        if not (text.isdecimal() and len(text) <= 10 and least <= int(text) <= most):
            raise UsageError(f"{name} must be a whole number from {least} to {most}")
        return int(text)

    @property
    def offset(self) -> int:
        return self.number("offset", 0, 0)

    @property
    def note(self) -> str | None:
        return self.form.get("note", "").replace("\r\n", "\n").strip() or None

    def permit(self, tenant: str) -> str:
        """Checked before any look-up, so the refusal says nothing of what the tenant has."""
        check_text("the tenant", tenant)
        if not self.token.sees(tenant):
            raise HTTPException(403, f"your token does not cover the tenant {tenant!r}")
        return tenant

    def tenants(self) -> frozenset[str] | None:
        """Those that a listing is about. None is all."""
        tenant = self.query("tenant")
        return frozenset([self.permit(tenant)]) if tenant else self.token.tenants

    def call(self) -> tuple[str, str]:
        tenant, id = self.permit(self.query("tenant") or ""), self.query("id") or ""
        check_text("the call's id", id)
        return tenant, id

    def paging(self, shown: int, *, total: int | None = None, more: bool = False) -> dict[str, Any]:
        def at(offset: int) -> str:
            return url(self.request.url.path, **{**self.request.query_params, "offset": offset or None})

        offset = self.offset
        return {
            "first": offset + 1,
            "last": offset + shown,
            "total": total,
            "previous": at(max(0, min(offset, offset if total is None else total) - PAGE_SIZE)) if offset else None,
            "next": at(offset + PAGE_SIZE) if more or offset + shown < (total or 0) else None,
        }

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        frame = {"me": self.token, "form_key": self.form_key, "namespace": self.connections.settings.namespace}
        return HTMLResponse(render(template, query=self.request.query_params, **frame, **values), status)


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"the body may have at most {MAX_BODY_BYTES} bytes")
    return bytes(body)


async def read_form(request: Request) -> QueryParams:
    """The fields of a form that a browser did not post for another site, or another port of this host."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        ours = site in ("same-origin", "none")
    else:
        ours = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not ours:
        raise HTTPException(403, "this form was posted from another site, so nothing was changed")
    return QueryParams(await read_body(request))


def form_key(session: str) -> str:
    """What each form must carry. Only a page of this session holds it."""
    return hmac.new(session.encode(), b"form", "sha256").hexdigest()


def host_name(header: str) -> str | None:
    try:
        return urlsplit(f"//{header}").hostname
    except ValueError:
        return None
