"""A tool's schema in the form that each API takes. One rule that it refuses would fail the whole request.

Such a rule moves into a description, where the model still reads it. The worker enforces the schema as it was.
"""

import json
import re
import warnings
from typing import Any

from toolfleet_contracts import ToolDescriptor
from toolfleet_contracts.schemas import Schema, rewritten
from toolfleet_contracts.strict import strict_schema

_REFUSED_AT_ROOT = ("oneOf", "anyOf", "allOf", "not", "enum")
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_LOOKAROUND = re.compile(r"(\(\?<?[=!]|\\[1-9k])|\\.|\[(?:\\.|[^\]\\])*\]", re.DOTALL)  # or a backreference
_MOST_OPENAI_TOOLS = 128


def plain_schema(tool: ToolDescriptor) -> Schema:
    """The schema with a plain object at its root."""
    schema = {"properties": {}, **tool.input_schema, "type": "object"}
    if rules := {word: schema.pop(word) for word in _REFUSED_AT_ROOT if word in schema}:
        return _noting(schema, f"The arguments must also match this JSON Schema: {_json(rules)}")
    return schema


def openai_schema(tool: ToolDescriptor) -> Schema:
    return for_openai(strict_schema(tool.input_schema) if tool.strict else plain_schema(tool))


def for_openai(schema: Schema) -> Schema:
    converted: Schema = rewritten(schema, lambda part: _with_items(_without_lookaround(part)))
    return converted


def anthropic_schema(tool: ToolDescriptor) -> Schema:
    schema = plain_schema(tool)
    if not (odd := {name: schema["properties"][name] for name in refused_names(schema)}):
        return schema
    required = schema.get("required", [])
    rules = {"properties": odd, "required": [name for name in required if name in odd]}
    closing = ("additionalProperties", "unevaluatedProperties")  # they would now forbid those names
    schema = {word: rule for word, rule in schema.items() if word not in closing}
    schema["properties"] = {name: rule for name, rule in schema["properties"].items() if name not in odd}
    schema["required"] = [name for name in required if name not in odd]
    return _noting(schema, f"The tool also takes these arguments, under exactly these names: {_json(rules)}")


def refused_names(schema: Schema) -> list[str]:
    """The arguments whose names Anthropic's models refuse, also on Bedrock."""
    return [name for name in schema.get("properties", {}) if not _PROPERTY_NAME.fullmatch(name)]


def warn_of_count(count: int) -> None:
    """No tool is left out, since other servers of the same API take more."""
    if count > _MOST_OPENAI_TOOLS:
        warnings.warn(
            f"{count} tools are offered, and OpenAI refuses a request with more than {_MOST_OPENAI_TOOLS}; "
            "give each caller fewer, with available=, listed=False or a mount's only=",
            stacklevel=2,
        )


def _without_lookaround(schema: Schema) -> Schema:
    pattern = schema.get("pattern")
    if not isinstance(pattern, str) or not any(found[1] for found in _LOOKAROUND.finditer(pattern)):
        return schema
    return _noting({w: rule for w, rule in schema.items() if w != "pattern"}, f"Must match the pattern {pattern}")


def _with_items(schema: Schema) -> Schema:
    """OpenAI wants one schema under `items` in every array, which a tuple does not have."""
    items, kind = schema.get("items"), schema.get("type")
    is_array = kind == "array" or (isinstance(kind, list) and "array" in kind)
    if isinstance(items, dict) or not (is_array or isinstance(items, list)):
        return schema
    places, rest = (
        (items, schema.get("additionalItems")) if isinstance(items, list) else (schema.get("prefixItems"), items)
    )
    schema = {word: rule for word, rule in schema.items() if word not in ("prefixItems", "additionalItems")}
    places = places or []
    if rest is False:
        schema["maxItems"] = min(schema.get("maxItems", len(places)), len(places))
    if not places:
        return schema | {"items": {}}
    is_closed = schema.get("maxItems", len(places) + 1) <= len(places)
    choices = [*places, *([] if is_closed else [rest if isinstance(rest, dict) else {}])]
    distinct = [choice for index, choice in enumerate(choices) if choice not in choices[:index]]
    if {} in distinct or not all(isinstance(choice, dict) for choice in distinct):
        distinct = [{}]
    schema["items"] = distinct[0] if len(distinct) == 1 else {"anyOf": distinct}
    return _noting(schema, f"The first items are, in order: {_json(places)}")


def _noting(schema: Schema, note: str) -> Schema:
    return schema | {"description": f"{schema.get('description', '')} {note}".lstrip()}


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)
