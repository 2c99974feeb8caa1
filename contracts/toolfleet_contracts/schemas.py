"""Walking a JSON Schema without mistaking a property's name, a default or an example for a keyword."""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from toolfleet_contracts.jsontext import pointer_steps

Schema = dict[str, Any]

_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "propertyNames"),
    *("additionalProperties", "unevaluatedProperties", "allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
}
_NAME_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}


def rewritten(schema: Any, change: Callable[[Schema], Schema]) -> Any:
    """A copy with `change` applied to the schema, and then to each schema within what it returns."""
    if isinstance(schema, list):
        return [rewritten(each, change) for each in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(change(schema))
    for word, rule in copy.items():
        if word in _HOLD_SCHEMAS:
            copy[word] = rewritten(rule, change)
        elif word in _NAME_SCHEMAS and isinstance(rule, dict):
            copy[word] = {name: rewritten(each, change) for name, each in rule.items()}
    return copy


def resolve(ref: Any, root: Any) -> Any:
    """The part of a schema that a `$ref` points at, or None unless it is a JSON Pointer into `root`."""
    if not isinstance(ref, str) or not (ref == "#" or ref.startswith("#/")):
        return None
    try:
        for step in pointer_steps(unquote(ref)):
            root = root[int(step) if isinstance(root, list) else step]
    except (LookupError, ValueError, TypeError):
        return None
    return root
