"""The problems that show only when pydantic binds valid JSON to a tool's types. They never quote the value."""

import re
from collections import Counter
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from toolfleet.tools.arguments.paths import Path, leaves
from toolfleet.tools.arguments.problems import FORMAT_WORDS, Problem

_LONG_INTEGER = re.compile(rb"\d{16}")  # every integer of 15 digits is exact as a float
_SHAPE_ERROR = re.compile(r"missing|literal_error|enum|extra_forbidden|unexpected_keyword_argument|\w+_type")
_PARSING_WORDS = {
    "date_parsing": FORMAT_WORDS["date"],
    "date_from_datetime_parsing": FORMAT_WORDS["date"],
    "datetime_parsing": FORMAT_WORDS["date-time"],
    "datetime_from_date_parsing": FORMAT_WORDS["date-time"],
    "time_parsing": FORMAT_WORDS["time"],
    "time_delta_parsing": FORMAT_WORDS["duration"],
    "uuid_parsing": FORMAT_WORDS["uuid"],
    "missing": "is required",
}


def further_problems(error: ValidationError, value: Any, known: list[Problem]) -> list[Problem]:
    """Pydantic's problems, except those at, above or below a path where the schema has already found one."""
    faulty = {problem.path for problem in known}
    above = {path[:length] for path in faulty for length in range(len(path))}
    found: dict[Path, Problem] = {}
    details = error.errors(include_url=False)
    # The schema has checked the shape, so complaints about it here come from a union's other alternatives.
    beyond_shape = [detail for detail in details if not _SHAPE_ERROR.fullmatch(detail["type"])]
    for detail in beyond_shape if known or beyond_shape else details:
        path = _place(detail, value)
        if path in above or any(path[:length] in faulty for length in range(len(path) + 1)):
            continue
        # Each alternative of a union complains; the user's own words say the most.
        if path not in found or detail["type"] == "value_error":
            found[path] = Problem(path, _words(detail))
    return list(found.values())


def _place(detail: ErrorDetails, value: Any) -> Path:
    """Pydantic's location, without the names of union alternatives that it mixes in."""
    path: list[str | int] = []
    for step in detail["loc"]:
        try:
            value = value[step]
        except (LookupError, TypeError):
            continue
        path.append(step)
    return (*path, detail["loc"][-1]) if detail["type"] == "missing" else tuple(path)


def _words(detail: ErrorDetails) -> str:
    if detail["type"] in _PARSING_WORDS:
        return _PARSING_WORDS[detail["type"]]
    message = re.sub(r"^(Value error|Assertion failed), ", "", detail["msg"])
    if message.startswith(("Input should", "Decimal input should")):  # pydantic's own, which name only the rule
        return "must" + message.partition("should")[2]
    # A user's validator, or a parser that it called, may have quoted the value.
    for _, leaf in leaves(detail["input"]):
        if leaf is None or isinstance(leaf, bool):
            continue
        for text in {str(leaf), str(leaf).strip(), repr(leaf)[1:-1] if isinstance(leaf, str) else ""}:
            if len(text) > 100 and (start := message.find(text[:100])) >= 0:  # parsers cut what they quote
                message = message[:start] + "…"
            elif text and text in message:
                word = re.escape(text) if len(text) > 5 else rf"(?<!\w){re.escape(text)}(?!\w)"
                message = re.sub(word, "…", message)
    return message or "is not valid"


def rounding_problems(value: Any, text: bytes, bound: Any) -> list[Problem]:
    """The numbers in `value`, whose JSON is `text`, that may have another value in `bound`."""
    return _rounded_integers(value, bound) + _ambiguous_floats(value, bound) if _LONG_INTEGER.search(text) else []


def _rounded_integers(value: Any, bound: Any) -> list[Problem]:
    """The integers that binding turned into a float of another value."""
    made = Counter(leaf for _, leaf in leaves(bound) if isinstance(leaf, float))
    sent = [(path, leaf) for path, leaf in leaves(value) if isinstance(leaf, int | float)]
    made -= Counter(leaf for _, leaf in sent if isinstance(leaf, float))
    return [
        Problem(path, "has too many digits for a floating-point number, and would be rounded")
        for path, leaf in sent
        if (nearest := float(str(leaf)) if type(leaf) is int else leaf) != leaf and nearest in made
    ]


def _ambiguous_floats(value: Any, bound: Any) -> list[Problem]:
    """The floats that binding turned into an integer, though they are too large to say which one was written."""
    made = Counter(leaf for _, leaf in leaves(bound) if type(leaf) is int)
    made -= Counter(leaf for _, leaf in leaves(value) if type(leaf) is int)
    return [
        Problem(path, "may have been rounded; write this integer with no point or exponent")
        for path, leaf in leaves(value)
        if type(leaf) is float and abs(leaf) >= 2**53 and leaf in made and _LONG_INTEGER.search(b"%r" % leaf)
    ]
