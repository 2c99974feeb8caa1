"""The closed set of ways in which a request ends."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import orjson

from toolfleet.tools.output import ToolOutput
from toolfleet.tools.results import encoding
from toolfleet_contracts import ErrorCode, Issue, Trust, jsontext
from toolfleet_contracts.words import Status

MAX_DETAIL_LENGTH = 4000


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
    """A stray exception caused it. Not in the body."""
    transient: bool = False
    """A timeout or a transport failure caused it, whatever the error code. Not in the body."""

    @classmethod
    def success(cls, returned: Any, trust: Trust, attempts: int, duration_ms: float, max_bytes: int) -> Self:
        """A handler returned. Whatever it returned, the outcome is ok and its body fits."""
        if not isinstance(returned, ToolOutput):
            content, lossy = encoding.encode_content(returned, max_bytes)
            body = b'{"ok":true,"content":%b,"trust":"%b","attempts":%d,"duration_ms":%b}' % (
                content,
                trust.encode(),
                attempts,
                orjson.dumps(duration_ms),
            )
            if not lossy and len(body) <= max_bytes:
                return cls(body, "success", duration_ms=duration_ms)
            returned = ToolOutput(returned, trust)
        body, effects, summary = encoding.fit(returned, {"attempts": attempts, "duration_ms": duration_ms}, max_bytes)
        return cls(body, "success", duration_ms=duration_ms, effects=effects, summary=summary)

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
        detail = encoding.clean(detail, MAX_DETAIL_LENGTH)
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
        )
