"""Finds rules that are valid but cannot do what their author meant."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from toolfleet.policy.conditions import ORDER, Condition
from toolfleet.policy.rules import Rule
from toolfleet.policy.syntax import suggest
from toolfleet.tools import Toolbox
from toolfleet_contracts.schemas import resolve


def review(rules: Sequence[Rule], toolbox: Toolbox | None, elsewhere: Sequence[str] = ()) -> list[str]:
    """`elsewhere` names the tools of other pools, which may share the file."""
    warnings = []
    for position, rule in enumerate(rules):
        if first := next((earlier for earlier in rules[:position] if _covers(earlier, rule)), None):
            warnings.append(f"{rule.label} is never reached: {first.label} takes all its calls; move it above that")
        if toolbox is not None:
            warnings += (f"{rule.label}: {problem}" for problem in _unknown_names(rule, toolbox, elsewhere))
    return warnings


def _covers(earlier: Rule, later: Rule) -> bool:
    """Whether the earlier rule applies to every call that the later one does."""
    return all(
        (wide.root != "user" and not wide.path and wide.test == "matches" and "*" in wide.values and not wide.negated)
        or any(_implies(narrow, wide) for narrow in later.conditions)
        for wide in earlier.conditions
    )


def _implies(narrow: Condition, wide: Condition) -> bool:
    if (narrow.root, narrow.path, narrow.quantifier) != (wide.root, wide.path, wide.quantifier):
        return False
    if (narrow.test, narrow.values, narrow.negated) == (wide.test, wide.values, wide.negated):
        return True
    if narrow.negated or narrow.test == "missing":
        return False
    if narrow.test in ORDER:
        return narrow.test[0] == wide.test[0] and (wide.of(narrow.values[0]) is True or _includes_bound(narrow, wide))
    if narrow.test == "matches" and any(re.search(r"[*?\[]", pattern) for pattern in narrow.values):
        return (
            wide.test == "matches" and not wide.negated and ("*" in wide.values or {*narrow.values} <= {*wide.values})
        )
    return all(wide.of(value) is True for value in narrow.values)


def _includes_bound(narrow: Condition, wide: Condition) -> bool:
    return narrow.values == wide.values and wide.test.endswith("=")


def _unknown_names(rule: Rule, toolbox: Toolbox, elsewhere: Sequence[str]) -> Iterator[str]:
    names = [*toolbox.names(), *elsewhere]
    tools = toolbox.registry.tools()
    for condition in rule.conditions:
        if condition.root == "tool" and condition.test in ("matches", "in"):
            for pattern in map(str, condition.values):
                if not any(fnmatchcase(name, pattern) for name in names):
                    yield f"the app has no tool {pattern}; {suggest(pattern, names)}"
            tools = [tool for tool in tools if condition.of(tool.name) is not False]
            elsewhere = [name for name in elsewhere if condition.of(name) is not False]
        elif condition.root == "effect" and tools:
            tools = [tool for tool in tools if condition.of(tool.effect)]
            if not (tools or elsewhere):
                yield f"none of its tools has {condition.source}; change or remove the effect"
    for condition in rule.conditions:
        if condition.root == "arguments":
            lacking = {t.name: fix for t in tools if (fix := _fix_for_missing(t.input_schema, condition.path))}
            if lacking and len(lacking) == len(tools):
                yield f"{', '.join(lacking)} has no {condition.place}; {next(iter(lacking.values()))}"
            elif lacking and not any(c.test == "missing" and c.path == condition.path for c in rule.conditions):
                yield (
                    f"{', '.join(lacking)} has no {condition.place}, so the rule is always in doubt there; "
                    f"narrow its tool, or add '{condition.place} is present'"
                )


def _fix_for_missing(root: dict[str, Any], path: tuple[str, ...]) -> str | None:
    """Advice if the schema has no property at this path. None if it has one, or allows any name there."""
    schemas: list[Any] = [root]
    for step in path:
        shapes = list(_shapes(schemas, root, set()))
        schemas = [shape["properties"][step] for shape in shapes if step in shape.get("properties", ())]
        if not schemas:
            if any(map(_is_open, shapes)) or not shapes:
                return None
            known = [name for shape in shapes for name in shape.get("properties", ())]
            return suggest(step, known) if known else f"remove .{step}"
    return None


def _is_open(shape: dict[str, Any]) -> bool:
    is_object = shape.get("type", "object") == "object"
    return is_object and bool(shape.get("additionalProperties", "properties" not in shape))


def _shapes(schemas: list[Any], root: dict[str, Any], seen: set[int]) -> Iterator[dict[str, Any]]:
    for schema in schemas:
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            inner = [part for key in ("anyOf", "oneOf", "allOf", "prefixItems") for part in schema.get(key, ())]
            inner += [schema["items"]] if "items" in schema else []
            if "$ref" in schema:
                inner.append(resolve(schema["$ref"], root) or {})
            yield from _shapes(inner, root, seen)
            if not inner or "properties" in schema:
                yield schema
