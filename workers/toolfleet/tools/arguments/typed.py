"""Validating against Python types.

The schema that the model is shown judges the JSON first, so that pydantic's conversions only ever see values of the
right JSON type. Pydantic then builds the objects and runs the user's own validators.
"""

import dataclasses
import math
import re
from collections import Counter, deque
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import ErrorDetails, SchemaError, core_schema

from toolfleet.tools.arguments.problems import FORMAT_WORDS, Path, Problem
from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.errors import DefinitionError, ToolError
from toolfleet_contracts import jsontext

_LONG_INTEGER = re.compile(rb"\d{16}")  # every integer of 15 digits is exact as a float
_SHAPE_ERROR = re.compile(r"missing|literal_error|enum|extra_forbidden|unexpected_keyword_argument|\w+_type")
_STARTS_WITH_DATE = re.compile(r"\d{4}-\d\d-\d\d").match
# Pydantic parses these itself, but would read "2026" as seconds since 1970. Formats not named here are left to it.
_FORMATS = {
    "date": lambda text: len(text) == 10 and _STARTS_WITH_DATE(text) is not None,
    "date-time": lambda text: _STARTS_WITH_DATE(text) is not None,
}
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


class _ClosedSchema(GenerateJsonSchema):
    """Refuses unknown properties at every level, unless a model says `extra="allow"`."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return _close(super().model_schema(schema))

    def typed_dict_schema(self, schema: core_schema.TypedDictSchema) -> JsonSchemaValue:
        return _close(super().typed_dict_schema(schema))

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return _close(super().dataclass_schema(schema))

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        generated = super().default_schema(schema)
        if isinstance(default := generated.get("default"), float) and not math.isfinite(default):
            del generated["default"]
        return generated


def _close(schema: JsonSchemaValue) -> JsonSchemaValue:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


class TypedValidator(Validator):
    """Validates against a pydantic model or any other type that pydantic knows, and builds a value of it."""

    __slots__ = ("_extra", "_parse")

    def __init__(self, kind: Any) -> None:
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = adapter.json_schema(schema_generator=_ClosedSchema)
        except (PydanticUserError, SchemaError, TypeError, NameError) as error:
            raise DefinitionError(
                f"a type has no JSON form ({str(error).splitlines()[0].split('. ')[0]}); "
                "use JSON types, enums, dates, dataclasses or pydantic models"
            ) from error
        if "$ref" in schema:  # a recursive model; providers want an object at the root
            schema = {**schema["$defs"][schema.pop("$ref").rpartition("/")[2]], **schema}
        if isinstance(schema.get("title"), str):
            del schema["title"]
        formats = dict.fromkeys(_formats_in(schema), lambda _: True) | _FORMATS
        super().__init__(schema, validate_formats=True, formats=formats)
        self._parse = adapter.validator.validate_json
        # Otherwise a union could fall back on a smaller model and drop the properties that it lacks.
        self._extra: Literal["forbid"] | None = None if _allows_extra(schema) else "forbid"

    def _bind(self, value: dict[str, Any], problems: list[Problem]) -> Any:
        text = jsontext.dumps(value)
        try:
            bound = self._parse(text, extra=self._extra)
        except ValidationError as error:
            problems += _further_problems(error, value, problems)
        except ToolError as error:
            problems.append(Problem((), error.message))
        except Exception:
            if not problems:  # otherwise a user's validator has tripped over what is reported already
                raise
        else:
            if _LONG_INTEGER.search(text):
                problems += _rounded(value, bound)
            return bound
        return None


def _allows_extra(schema: Any) -> bool:
    if isinstance(schema, dict):
        is_open = "properties" in schema and schema.get("additionalProperties") is not False
        return is_open or _allows_extra(list(schema.values()))
    return isinstance(schema, list) and any(map(_allows_extra, schema))


def _formats_in(schema: Any) -> Iterator[str]:
    return (leaf for path, leaf in _leaves(schema) if path[-1] == "format" and isinstance(leaf, str))


def _further_problems(error: ValidationError, value: Any, known: list[Problem]) -> list[Problem]:
    """Pydantic's problems, but for those at, above or below a place where the schema has found one."""
    faulty = {problem.path for problem in known}
    above = {path[:length] for path in faulty for length in range(len(path))}
    found: dict[Path, Problem] = {}
    details = error.errors(include_url=False)
    # Shape is the schema's to judge: such complaints here come from the alternatives of a union that were not meant.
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
    for _, leaf in _leaves(detail["input"]):
        if leaf is None or isinstance(leaf, bool):
            continue
        for text in {str(leaf), str(leaf).strip(), repr(leaf)[1:-1] if isinstance(leaf, str) else ""}:
            if len(text) > 100 and (start := message.find(text[:100])) >= 0:  # parsers cut what they quote
                message = message[:start] + "…"
            elif text and text in message:
                word = re.escape(text) if len(text) > 5 else rf"(?<!\w){re.escape(text)}(?!\w)"
                message = re.sub(word, "…", message)
    return message or "is not valid"


def _rounded(value: Any, bound: Any) -> list[Problem]:
    """The integers that binding turned into a float of another value."""
    made = Counter(leaf for _, leaf in _leaves(bound) if isinstance(leaf, float))
    sent = [(path, leaf) for path, leaf in _leaves(value) if isinstance(leaf, int | float)]
    made -= Counter(leaf for _, leaf in sent if isinstance(leaf, float))
    return [
        Problem(path, "has too many digits for a floating-point number, and would be rounded")
        for path, leaf in sent
        if (nearest := float(str(leaf)) if type(leaf) is int else leaf) != leaf and nearest in made
    ]


def _leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, step))
    else:
        yield path, value
