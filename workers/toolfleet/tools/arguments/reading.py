"""Reading arguments as models send them, before any tool's schema is known."""

from dataclasses import dataclass
from typing import Any

from toolfleet.tools.arguments.digits import Digits, lost_digits
from toolfleet.tools.arguments.extract import Found, find_json
from toolfleet_contracts import Issue, Request
from toolfleet_contracts.identity import fingerprint
from toolfleet_contracts.jsontext import JsonError


@dataclass(slots=True)
class Arguments:
    value: dict[str, Any] | None
    """None when unreadable; `issues` then says why."""
    raw: str | None
    issues: list[Issue]
    repairs: list[str]
    source: str | None = None
    """The JSON text within `raw` that `value` was parsed from."""


def read_arguments(sent: dict[str, Any] | str, max_depth: int) -> Arguments:
    """Never raises. An object is taken as it is: its depth was checked with the request's."""
    if isinstance(sent, dict):
        return Arguments(sent, None, [], [])
    if not sent or sent.isspace():
        return Arguments({}, sent or None, [], [])
    try:
        value, repairs, source = _decode(sent, max_depth)
    except JsonError as error:
        return Arguments(None, sent, [Issue(path="/", message=str(error))], [])
    return Arguments(value, sent, [], repairs, source)


def _decode(text: str, max_depth: int) -> Found:
    value, repairs, source = find_json(text, max_depth)
    if isinstance(value, str) and (not value.strip() or "{" in value or value == "null"):
        value, inner, source = find_json(value if value.strip() else "{}", max_depth)
        repairs += ["decoded JSON that was encoded twice", *inner]
    if value is None:
        return Found({}, [*repairs, "read null as no arguments"], "{}")
    if not isinstance(value, dict):
        raise JsonError("must be a JSON object, with one property for each argument")
    return Found(value, repairs, source)


def digits_of(read: Arguments, record: bytes | None = None) -> Digits:
    """What `read.value` has rounded. Arguments that came as an object have their text in the request's `record`."""
    if read.source is not None or not record:
        return lost_digits(read.source or "")
    return {path[1:]: text for path, text in lost_digits(record.decode()).items() if path[0] == "arguments"}


def fingerprint_of(request: Request, read: Arguments | None) -> str:
    """Taken before any tool's repairs, so that a change of tools cannot turn a resend into a conflict."""
    arguments = request.arguments if read is None or read.value is None else read.value
    return fingerprint(request.tool, arguments, request.user_id, request.context)
