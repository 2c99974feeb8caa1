"""Whether every value that fits one JSON Schema fits another. What it cannot prove counts as a difference. No I/O."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jsonschema_rs

from toolfleet.tools.arguments.paths import Path
from toolfleet_contracts.schemas import resolve

Schema = dict[str, Any]

_NOTES = {"title", "description", "default", "examples", "deprecated", "readOnly", "writeOnly", "discriminator"}
_NOTES |= {"$schema", "$id", "$comment", "$defs", "definitions"}
_TYPES = ("null", "boolean", "string", "number", "array", "object")
_BOUNDS = {  # the type that each is for, and 1 for a lower bound or -1 for an upper
    "minLength": ("string", 1),
    "maxLength": ("string", -1),
    "minItems": ("array", 1),
    "maxItems": ("array", -1),
    "minProperties": ("object", 1),
    "maxProperties": ("object", -1),
    "minimum": ("number", 1),
    "exclusiveMinimum": ("number", 1),
    "maximum": ("number", -1),
    "exclusiveMaximum": ("number", -1),
}
_EXACT = {"pattern": "string", "format": "string", "multipleOf": "number", "uniqueItems": "array"}
_OTHER_RULES = {"enum", "const", "not", "if", "then", "else", "allOf", "anyOf", "oneOf", "$ref", "$dynamicRef"}
_OTHER_RULES |= {"prefixItems", "additionalItems", "contains", "minContains", "maxContains", "unevaluatedItems"}
_OTHER_RULES |= {"patternProperties", "propertyNames", "dependentRequired", "dependentSchemas", "dependencies"}
_OTHER_RULES |= {"unevaluatedProperties"}
_MOST_REFERENCES = 32


class Narrowing(NamedTuple):
    path: Path
    what: str
    """What the first schema allows there and the second does not, such as `null` or `being left out`."""


def narrowings(first: Schema, second: Schema, *, new_properties: bool = False) -> list[Narrowing]:
    """With `new_properties`, the first may have properties that the second does not know, as a result may."""
    if first == second:
        return []
    return list(dict.fromkeys(_Comparison(first, second, new_properties).compare(first, second, ())))


class _Comparison:
    def __init__(self, first: Schema, second: Schema, new_properties: bool) -> None:
        self._first, self._second, self._new_properties = first, second, new_properties
        self._open: set[tuple[int, int]] = set()

    def compare(self, first: Any, second: Any, path: Path) -> list[Narrowing]:
        if (pair := (id(first), id(second))) in self._open or first is False or second in (True, {}):
            return []  # a recursive schema is judged where it first appears
        if second is False:
            return [Narrowing(path, "any value")]
        self._open.add(pair)
        choices = _choices(second, self._second)
        found = [one for choice in _choices(first, self._first) for one in self._fit(choice, second, choices, path)]
        self._open.remove(pair)
        return found

    def _fit(self, first: Schema, whole: Schema, choices: list[Schema], path: Path) -> list[Narrowing]:
        if first in choices and self._is_same(first, first):
            return []
        kind = first["type"]
        if (values := _values_of(first)) is not None:
            try:
                was, fits = _test_for(first, self._first), _test_for(whole, self._second)
            except (ValueError, jsonschema_rs.ReferencingError):
                pass  # it needs more of its document than the definitions
            else:
                return [Narrowing(path, f"the value {_text(one)}") for one in values if was(one) and not fits(one)]
        alike = [choice for choice in choices if choice["type"] in (kind, "number" if kind == "integer" else kind)]
        if not alike:
            return [Narrowing(path, f"the type {kind}")]
        return min((self._same_type(first, second, path) for second in alike), key=len)

    def _same_type(self, first: Schema, second: Schema, path: Path) -> list[Narrowing]:
        kind, found = "number" if first["type"] == "integer" else first["type"], []
        for rule, value in second.items():
            if rule in _BOUNDS:
                broken = _BOUNDS[rule][0] == kind and not _is_within(first, rule, value)
            elif rule in _EXACT:
                broken = _EXACT[rule] == kind and bool(value) and first.get(rule) != value
            else:
                is_rule = rule in _OTHER_RULES or (rule == "items" and isinstance(value, list))
                broken = is_rule and not self._is_same(first.get(rule), value)
            if broken:
                shown = f" {_text(value)}" if rule in _BOUNDS or rule in _EXACT or rule in ("enum", "const") else ""
                found.append(Narrowing(path, f"values outside `{rule}`{shown}"))
        if kind == "array" and not any(isinstance(one.get("items"), list) for one in (first, second)):
            found += self.compare(first.get("items", True), second.get("items", True), (*path, "*"))
        return found + self._properties(first, second, path) if kind == "object" else found

    def _properties(self, first: Schema, second: Schema, path: Path) -> list[Narrowing]:
        ours, theirs = first.get("properties", {}), second.get("properties", {})
        our_rest, their_rest = first.get("additionalProperties", True), second.get("additionalProperties", True)
        required = first.get("required", ())
        found = [
            Narrowing((*path, name), "leaving it out") for name in second.get("required", ()) if name not in required
        ]
        for name, schema in ours.items():
            if name in theirs or not self._new_properties:
                found += self.compare(schema, theirs.get(name, their_rest), (*path, name))
        if isinstance(our_rest, dict):  # not for `true`: callers cannot have relied on an undeclared property
            for name in theirs.keys() - ours.keys():
                found += self.compare(our_rest, theirs[name], (*path, name))
        if their_rest is not False or not self._new_properties:
            found += self.compare(our_rest, their_rest, (*path, "*"))
        return found

    def _is_same(self, first: Any, second: Any) -> bool:
        same_definitions = all(self._first.get(name) == self._second.get(name) for name in ("$defs", "definitions"))
        return bool(first == second) and (same_definitions or "$ref" not in repr(first))


def _choices(schema: Any, root: Schema, references: int = 0) -> list[Schema]:
    """The schema as a list of alternatives, each with one type."""
    if not isinstance(schema, dict):
        return [{"type": kind} for kind in _TYPES] if schema else []
    for rule in ("$ref", "allOf", "anyOf", "oneOf") if references < _MOST_REFERENCES else ():
        if rule not in schema or (rule == "allOf" and len(schema[rule]) != 1):
            continue
        rest = {name: value for name, value in schema.items() if name != rule and name not in _NOTES}
        parts = [resolve(schema[rule], root)] if rule == "$ref" else schema[rule]
        if all(isinstance(part, dict) and all(rest[n] == part[n] for n in rest.keys() & part.keys()) for part in parts):
            return [choice for part in parts for choice in _choices(rest | part, root, references + 1)]
    kinds = schema.get("type", _TYPES)
    return [schema | {"type": kind} for kind in ([kinds] if isinstance(kinds, str) else kinds)]


def _test_for(schema: Schema, root: Schema) -> Callable[[Any], bool]:
    definitions = {name: root[name] for name in ("$defs", "definitions") if name in root}
    return jsonschema_rs.validator_for(definitions | schema, offline=True).is_valid


def _values_of(schema: Schema) -> list[Any] | None:
    """Every value that the schema allows, if they can be listed."""
    if "const" in schema:
        return [schema["const"]]
    few: dict[str, list[Any]] = {"null": [None], "boolean": [False, True]}
    return schema.get("enum") or few.get(schema["type"])


def _is_within(first: Schema, rule: str, bound: float) -> bool:
    kind, sign = _BOUNDS[rule]
    own = [(sign * first[name], name.startswith("exclusive")) for name in first if _BOUNDS.get(name) == (kind, sign)]
    least = 0 if sign == 1 and kind != "number" else -math.inf
    return max([(least, False), *own]) >= (sign * bound, rule.startswith("exclusive"))


def _text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)[:100]
