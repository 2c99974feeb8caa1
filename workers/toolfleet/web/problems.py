"""From an exception to the status and the words that an HTTP client gets."""

from collections.abc import Mapping
from dataclasses import dataclass

import structlog
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response

from toolfleet.admin import NotFound, Refused
from toolfleet.errors import SetupError, UsageError
from toolfleet.ledger.failures import LedgerError
from toolfleet.store.errors import StoreError

log = structlog.get_logger()

CODES = {
    400: "invalid",
    401: "unauthorized",
    403: "forbidden",
    404: "not_found",
    405: "wrong_method",
    408: "too_slow",
    409: "conflict",
    413: "too_large",
    421: "wrong_host",
    500: "internal",
    503: "unavailable",
}
_OF_THE_STORE = {"invalid": 400, "not_found": 404, "damaged": 409, "too_large": 413, "unavailable": 503}
_STATUSES = (
    (NotFound, 404),
    (Refused, 409),
    (UsageError, 400),
    (ClientDisconnect, 400),
    (SetupError, 503),
)


@dataclass(frozen=True)
class Problem:
    status: int
    detail: str
    headers: Mapping[str, str] | None = None

    def as_json(self) -> Response:
        return JSONResponse({"error": CODES[self.status], "detail": self.detail}, self.status, self.headers)


def problem_of(error: Exception, route: str) -> Problem:
    """An unexpected exception is logged, and its text is kept from the client."""
    if isinstance(error, HTTPException):
        return Problem(error.status_code, error.detail, error.headers)
    if isinstance(error, LedgerError):
        return Problem(503, f"Redis does not answer ({error})")
    if isinstance(error, StoreError):
        return Problem(_OF_THE_STORE[error.reason], str(error))
    for kind, status in _STATUSES:
        if isinstance(error, kind):
            return Problem(status, str(error))
    log.error("an HTTP request failed", path=route, exc_info=error)
    return Problem(500, "the server's log has the cause")
