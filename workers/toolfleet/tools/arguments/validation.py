"""Checking a JSON value against a JSON Schema, undoing only the slips that have one possible meaning."""

import json
from dataclasses import dataclass
from itertools import islice
from typing import Any

import jsonschema_rs
import pydantic_core
import structlog

from toolfleet.telemetry.logs import redacted
from toolfleet.tools.arguments import extract
from toolfleet.tools.arguments.problems import MAX_ISSUES, Path, Problem, explain, issue_at, to_issues, value_at
from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts import Issue, jsontext

log = structlog.get_logger()
_MAX_PROBLEMS = 5000
_MAX_REPAIR_ROUNDS = 8  # each unwrapped string can reveal more


@dataclass(slots=True)
class Checked:
    issues: list[Issue]
    repairs: list[str]
    value: dict[str, Any]
    """The JSON value after repairs."""
    bound: Any
    """What the handler receives. It shares nothing with `value`, and is None when there are issues."""


class Validator:
    """Validates against a raw JSON Schema. As the standard has it, `format` is a note and not a rule."""

    __slots__ = ("_compiled", "schema")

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

    def validate(self, value: dict[str, Any], max_depth: int = jsontext.MAX_DEPTH) -> Checked:
        """Never raises, and never changes `value`."""
        repairs: list[str] = []
        problems: list[Problem] = []
        try:
            if not self._compiled.is_valid(value):
                value, problems, repairs = self._repair(value, max_depth)
            bound = self._bind(value, problems)
        except BaseException as error:  # users' validators run in here, and a sys.exit() must not end the worker
            if isinstance(error, KeyboardInterrupt):
                raise
            log.error("validation raised an unexpected exception", **redacted(exc_info=error))
            issues = [*to_issues(problems)[: MAX_ISSUES - 1], issue_at("/", "could not be validated")]
            return Checked(issues, repairs, value, None)
        return Checked(to_issues(problems), repairs, value, None) if problems else Checked([], repairs, value, bound)

    def _bind(self, value: dict[str, Any], problems: list[Problem]) -> Any:
        """What the handler receives. Adds to `problems` any that only binding can find."""
        return None if problems else _copy(value)

    def _problems(self, value: Any) -> list[Problem]:
        return list(islice(explain(self._compiled.iter_errors(value), value), _MAX_PROBLEMS))

    def _repair(self, value: dict[str, Any], max_depth: int) -> tuple[dict[str, Any], list[Problem], list[str]]:
        # Only what the schema has refused is touched, so a valid value always arrives as it was sent.
        value = _copy(value)
        done: dict[Path, str] = {}
        nulls: dict[Path, Problem] = {}
        problems = self._problems(value)
        for _ in range(_MAX_REPAIR_ROUNDS):
            mended: set[Path] = set()
            for problem in problems:
                path = problem.path
                if not path or path in mended or problem.rule in ("required", "unknown", "propertyNames"):
                    continue
                parent, key = value_at(value, path[:-1]), path[-1]
                if parent[key] is None and problem.declared:
                    del parent[key]
                    nulls[path] = problem
                    done[path] = "dropped null for an optional property"
                elif (unwrapped := _unwrap(parent[key], problem, max_depth - len(path))) is not None:
                    parent[key] = unwrapped
                    done[path] = "decoded JSON that was sent as a string"
                else:
                    continue
                mended.add(path)
            if not mended:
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


def _unwrap(sent: Any, problem: Problem, room: int) -> Any:
    if problem.rule != "type" or not isinstance(sent, str) or "string" in problem.allowed or room < 1:
        return None
    try:
        inner = extract.parse(sent, room)
    except jsontext.JsonError:
        return None
    kind = "object" if isinstance(inner, dict) else "array" if isinstance(inner, list) else None
    return inner if kind in problem.allowed else None


def _copy(value: dict[str, Any]) -> dict[str, Any]:
    copy: dict[str, Any] = pydantic_core.from_json(jsontext.dumps(value), cache_strings="keys")
    return copy
