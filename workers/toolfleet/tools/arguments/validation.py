"""Checking a JSON value against a JSON Schema, repairing only the mistakes that have one possible meaning."""

import json
import re
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jsonschema_rs
import pydantic_core
import structlog

from toolfleet.telemetry.logs import redacted
from toolfleet.tools.arguments import extract
from toolfleet.tools.arguments.digits import Digits, lost_digits
from toolfleet.tools.arguments.paths import Path, value_at
from toolfleet.tools.arguments.problems import MAX_ISSUES, MAX_PROBLEMS, Problem, explain, issue_at, to_issues
from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts import Issue, jsontext

log = structlog.get_logger()
_MAX_REPAIR_ROUNDS = 8  # each unwrapped string can reveal more
_SCALAR = re.compile(r"true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_KINDS = {dict: "object", list: "array", bool: "boolean", int: "number", float: "number"}


@dataclass(slots=True)
class Checked:
    issues: list[Issue]
    repairs: list[str]
    value: dict[str, Any]
    """The JSON value after repairs."""
    bound: Any
    """What the handler receives. It shares nothing with `value`, and is None when there are issues."""
    respelled: bool = False
    """`value` has a Decimal as text, because a float would round the number that was sent."""


class Validator:
    """Validates against a raw JSON Schema. As the standard has it, `format` is a note and not a rule."""

    __slots__ = ("_compiled", "schema")

    @property
    def has_decimals(self) -> bool:
        """Whether `validate` has any use for `digits`."""
        return False

    @property
    def takes_files(self) -> bool:
        return False

    def __init__(self, schema: dict[str, Any], **compile_options: Any) -> None:
        if not isinstance(schema, dict):
            raise DefinitionError(f"the schema is a {type(schema).__name__}; pass a dict or a pydantic model class")
        try:
            self.schema: dict[str, Any] = json.loads(json.dumps(schema, allow_nan=False))
        except (TypeError, ValueError) as error:
            raise DefinitionError(f"the schema is not JSON ({error}); use only JSON values in it") from None
        try:
            options: dict[str, Any] = {"validate_formats": False, **compile_options}
            self._compiled = jsonschema_rs.validator_for(self.schema, offline=True, **options)
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            where = jsontext.pointer(getattr(error, "instance_path", ()))
            raise DefinitionError(
                f"the schema is invalid at {where}: {getattr(error, 'message', error)}; "
                "use standard JSON Schema whose references all point inside it"
            ) from None

    def validate(
        self, value: dict[str, Any], max_depth: int = jsontext.MAX_DEPTH, digits: Digits | None = None
    ) -> Checked:
        """Never raises, and never changes `value`. `digits` has the text of the numbers that parsing it rounded."""
        repairs: list[str] = []
        problems: list[Problem] = []
        try:
            if not self._compiled.is_valid(value):
                value, problems, repairs = self._repair(value, max_depth, digits := dict(digits or {}))
            exact = self._with_exact_decimals(value, digits) if digits and not problems else value
            bound = self._bind(exact, problems)
        except BaseException as error:  # users' validators run in here, and a sys.exit() must not end the worker
            if isinstance(error, KeyboardInterrupt):
                raise
            log.error("validation raised an unexpected exception", **redacted(exc_info=error))
            issues = [*to_issues(problems)[: MAX_ISSUES - 1], issue_at("/", "could not be validated")]
            return Checked(issues, repairs, value, None)
        if problems:
            return Checked(to_issues(problems), repairs, value, None)
        return Checked([], repairs, exact, bound, exact is not value)

    def _with_exact_decimals(self, value: dict[str, Any], digits: Digits) -> dict[str, Any]:
        return value

    def _bind(self, value: dict[str, Any], problems: list[Problem]) -> Any:
        """What the handler receives. Adds to `problems` any that only binding can find."""
        return None if problems else copy_of(value)

    def _problems(self, value: Any) -> list[Problem]:
        return list(islice(explain(self._compiled.iter_errors(value), value), MAX_PROBLEMS))

    def _repair(
        self, value: dict[str, Any], max_depth: int, digits: Digits
    ) -> tuple[dict[str, Any], list[Problem], list[str]]:
        # Only what the schema has refused is touched, so a valid value always arrives as it was sent.
        value = copy_of(value)
        done: dict[Path, str] = {}
        nulls: dict[Path, Problem] = {}
        problems = self._problems(value)
        for _ in range(_MAX_REPAIR_ROUNDS):
            repaired: set[Path] = set()
            is_flood = len(problems) == MAX_PROBLEMS  # repairing so many quoted numbers would block for seconds
            for problem in problems:
                path = problem.path
                if not path or path in repaired or problem.rule in ("required", "unknown", "propertyNames"):
                    continue
                parent, key = value_at(value, path[:-1]), path[-1]
                if is_flood and isinstance(parent[key], str) and _SCALAR.fullmatch(parent[key]):
                    continue
                if parent[key] is None and problem.declared:
                    del parent[key]
                    nulls[path] = problem
                    done[path] = "dropped null for an optional property"
                elif (unwrapped := _unwrap(parent[key], problem, max_depth - len(path))) is not None:
                    parent[key] = unwrapped.value
                    digits |= lost_digits(unwrapped.source, path) if self.has_decimals else {}
                    done[path] = "decoded JSON that was sent as a string"
                else:
                    continue
                repaired.add(path)
            if not repaired:
                break
            problems = self._problems(value)
        for index, problem in enumerate(problems):
            if problem.rule == "required" and problem.path in nulls:  # it was not optional after all
                problems[index] = nulls[problem.path]
                value_at(value, problem.path[:-1])[problem.path[-1]] = None
                done.pop(problem.path, None)
        if not problems and not self._compiled.is_valid(value):
            problems = [Problem((), "does not match the schema")]
        repairs = [str(issue_at(jsontext.pointer(path), what)) for path, what in islice(done.items(), MAX_ISSUES)]
        return value, problems, repairs


def _unwrap(sent: Any, problem: Problem, max_depth: int) -> extract.Found | None:
    """What a string holds, if the schema allows that here and allows no string."""
    if problem.rule not in ("type", "enum") or not isinstance(sent, str):
        return None
    try:
        found = extract.parse_leniently(sent, max(max_depth, 0))
    except jsontext.JsonError:
        return None
    inner, allowed = found.value, problem.allowed
    if not isinstance(inner, dict | list) and (not _SCALAR.fullmatch(sent) or lost_digits(sent)):
        return None
    kind = _KINDS[type(inner)]
    if problem.rule == "enum":
        is_listed = any(option == inner and _KINDS.get(type(option)) == kind for option in allowed)
        return found if is_listed and not any(isinstance(option, str) for option in allowed) else None
    fits = kind in allowed or (kind == "number" and "integer" in allowed and inner == int(inner))
    return found if fits and "string" not in allowed else None


def copy_of(value: dict[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = pydantic_core.from_json(jsontext.dumps(value), cache_strings="keys")
    return copy
