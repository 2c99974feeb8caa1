"""From a query or a body to what the routes work with. No I/O."""

import hmac
import sys
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.datastructures import QueryParams

from toolfleet.errors import UsageError
from toolfleet_contracts import Request, jsontext
from toolfleet_contracts.decode import InvalidRequest, decode_request
from toolfleet_contracts.providers import Provider
from toolfleet_contracts.words import Name

LONGEST_WAIT = 3600
DEFAULT_WAIT = 30
SET_BY_THE_GATEWAY = ("reply_to", "reply_partition", "keep", "progress")

Wait = Annotated[float, Field(ge=0, le=LONGEST_WAIT, allow_inf_nan=False)]
M = TypeVar("M", bound=BaseModel)


class Query(BaseModel):
    # A misspelt user_id would otherwise look like a call that does not exist.
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


class Succeeded(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)

    result: Any
    """The `content` of the call's reply."""


class Failed(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", use_attribute_docstrings=True)

    error: Annotated[str, Field(min_length=1)]
    """What went wrong."""
    applied: bool | None = None
    """False if the work is known to have had no effect. Otherwise an effectful call is `outcome_unknown`."""


class SendQuery(Query):
    wait: Wait | None = None
    """Seconds to wait for the final reply: by default 30, or 3600 for a stream."""


class UserQuery(Query):
    tenant: Name | None = None
    """May be left out if the token has only one."""
    user_id: str | None = None
    """As in the request."""


class CallQuery(UserQuery):
    id: Name
    wait: Wait = 0
    """Seconds to wait for the call to finish."""


class ToolsQuery(UserQuery):
    allow_writes: bool | None = None
    """Whether to list the tools that change things. By default, if the token allows them."""
    provider: Provider | None = None
    """Give the tools as that API's `tools` parameter takes them."""


class UploadQuery(UserQuery):
    name: Annotated[str, Field(min_length=1)]
    """The file's name: up to 255 bytes of printable text, with no slash."""
    media_type: str | None = None
    """Such as application/pdf, with no parameters. By default, it follows from the name."""


class DownloadQuery(UserQuery):
    ref: str
    """Of a file, a stored result or a stored image."""


def read_query(model: type[M], query: QueryParams) -> M:
    if repeated := [name for name in model.model_fields if len(query.getlist(name)) > 1]:
        raise UsageError(f"{repeated[0]}: is given more than once")
    return _validated(model, dict(query))


def read_completion(body: bytes, max_depth: int) -> Succeeded | Failed:
    fields = _read_object(body, max_depth)
    if ("result" in fields) == ("error" in fields):
        raise UsageError('the body must be {"result": ...}, or {"error": "what went wrong"}')
    return _validated(Succeeded, fields) if "result" in fields else _validated(Failed, fields)


def _validated(model: type[M], fields: dict[str, Any]) -> M:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        words = {"missing": "is required", "extra_forbidden": f"is not one of {', '.join(model.model_fields)}"}
        problems = (
            f"{e['loc'][0]}: {words.get(e['type']) or e['msg'].replace('Input should', 'must')}" for e in error.errors()
        )
        raise UsageError("; ".join(problems)) from None


def _read_object(body: bytes, max_depth: int) -> dict[str, Any]:
    try:
        fields = jsontext.loads(body, max_depth)
    except jsontext.JsonError as error:
        raise UsageError(f"the body {error}") from None
    if not isinstance(fields, dict):
        raise UsageError("the body must be a JSON object")
    return fields


def read_request(body: bytes, max_depth: int, default_tenant: str | None, secret: str) -> Request:
    fields = {name: value for name, value in _read_object(body, max_depth).items() if name not in SET_BY_THE_GATEWAY}
    if fields.get("tenant") is None:
        fields["tenant"] = default_tenant
    value = jsontext.dumps(fields)
    if fields.get("request_id") is None:
        # A blind resend must be the same request. A different call under the same id must not be, or each would get
        # the other's reply. Keyed, since the audit trail shows it, and the arguments may hold a guessable secret.
        fields["request_id"] = hmac.new(secret.encode(), value, "sha256").hexdigest()[:32]
    try:
        return decode_request(jsontext.dumps(fields), sys.maxsize, max_depth)
    except InvalidRequest as error:
        raise UsageError(str(error)) from None
