"""From a record's bytes to a request, or to the reason why it is invalid."""

import json
from typing import Any

from pydantic import TypeAdapter, ValidationError

from toolfleet_contracts import jsontext
from toolfleet_contracts.reply import Issue
from toolfleet_contracts.request import Request
from toolfleet_contracts.words import Name

MAX_BYTES = 900_000
_LARGEST_SALVAGE = 8_000_000
_NAME: TypeAdapter[str] = TypeAdapter(Name)
_validate = Request.__pydantic_validator__.validate_python
_WORDS = {
    "missing": "is required",
    "string_type": "must be text",
    "string_too_short": "must not be empty",
    "string_too_long": "must be at most {max_length} characters long",
    "bool_type": "must be true or false",
    "int_type": "must be an integer",
    "dict_type": "must be an object",
    "literal_error": "must be {expected}",
    "greater_than_equal": "must be at least {ge}",
}


class InvalidRequest(ValueError):
    """The envelope is wrong. `readable` holds enough of it to answer, if its id and tenant could be read."""

    def __init__(self, issues: list[Issue], readable: Request | None) -> None:
        super().__init__("; ".join(map(str, issues)))
        self.issues = issues
        self.readable = readable


def decode_request(value: bytes | None, max_bytes: int = MAX_BYTES, max_depth: int = jsontext.MAX_DEPTH) -> Request:
    if not value:
        raise _whole("is empty", b"")
    if len(value) > max_bytes:
        raise _whole(f"is too large: {len(value)} bytes, and the limit is {max_bytes}", value)
    try:
        fields = jsontext.loads(value, max_depth)
    except jsontext.JsonError as error:
        raise _whole(str(error), value) from None
    if type(fields) is not dict:
        raise _whole("must be a JSON object", b"")
    try:
        request: Request = _validate(fields)
    except ValidationError as error:
        issues = [
            Issue(
                path=jsontext.pointer(problem["loc"][:1]),
                message=_WORDS[problem["type"]].format(**problem.get("ctx", {}))
                if problem["type"] in _WORDS
                else problem["msg"],
            )
            for problem in error.errors(include_input=False)
        ]
        raise InvalidRequest(issues, _readable(fields)) from None
    return request


def decode_accepted(value: bytes | None) -> Request:
    """Decodes a request that a worker has already accepted, perhaps with other limits than this process has.

    An invalid `priority` is dropped, since release 3087a57 accepted any.
    """
    try:
        return decode_request(value, len(value or b""), jsontext.ANY_DEPTH)
    except InvalidRequest as error:
        if [issue.path for issue in error.issues] != ["/priority"]:
            raise
    return Request.model_validate(jsontext.loads(value or b"", jsontext.ANY_DEPTH) | {"priority": None})


def _whole(message: str, value: bytes) -> InvalidRequest:
    # A forgiving second reading, only to learn whom to tell. Nothing that it yields is ever run.
    try:
        fields = json.loads(value[:_LARGEST_SALVAGE].decode("utf-8-sig", "surrogateescape"), strict=False)
    except (ValueError, RecursionError):
        fields = None
    return InvalidRequest([Issue(path="/", message=f"the request {message}")], _readable(fields))


def _readable(fields: Any) -> Request | None:
    if not isinstance(fields, dict):
        return None
    found: dict[str, Any] = {"tool": ""}
    for name in ("id", "tenant", "tool", "request_id", "call_id", "session_id", "user_id", "reply_to"):
        try:
            found[name] = _NAME.validate_python(fields.get(name), strict=True)
        except ValidationError:
            if name in ("id", "tenant"):
                return None
    if type(partition := fields.get("reply_partition")) is int and partition >= 0:
        found["reply_partition"] = partition
    return Request.model_construct(**found)
