"""Validating against Python types.

The schema that the model is shown judges the JSON first, so that pydantic's conversions only ever see values of the
right JSON type. Pydantic then builds the objects and runs the user's own validators.
"""

import math
import re
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import jsonschema_rs
from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaError, core_schema

from toolfleet.store.file import MARK
from toolfleet.tools.arguments.binding import further_problems, rounding_problems
from toolfleet.tools.arguments.digits import Digits
from toolfleet.tools.arguments.paths import Path, leaves, value_at
from toolfleet.tools.arguments.problems import Problem, path_of
from toolfleet.tools.arguments.validation import Validator, copy_of
from toolfleet.tools.errors import DefinitionError, ToolError
from toolfleet_contracts import jsontext
from toolfleet_contracts.schemas import resolve

_STARTS_WITH_DATE = re.compile(r"\d{4}-\d\d-\d\d").match
# Pydantic parses these itself, but would read "2026" as seconds since 1970. Formats not named here are left to it.
_FORMATS = {
    "date": lambda text: len(text) == 10 and _STARTS_WITH_DATE(text) is not None,
    "date-time": lambda text: _STARTS_WITH_DATE(text) is not None,
}
_A_DECIMAL = {"type": "number", "title": "a Decimal"}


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


class _DecimalFinder(_ClosedSchema):
    """The same schema, except that a number fails wherever a Decimal would take it. The failures are those places."""

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonSchemaValue:
        return {"type": ["number", "string"], "not": _A_DECIMAL}


def _close(schema: JsonSchemaValue) -> JsonSchemaValue:
    if "properties" in schema:
        schema.setdefault("additionalProperties", False)
    return schema


class TypedValidator(Validator):
    """Validates against a pydantic model or any other type that pydantic knows, and builds a value of it."""

    __slots__ = ("_decimals", "_extra", "_parse")

    def __init__(self, kind: Any) -> None:
        try:
            adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = adapter.json_schema(schema_generator=_ClosedSchema)
            finder = adapter.json_schema(schema_generator=_DecimalFinder) if _may_have_decimals(schema) else None
        except (PydanticUserError, SchemaError, TypeError, NameError) as error:
            raise DefinitionError(
                f"a type has no JSON form ({str(error).splitlines()[0].split('. ')[0]}); "
                "use JSON types, enums, dates, dataclasses or pydantic models"
            ) from error
        if "$ref" in schema:  # a recursive model; providers want an object at the root
            schema = {**resolve(schema.pop("$ref"), schema), **schema}
        if isinstance(schema.get("title"), str):
            del schema["title"]
        formats = dict.fromkeys(_formats_in(schema), lambda _: True) | _FORMATS
        super().__init__(schema, validate_formats=True, formats=formats)
        self._parse = adapter.validator.validate_json
        # Otherwise a union could fall back on a smaller model and drop the properties that it lacks.
        self._extra: Literal["forbid"] | None = None if _allows_extra(schema) else "forbid"
        self._decimals = None
        if finder and any(leaf == _A_DECIMAL["title"] for _, leaf in leaves(finder)):
            self._decimals = jsonschema_rs.validator_for(finder, offline=True, validate_formats=False)

    @property
    def has_decimals(self) -> bool:
        return self._decimals is not None

    @property
    def takes_files(self) -> bool:
        return any(leaf == MARK for _, leaf in leaves(self.schema))

    def _with_exact_decimals(self, value: dict[str, Any], digits: Digits) -> dict[str, Any]:
        """Replaces rounded numbers by their original text, from which pydantic makes an exact Decimal."""
        places = _decimal_places(self._decimals.iter_errors(value), value) if self._decimals else None
        if not (rounded := [path for path in places or () if path in digits]):
            return value
        if rounded == [()]:  # structured output may be a bare number
            return digits[()]  # type: ignore[return-value]
        value = copy_of(value)
        for path in rounded:
            value_at(value, path[:-1])[path[-1]] = digits[path]
        return value

    def _bind(self, value: dict[str, Any], problems: list[Problem]) -> Any:
        text = jsontext.dumps(value)
        try:
            bound = self._parse(text, extra=self._extra)
        except ValidationError as error:
            problems += further_problems(error, value, problems)
        except ToolError as error:
            problems.append(Problem((), error.message))
        except Exception:
            if not problems:  # otherwise a user's validator has tripped over what is reported already
                raise
        else:
            problems += rounding_problems(value, text, bound)
            return bound
        return None


def _may_have_decimals(schema: Any) -> bool:
    return any(leaf == "number" for _, leaf in leaves(schema))


def _decimal_places(errors: Iterable[jsonschema_rs.ValidationError], value: Any) -> list[Path] | None:
    """Where the value has numbers for Decimals. None if it fails for another reason, as a union's other choices do."""
    places: list[Path] = []
    for error in errors:
        if error.kind.name in ("anyOf", "oneOf"):
            choices = (_decimal_places(choice, value) for choice in error.kind.context)  # type: ignore[attr-defined]
            if (chosen := next((found for found in choices if found is not None), None)) is None:
                return None
            places += chosen
        elif error.kind.name == "not" and _A_DECIMAL in error.kind.as_dict().values():
            places.append(path_of(error, value))
        else:
            return None
    return places


def _allows_extra(schema: Any) -> bool:
    if isinstance(schema, dict):
        is_open = "properties" in schema and schema.get("additionalProperties") is not False
        return is_open or _allows_extra(list(schema.values()))
    return isinstance(schema, list) and any(map(_allows_extra, schema))


def _formats_in(schema: Any) -> Iterator[str]:
    return (leaf for path, leaf in leaves(schema) if path[-1] == "format" and isinstance(leaf, str))
