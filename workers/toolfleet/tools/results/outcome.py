"""The closed set of ways in which a request ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from toolfleet.tools.output import ToolOutput
from toolfleet.tools.pause import Pause
from toolfleet.tools.results import encoding
from toolfleet.tools.results.fault import Fault
from toolfleet.tools.text import clean
from toolfleet_contracts import ErrorCode, Issue, Trust, jsontext
from toolfleet_contracts.words import Status

MAX_DETAIL_LENGTH = 4000
NOT_FINAL = ("pending_approval", "in_progress")
_WAITING = (
    b'{"ok":false,"error":"in_progress","waiting":true,"trust":"untrusted",'
    b'"detail":"this call has started, and now waits; its final reply will follow"}'
)


@dataclass(slots=True)
class Outcome:
    body: bytes
    """One JSON object with a reply's result fields and none of its envelope."""
    status: Status
    error: str | None = None
    kind: str | None = None
    detail: str | None = None
    retryable: bool = False
    duration_ms: float | None = None
    effects: list[dict[str, Any]] = field(default_factory=list)
    summary: str | None = None
    unexpected: bool = False
    """An unexpected exception caused it. Not in the body."""
    transient: bool = False
    """A timeout or a transport failure caused it, whatever the error code. Not in the body."""
    backend_failed: bool = False
    """It counts towards the tool's breaker. Not in the body."""
    retry_after: float | None = None
    """Seconds for which to hold the tool: for this tenant or, if `shared`, for all. Not in the body."""
    shared: bool = False
    pause: Pause | None = None
    """Set if only a step has ended."""
    fault: Fault | None = None
    """The unexpected exception, for operators. Not in the body."""
    files: encoding.Files | None = None
    """The files that the body names, until they are stored."""
    stored: dict[str, Any] | None = None

    @property
    def is_passing(self) -> bool:
        """The failure is temporary: nothing happened, and the same call may succeed later."""
        return self.retryable and self.status != "unknown"

    @property
    def auth_url(self) -> str | None:
        return jsontext.loads(self.body).get("auth_url") if self.error == "auth_required" else None

    @classmethod
    def put_off(cls, cause: "Outcome") -> Self:
        """A call's next step cannot run for now."""
        detail = f"this call has started, and its next step cannot run yet: {cause.detail}"
        said = {"detail": detail} | ({"auth_url": url} if (url := cause.auth_url) else {})
        return cls(jsontext.dumps(jsontext.loads(_WAITING) | said), "not_run", "in_progress")

    @classmethod
    def waiting(cls, pause: Pause | None = None, duration_ms: float | None = None) -> Self:
        return cls(_WAITING, "not_run", "in_progress", duration_ms=duration_ms, pause=pause)

    @classmethod
    def success(cls, returned: Any, trust: Trust, attempts: int, duration_ms: float, max_bytes: int) -> Self:
        """A handler returned. Whatever it returned, the outcome is ok and its body fits."""
        files: encoding.Files = {}
        if not isinstance(returned, ToolOutput):
            content, lossy = encoding.encode_content(returned, max_bytes, files)
            body = b'{"ok":true,"content":%b,"trust":"%b","attempts":%d,"duration_ms":%b}' % (
                content,
                trust.encode(),
                attempts,
                orjson.dumps(duration_ms),
            )
            if not lossy and len(body) <= max_bytes:
                return cls(body, "success", duration_ms=duration_ms, files=files or None)
            returned = ToolOutput(returned, trust)
        tail = {"attempts": attempts, "duration_ms": duration_ms}
        body, effects, summary = encoding.fit(returned, tail, max_bytes, files)
        return cls(body, "success", duration_ms=duration_ms, effects=effects, summary=summary, files=files or None)

    @classmethod
    def cancelled_before_start(cls) -> Self:
        return cls.refusal("cancelled", "the call was cancelled before it started")

    @classmethod
    def refusal(
        cls,
        error: ErrorCode,
        detail: str,
        *,
        issues: Sequence[Issue] = (),
        retryable: bool = False,
        retry_after_ms: int | None = None,
    ) -> Self:
        """No handler started."""
        return cls.of_error("not_run", error, detail, issues=issues, retryable=retryable, retry_after_ms=retry_after_ms)

    @classmethod
    def invalid_arguments(cls, issues: Sequence[Issue]) -> Self:
        return cls.refusal("invalid_arguments", "; ".join(map(str, issues)), issues=issues)

    @classmethod
    def failure(cls, kind: str, detail: str) -> Self:
        """The tool failed and had no effect."""
        transport = kind == "transport"
        return cls.of_error("failure", "failed", detail, kind=kind, retryable=transport, transient=transport)

    @classmethod
    def auth_required(cls, url: str, why: str, attempts: int | None = None, duration_ms: float | None = None) -> Self:
        """The link is in the detail too, for callers that do not know this error and show only that."""
        status: Status = "not_run" if attempts is None else "failure"
        detail = f"{clean(why, 1000)}: {url}"
        made = cls.of_error(status, "auth_required", detail, retryable=True, attempts=attempts, duration_ms=duration_ms)
        made.body = b'%b,"auth_url":%b}' % (made.body[:-1], jsontext.dumps(url))
        return made

    @classmethod
    def unknown(cls, detail: str, *, retryable: bool) -> Self:
        """An effect may or may not have happened."""
        return cls.of_error("unknown", "outcome_unknown", detail, retryable=retryable)

    @classmethod
    def of_error(
        cls,
        status: Status,
        error: ErrorCode,
        detail: str,
        *,
        kind: str | None = None,
        issues: Sequence[Issue] = (),
        retryable: bool = False,
        retry_after_ms: int | None = None,
        attempts: int | None = None,
        duration_ms: float | None = None,
        unexpected: bool = False,
        transient: bool = False,
    ) -> Self:
        detail = clean(detail, MAX_DETAIL_LENGTH)
        fields = {
            "ok": False,
            "error": error,
            "kind": kind,
            "detail": detail,
            "trust": "untrusted",
            "issues": list(issues) or None,
            "retryable": retryable,
            "retry_after_ms": retry_after_ms,
            "attempts": attempts,
            "duration_ms": duration_ms,
        }
        body = jsontext.dumps({name: value for name, value in fields.items() if value is not None})
        return cls(
            body, status, error, kind, detail, retryable, duration_ms, unexpected=unexpected, transient=transient
        )

    @classmethod
    def from_body(cls, body: bytes) -> Self:
        """Read back a stored body. `unexpected` and `transient` are not stored, and come back false."""
        fields = jsontext.loads(body)
        error = fields.get("error")
        status: Status
        if fields["ok"]:
            status = "success"
        elif error == "outcome_unknown":
            status = "unknown"
        else:
            status = "failure" if error == "failed" or "attempts" in fields else "not_run"
        return cls(
            body,
            status,
            error,
            fields.get("kind"),
            fields.get("detail"),
            fields.get("retryable", False),
            fields.get("duration_ms"),
            fields.get("effects", []),
            fields.get("summary"),
            stored=fields.get("stored"),
        )
