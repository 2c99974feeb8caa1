"""The reply: an ok or error result, final or not."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from toolfleet_contracts.words import Name, Trust


class Issue(BaseModel):
    """One problem with a request or its arguments."""

    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)

    path: str
    """A JSON Pointer, with `/` for the whole."""
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


class Image(BaseModel):
    """A picture for the model to look at."""

    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)

    media_type: str
    data: str
    """Base64."""


class Stored(BaseModel):
    """An object in the store."""

    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)

    ref: str
    """Opaque. It works only for the tenant and the user whose call it came from."""
    bytes: int
    media_type: str
    sha256: str


class EffectRecord(BaseModel):
    """Something that a tool says it changed."""

    model_config = ConfigDict(strict=True, frozen=True)

    type: str
    resource: str
    reversible: bool = False


class Progress(BaseModel):
    """What a running handler has reported. Its text is untrusted."""

    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)

    attempt: int
    seq: int
    """Counts an attempt's updates from 1. Skip one unless its `attempt` and `seq` come after the last that you took."""
    done: int | float | None = None
    """With `total` and `message`: the latest that the handler gave."""
    total: int | float | None = None
    message: str | None = None
    output: str = ""
    """The text that the handler has put out since the update before."""


class Reply(BaseModel):
    """An answer to one request. Replies come duplicated and in any order: match on tenant, id and request_id."""

    model_config = ConfigDict(
        strict=True,
        use_attribute_docstrings=True,
        json_schema_extra={
            "if": {"properties": {"ok": {"const": False}}},
            "then": {"required": ["error"], "properties": {"error": {"type": "string"}}},
        },
    )

    v: int = 1
    id: Name
    request_id: Name
    tenant: Name
    tool: str = ""
    """Empty only when an invalid request named no tool that could be read."""
    call_id: str | None = None
    final: bool
    ok: bool
    content: Any = None
    """The tool's result, raw. Wrap it before a model sees it, unless `trust` is `trusted`."""
    trust: Trust = "untrusted"
    replayed: bool = False
    """The answer came from the ledger: no handler ran for this delivery."""
    truncated: bool = False
    """The tool succeeded, but its result was too large or not JSON, so `content` is cut or described."""
    images: list[Image] = []
    images_left_out: int = 0
    """How many more images the tool returned, which did not fit the reply or were malformed."""
    stored: Stored | None = None
    """The whole result, as JSON. `content` is then a preview of it, and `truncated` is true."""
    stored_images: list[Stored] | None = None
    """With `stored`: those of the images that were left out which are in the store."""
    user_id: SkipJsonSchema[str | None] = Field(None, exclude=True)
    """Not on the wire. The Python client notes the call's user here, so that `fetch` needs only the reply."""
    effects: list[EffectRecord] = []
    summary: str | None = None
    """The tool's own one-line account of what it did."""
    error: str | None = None
    """An error code. Tolerate codes that you do not know."""
    kind: str | None = None
    """For `failed`: `backend`, `transport` or `other`."""
    detail: str | None = None
    issues: list[Issue] = []
    retryable: bool = False
    """The same `id` with a new `request_id` is safe and may succeed."""
    retry_after_ms: int | None = None
    auth_url: str | None = None
    """With `auth_required`, or `waiting` if the next step needs it: the page on which the user signs in."""
    attempts: int | None = None
    duration_ms: float | None = None
    progress: Progress | None = None
    """Only with `in_progress`, and only if the request asked for it."""
    waiting: bool = False
    """Only with `in_progress`: the call has started, and now waits for a time or a completion, perhaps for days."""

    @model_validator(mode="after")
    def _errors_have_a_code(self) -> Self:
        if not self.ok and self.error is None:
            raise ValueError("a reply that is not ok needs an error code")
        return self

    def outranks(self, other: "Reply") -> bool:
        """Whether this reply says more than another to the same request: definite, then unknown, then not final."""
        return (self.final, self.error != "outcome_unknown") > (other.final, other.error != "outcome_unknown")
