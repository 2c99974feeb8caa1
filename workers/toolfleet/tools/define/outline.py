"""Reads a JSON Schema as a table of parameters, for people. No I/O."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from toolfleet_contracts import jsontext
from toolfleet_contracts.schemas import resolve

Schema = dict[str, Any]

_DEEPEST = 6
_MOST_ROWS = 300
_RULES = {
    "minimum": "at least {}",
    "exclusiveMinimum": "above {}",
    "maximum": "at most {}",
    "exclusiveMaximum": "below {}",
    "multipleOf": "a multiple of {}",
    "minLength": "length at least {}",
    "maxLength": "length at most {}",
    "minItems": "at least {} item(s)",
    "maxItems": "at most {} item(s)",
    "pattern": "matches {}",
}


class Row(NamedTuple):
    name: str
    """Such as `to`, `card.number` or `items[].sku`."""
    type: str
    required: bool
    default: str | None
    """As JSON."""
    description: str
    rules: list[str]


def shapes(schema: Any, root: Schema, refs: tuple[str, ...] = ()) -> list[Schema]:
    """Each form that a value may take, with references followed and `allOf` merged."""
    if not isinstance(schema, dict):
        return [{}]
    parts = [shapes(part, root, refs) for part in schema.get("allOf", ())]
    if isinstance(ref := schema.get("$ref"), str) and ref not in refs:
        parts.append(
            [{"title": ref.rpartition("/")[2]} | one for one in shapes(resolve(ref, root), root, (*refs, ref))]
        )
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        parts.append([one for choice in choices for one in shapes(choice, root, refs)])
    found = [{word: said for word, said in schema.items() if word not in ("$ref", "allOf", "anyOf", "oneOf")}]
    for part in parts:
        found = [_merged(inner, outer) for outer in found for inner in part][:_MOST_ROWS]
    return found


def _merged(inner: Schema, outer: Schema) -> Schema:
    properties = inner.get("properties", {}) | outer.get("properties", {})
    both = {"properties": properties, "required": [*required(inner), *required(outer)]} if properties else {}
    return inner | outer | both


def required(shape: Schema) -> list[str]:
    return names if isinstance(names := shape.get("required"), list) else []


def description(forms: list[Schema]) -> str:
    return next((text for form in forms if isinstance(text := form.get("description"), str)), "")


def outline(schema: Schema) -> list[Row]:
    """A parameter that is an object, or a list of objects, is followed by rows for its properties."""
    rows = _rows(shapes(schema, schema), schema, "", ())
    return [row for row, _ in zip(rows, range(_MOST_ROWS), strict=False)]


def _rows(forms: list[Schema], root: Schema, prefix: str, above: tuple[Any, ...]) -> Iterator[Row]:
    objects = [form for form in forms if form.get("properties") and form["properties"] not in above]
    for name in dict.fromkeys(name for form in objects for name in form["properties"]):
        own = [one for form in objects if name in form["properties"] for one in shapes(form["properties"][name], root)]
        default = next((jsontext.dumps(one["default"]).decode() for one in own if "default" in one), None)
        rules = {rule.format(one[word]): None for one in own for word, rule in _RULES.items() if word in one}
        needed = all(name in required(form) for form in objects)
        yield Row(prefix + name, _type(own, root), needed, default, description(own), list(rules))
        if len(above) < _DEEPEST:
            seen = (*above, *(form["properties"] for form in objects))
            yield from _rows(own, root, f"{prefix}{name}.", seen)
            yield from _rows(
                [item for one in own for item in shapes(one.get("items"), root)], root, f"{prefix}{name}[].", seen
            )


def _type(forms: list[Schema], root: Schema, depth_left: int = 3) -> str:
    names: list[str] = []
    for form in forms:
        kinds = (
            kind if isinstance(kind := form.get("type", "object" if "properties" in form else "any"), list) else [kind]
        )
        if "const" in form or "enum" in form:
            names += [jsontext.dumps(value).decode() for value in form.get("enum") or [form.get("const")]]
        elif kinds == ["array"] and form.get("items") and depth_left:
            inner = _type(shapes(form["items"], root), root, depth_left - 1)
            names.append(f"list of ({inner})" if " or " in inner else f"list of {inner}")
        else:
            names += [f"{kind} ({form['format']})" if "format" in form else str(kind) for kind in kinds]
    return " or ".join(dict.fromkeys(names))
