"""Schemas as servers really write them, rewritten into standard JSON Schema with the same meaning. No I/O."""

import re
from collections.abc import Callable
from typing import Any

from toolfleet.tools.arguments.validation import Validator
from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts.schemas import rewritten

Schema = dict[str, Any]

_CLASS = re.compile(r"\[\^?(?:\\.|[^\]\\])*\]", re.DOTALL)
_PIECE = re.compile(rf"\\[pPu]\{{[^{{}}]*\}}|\\.|{_CLASS.pattern}|\{{\d+(?:,\d*)?\}}|\{{,\d+\}}|[{{}}]", re.DOTALL)
_IN_CLASS = re.compile(r"\\[pP]\{[^{}]*\}|\\.|.", re.DOTALL)
_SHORTHAND = re.compile(r"\\[wWdDsSpP]")
_SPELLINGS = {"{": r"\{", "}": r"\}", "[^]": r"[\s\S]", "[]": r"[^\s\S]", r"\Z": "$"}


def is_usable(schema: Any) -> bool:
    try:
        Validator(schema)
    except DefinitionError:
        return False
    return True


def with_object_root(schema: Any) -> Any:
    """Arguments are always an object, so a root that allows one may as well say so."""
    if not isinstance(schema, dict):
        return schema
    kind = schema.get("type")
    return schema | {"type": "object"} if kind is None or (isinstance(kind, list) and "object" in kind) else schema


def standard(schema: Any) -> Any:
    """The schema with the fewest rewrites that make it usable. If none does, the schema as it is."""
    if not isinstance(schema, dict):
        return schema
    candidate = schema
    steps: list[Callable[[Schema], Schema]] = [_without_common_mistakes, _in_current_draft]
    while not is_usable(candidate):
        if not steps:
            return schema
        candidate = rewritten(candidate, steps.pop(0))
    return candidate


def _without_common_mistakes(schema: Schema) -> Schema:
    # Go and C# write null for a field that is not set, and PHP writes [] for an empty map.
    schema = {word: rule for word, rule in schema.items() if rule is not None or word in ("const", "default")}
    if schema.get("properties") == []:
        schema["properties"] = {}
    if isinstance(pattern := schema.get("pattern"), str):
        schema["pattern"] = _respelled(pattern)
        if not is_usable({"pattern": schema["pattern"]}):  # the server still checks it
            del schema["pattern"]
            schema["description"] = f"{schema.get('description', '')} Must match the pattern {pattern}".lstrip()
    if isinstance(patterns := schema.get("patternProperties"), dict):
        schema["patternProperties"] = {_respelled(pattern): rule for pattern, rule in patterns.items()}
    return schema


def _in_current_draft(schema: Schema) -> Schema:
    """The forms of drafts 3 to 7 as 2020-12 writes them."""
    schema = {word: rule for word, rule in schema.items() if word != "$schema"}
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        if first := schema.pop("items"):
            schema["prefixItems"] = first
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    for word in ("id", "$id"):
        if isinstance(schema.get(word), str) and schema[word].startswith("#"):
            name = schema.pop(word)[1:]
            schema |= {"$anchor": name} if re.fullmatch(r"[A-Za-z_][\w.-]*", name) else {}
    if schema.get("type") == "any":
        del schema["type"]
    required = schema.pop("required", None)  # as true or false, it was for the enclosing object to read
    names = list(required) if isinstance(required, list) else []
    if isinstance(properties := schema.get("properties"), dict):
        names += (name for name, rule in properties.items() if isinstance(rule, dict) and rule.get("required") is True)
    if not isinstance(required, list | bool | None):
        return schema | {"required": required}
    return schema | ({"required": [n for i, n in enumerate(names) if n not in names[:i]]} if names else {})


def _respelled(pattern: str) -> str:
    """JavaScript takes a dash after `\\w`, and a brace that counts nothing, literally. Our engine refuses both."""
    return pattern if is_usable({"pattern": pattern}) else _PIECE.sub(lambda piece: _piece(piece[0]), pattern)


def _piece(text: str) -> str:
    if text in _SPELLINGS:
        return _SPELLINGS[text]
    if not text.startswith("["):
        return text
    parts = _IN_CLASS.findall(text)
    beside = [any(map(_SHORTHAND.match, parts[max(i - 1, 0) : i + 2])) for i in range(len(parts))]
    return "".join(r"\-" if part == "-" and near else part for part, near in zip(parts, beside, strict=True))
