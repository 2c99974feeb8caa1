"""Reading arguments as models send them, before any tool's schema is known."""

from dataclasses import dataclass
from typing import Any

from toolfleet.tools.arguments.extract import extract_json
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


def read_arguments(sent: dict[str, Any] | str, max_depth: int) -> Arguments:
    """Never raises. An object is taken as it is: its depth was checked with the request's."""
    if isinstance(sent, dict):
        return Arguments(sent, None, [], [])
    if not sent or sent.isspace():
        return Arguments({}, sent or None, [], [])
    try:
        value, repairs = _decode(sent, max_depth)
    except JsonError as error:
        return Arguments(None, sent, [Issue(path="/", message=str(error))], [])
    return Arguments(value, sent, [], repairs)


def _decode(text: str, max_depth: int) -> tuple[dict[str, Any], list[str]]:
    value, repairs = extract_json(text, max_depth)
    if isinstance(value, str) and (not value.strip() or "{" in value or value == "null"):
        value, inner = extract_json(value, max_depth) if value.strip() else ({}, [])
        repairs += ["decoded JSON that was encoded twice", *inner]
    if value is None:
        return {}, [*repairs, "read null as no arguments"]
    if not isinstance(value, dict):
        raise JsonError("must be a JSON object, with one property for each argument")
    return value, repairs


def fingerprint_of(request: Request, read: Arguments | None) -> str:
    """Taken before any tool's repairs, so that a change of tools cannot turn a resend into a conflict."""
    arguments = request.arguments if read is None or read.value is None else read.value
    return fingerprint(request.tool, arguments, request.user_id, request.context)
