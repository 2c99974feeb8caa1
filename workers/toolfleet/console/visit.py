"""One request: who makes it, what it says, and what they may reach."""

import hmac
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, TypeVar

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from toolfleet.admin import Connections
from toolfleet.admin.audit import check_text
from toolfleet.admin.matching import fold
from toolfleet.admin.tokens import Token
from toolfleet.console.forms import Notice, Tone, is_local, unsealed
from toolfleet.console.render import changed, render, url
from toolfleet.errors import UsageError
from toolfleet.web import access
from toolfleet.web.bodies import read_body

MAX_BODY_BYTES = 64_000
PAGE_SIZE = 50

Row = TypeVar("Row")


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

    @property
    def form_digest(self) -> str | None:
        """The same each time that one form is posted, as by a double click. None if it has no `once` field."""
        return sha256(f"{self.here} {self.form}".encode()).hexdigest()[:32] if "once" in self.form else None

    def permit(self, tenant: str) -> str:
        return access.permit(self.token, tenant)

    def tenants(self) -> frozenset[str] | None:
        """Those that a listing is about. None is all."""
        tenant = self.query("tenant")
        return frozenset([self.permit(tenant)]) if tenant else self.token.tenants

    def typed_tenant(self) -> str:
        """The tenant as typed in the filter. A token for some tenants gets 403 if none of them starts with it."""
        typed, own = self.query("tenant") or "", self.token.tenants
        if own and typed.strip() and not any(fold(name).startswith(fold(typed)) for name in own):
            self.permit(typed)
        return typed

    def call(self) -> tuple[str, str]:
        tenant, id = self.permit(self.query("tenant") or ""), self.query("id") or ""
        check_text("the call's id", id)
        return tenant, id

    def paging(self, shown: int, *, total: int) -> dict[str, Any]:
        """What the templates need for their Previous and Next links."""

        def at(offset: int) -> str:
            return changed(self.here, offset=offset or None)

        offset = self.offset
        return {
            "first": offset + 1,
            "last": offset + shown,
            "total": total,
            "previous": at(max(0, min(offset, total) - PAGE_SIZE)) if offset else None,
            "next": at(offset + PAGE_SIZE) if offset + shown < total else None,
        }

    def page_of(self, rows: Sequence[Row]) -> tuple[Sequence[Row], dict[str, Any]]:
        """The rows from this request's offset on, and their paging."""
        shown = rows[self.offset : self.offset + PAGE_SIZE]
        return shown, self.paging(len(shown), total=len(rows))

    def window(self, rows: Sequence[Row], place_of: Callable[[Row], str]) -> tuple[Sequence[Row], dict[str, Any]]:
        """A page of rows, which are sorted by place, and its paging. Next skips nothing when earlier rows have gone."""

        def at(start: int) -> str:
            return changed(self.here, offset=None, after=place_of(rows[start - 1]) if start else None)

        after = self.query("after")
        start = min(bisect_right(rows, after, key=place_of) if after else self.offset, len(rows))
        end = min(start + PAGE_SIZE, len(rows))
        previous, following = at(max(start - PAGE_SIZE, 0)) if start else None, at(end) if end < len(rows) else None
        paging = {"first": start + 1, "last": end, "total": len(rows), "previous": previous, "next": following}
        return rows[start:end], paging

    @property
    def here(self) -> str:
        """This page with its filter and place. A link or a form passes it on as `back`."""
        return url(self.request.scope["path"], **{**self.request.query_params, "said": None})

    def back(self, otherwise: str) -> str:
        """The page that the person came from."""
        address = self.query("back") or ""
        return address if is_local(address) else otherwise

    def redirect(self, address: str, result: str | None = None, tone: Tone = "good") -> Response:
        """How a posted form ends. The page at `address` shows `result` at its top."""
        return RedirectResponse(changed(address, said=result and Notice(tone, result).sealed(self.form_key)), 303)

    def page(self, template: str, status: int = 200, /, **values: Any) -> Response:
        frame: dict[str, Any] = {"me": self.token, "form_key": self.form_key}
        frame |= {"namespace": self.connections.settings.namespace}
        frame |= {"query": self.request.query_params, "here": self.here, "back": self.back("")}
        frame |= {"said": unsealed(self.query("said") or "", self.form_key)}
        return HTMLResponse(render(template, **frame | values), status)


async def read_form(request: Request) -> QueryParams:
    """The fields of a posted form. One from another site, or another port of this host, is refused (CSRF)."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        ours = site in ("same-origin", "none")
    else:
        ours = "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")
    if not ours:
        raise HTTPException(403, "this form was posted from another site, so nothing was changed")
    return QueryParams(await read_body(request, MAX_BODY_BYTES))


def form_key(session: str) -> str:
    """The CSRF token that each form must carry. Only this session's pages have it."""
    return hmac.new(session.encode(), b"form", "sha256").hexdigest()
