"""A schema's complaints, in words that a model can act on. They describe the rule and never quote the value."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jsonschema_rs import ValidationError

from toolfleet.tools.arguments.paths import Path, value_at
from toolfleet.tools.text import clean
from toolfleet_contracts import Issue, jsontext

MAX_ISSUES = 50
MAX_PROBLEMS = 5000
MAX_PATH_LENGTH = 200
MAX_MESSAGE_LENGTH = 400

TYPE_WORDS = {
    "string": "a string",
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}
FORMAT_WORDS = {
    "date": "must be a date such as 2030-01-31",
    "date-time": "must be a date and time such as 2030-01-31T12:00:00Z",
    "time": "must be a time such as 12:00:00",
    "duration": "must be an ISO 8601 duration such as PT1H30M",
    "uuid": "must be a UUID",
}
_SENT_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_RULE_WORDS = {
    "const": "must be {}",
    "minimum": "must be at least {}",
    "maximum": "must be at most {}",
    "exclusiveMinimum": "must be greater than {}",
    "exclusiveMaximum": "must be less than {}",
    "multipleOf": "must be a multiple of {}",
    "minLength": "must have a length of at least {}",
    "maxLength": "must have a length of at most {}",
    "minItems": "must have {} or more items",
    "maxItems": "must have {} or fewer items",
    "additionalItems": "must have {} or fewer items",
    "unevaluatedItems": "has more items than are allowed",
    "minProperties": "must have {} or more properties",
    "maxProperties": "must have {} or fewer properties",
    "uniqueItems": "must not repeat an item",
    "contains": "must have an item of the kind given under `contains`",
    "minContains": "must have {} or more items of the kind given under `contains`",
    "maxContains": "must have {} or fewer items of the kind given under `contains`",
    "pattern": "must match the pattern {}",
    "not": "must not match the schema {}",
    "falseSchema": "is not allowed",
}


@dataclass(slots=True)
class Problem:
    path: Path
    message: str
    rule: str = ""
    allowed: Sequence[Any] = ()
    """The types of a `type` rule, or the values of `enum` and `const`."""
    declared: bool = False
    """The value is a property that the schema names, not an item or an entry of a map."""


def issue_at(path: str, message: str) -> Issue:
    path = path if path.startswith("/") else f"/{path}"
    return Issue(path=clean(path, MAX_PATH_LENGTH), message=clean(message, MAX_MESSAGE_LENGTH))


def to_issues(problems: Sequence[Problem]) -> list[Issue]:
    listed = {p.path for p in problems if p.rule == "enum"}  # the allowed values say more than their type
    found = list(dict.fromkeys((p.path, p.message) for p in problems if p.rule != "type" or p.path not in listed))
    issues = [issue_at(jsontext.pointer(path), message) for path, message in found[:MAX_ISSUES]]
    if len(found) > MAX_ISSUES:
        issues[-1] = issue_at("/", "has more problems than are listed here")
    return issues


def explain(errors: Iterable[ValidationError], root: Any) -> Iterator[Problem]:
    for error in errors:
        path = path_of(error, root)
        rule, facts = error.kind.name, error.kind.as_dict()
        if rule in ("anyOf", "oneOf"):
            branches = [list(islice(explain(branch, root), MAX_PROBLEMS)) for branch in error.kind.context]  # type: ignore[attr-defined]
            problems = _closest(branches, path, root)
        elif rule == "required":
            problems = [Problem((*path, str(facts["property"])), "is required", rule)]
        elif rule in ("additionalProperties", "unevaluatedProperties"):
            what = "property" if path else "argument"
            problems = [Problem((*path, name), f"is not a known {what}", "unknown") for name in facts["unexpected"]]
        elif rule == "propertyNames":
            name: Any = error.kind.error  # type: ignore[attr-defined]
            words = _words(name.kind.name, name.kind.as_dict())
            problems = [Problem((*path, name.instance), f"has a name that {words}", rule)]
        elif rule == "type":
            problems = [_wrong_type(path, facts["types"], root)]
        else:
            allowed = facts["options"] if rule == "enum" else list(facts.values()) if rule == "const" else ()
            problems = [Problem(path, _words(rule, facts), "enum" if allowed else rule, allowed)]
        for problem in problems:
            if problem.path == path:
                problem.declared = _is_declared(error.evaluation_path, path)
        yield from problems


def _words(rule: str, facts: dict[str, Any]) -> str:
    if rule == "enum":
        return "must be one of " + ", ".join(map(_json, facts["options"]))
    if rule == "format":
        return FORMAT_WORDS.get(facts["format"], f"must be in the format {facts['format']}")
    if rule not in _RULE_WORDS:
        return f"does not meet the schema's `{rule}` rule"
    return _RULE_WORDS[rule].format(*(fact if rule == "pattern" else _json(fact) for fact in facts.values()))


def _wrong_type(path: Path, types: Sequence[str], root: Any) -> Problem:
    wanted = " or ".join(words for name, words in TYPE_WORDS.items() if name in types)
    sent = _SENT_TYPES.get(type(value_at(root, path)), "null")
    got = "a fraction" if sent == "number" and "integer" in types else TYPE_WORDS[sent]
    return Problem(path, f"must be {wanted}, not {got}", "type", types)


def _closest(branches: list[list[Problem]], path: Path, root: Any) -> list[Problem]:
    """Of a union's alternatives, the problems of the one that the value most nearly is."""
    if not all(branches):
        return [Problem(path, "matches more than one alternative, and must match exactly one")]
    right_type = [branch for branch in branches if not any(p.rule == "type" and p.path == path for p in branch)]
    if not right_type:
        types = [
            name for branch in branches for p in branch if p.rule == "type" and p.path == path for name in p.allowed
        ]
        return [_wrong_type(path, types, root)]
    tags = [[p for p in branch if p.rule == "enum" and len(p.path) <= len(path) + 1] for branch in right_type]
    for first in tags[0]:
        same = [[p for p in branch if p.path == first.path] for branch in tags]
        if len(same) > 1 and all(same):  # a tag that no alternative accepts
            options = [option for branch in same for option in branch[0].allowed]
            return [Problem(first.path, _words("enum", {"options": options}), "enum", options, first.declared)]
    return min(zip(right_type, tags, strict=True), key=lambda pair: (len(pair[1]), len(pair[0])))[0]


def path_of(error: ValidationError, value: Any) -> Path:
    """The error's true path: the library reports the key "7" as the index 7, and leaves out empty keys."""
    path: list[str | int] = []
    for step in (step for step in error.instance_path if step != ""):
        key: str | int = ""
        while key == "":
            key = _key(step, value) if isinstance(value, dict) else step
            path.append(key)
            value = value[key]
    while isinstance(value, dict) and "" in value and value != error.instance:
        path.append("")
        value = value[""]
    return tuple(path)


def _key(step: str | int, fields: dict[str, Any]) -> str:
    if str(step) in fields:
        return str(step)
    return next((key for key in fields if re.fullmatch(rf"\+?0*{step}", key)), "") if isinstance(step, int) else ""


def _is_declared(route: Sequence[str | int], path: Path) -> bool:
    steps, last = iter(route), None
    for keyword in steps:
        if keyword in ("properties", "patternProperties", "dependentSchemas", "dependencies"):
            next(steps, None)  # a name, which may look like a keyword
        if keyword in ("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"):
            last = keyword
    return last == "properties" and bool(path) and isinstance(path[-1], str)


def _json(value: Any) -> str:
    return jsontext.dumps(value).decode()
