"""Templates, and the headers that keep a page to itself."""

import secrets
from base64 import b64encode
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from toolfleet.admin.causes import CAUSES
from toolfleet.admin.entries import describe
from toolfleet.admin.query import OUTCOMES
from toolfleet.admin.selection import REASONS
from toolfleet.console import charts, text

_STYLE = files(__package__).joinpath("style.css").read_text(encoding="utf-8")

HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{b64encode(sha256(_STYLE.encode()).digest()).decode()}'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # under no-referrer, browsers would post our own forms with Origin: null
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def url(path: str, /, **query: Any) -> str:
    """Names travel in the query, even for a form: paths lose slashes and dots, and form fields change line ends."""
    encoded = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{encoded}" if encoded else path


def changed(address: str, /, **query: object) -> str:
    """The address with these parameters set. None removes one."""
    parts = urlsplit(address)
    return url(parts.path, **{**dict(parse_qsl(parts.query)), **query})


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=text.finalize,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(url=url, style=Markup(_STYLE), now=lambda: datetime.now(UTC), nonce=secrets.token_hex)
_templates.globals.update(changed=changed, describe=describe, CAUSES=CAUSES, OUTCOMES=OUTCOMES, REASONS=REASONS)
_FILTERS = text.advice, text.ago, text.as_json, text.clock, text.hides_text, text.preview, text.seconds_until, text.span
_templates.filters.update({show.__name__: show for show in _FILTERS}, count="{:,}".format)
_templates.filters.update(duration=text.duration, minute=text.minute)
_templates.globals.update(charts=charts.of)


def render(template: str, /, **values: Any) -> str:
    return _templates.get_template(f"{template}.html").render(values)
