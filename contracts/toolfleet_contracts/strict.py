"""What model providers accept as a tool's schema."""

import json
from collections.abc import Iterable
from typing import Any, Literal
from urllib.parse import unquote

from toolfleet_contracts.jsontext import pointer, pointer_steps
from toolfleet_contracts.schemas import resolve

Provider = Literal["openai", "anthropic", "gemini", "bedrock"]

_Path = tuple[str | int, ...]
_MAX_PROPERTIES, _MAX_LEVELS, _MAX_ENUM_VALUES, _MAX_CHARACTERS = 5000, 10, 1000, 120_000
_LONG_ENUM, _MAX_LONG_ENUM_CHARACTERS = 250, 15_000
_REFUSED = ("allOf", "not", "if", "dependentSchemas", "$dynamicRef")
# Other constraints are left out. A model is then freer than the tool, and the worker tells it so.
_KEPT = {"type", "title", "description", "enum", "const", "pattern", "minLength", "maxLength", "minItems", "maxItems"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_ANY = "takes any value (give it a type)"


class NotStrict(ValueError):
    """`reasons` has a line for each place in the schema that strict mode cannot express."""

    def __init__(self, reasons: list[str]) -> None:
        more = f"; and {len(reasons) - 5} more" if len(reasons) > 5 else ""
        super().__init__("; ".join(reasons[:5]) + more)
        self.reasons = reasons


def strict_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema for OpenAI's strict mode: objects closed, every property required, and optional ones nullable.

    Workers drop the nulls that a model then sends. Raises NotStrict.
    """
    walk = _Walk(schema)
    root = {"type": "object", **_unwrapped(schema)}
    if isinstance(target := resolve(root.get("$ref"), schema), dict):
        root = {**target, **{key: value for key, value in root.items() if key != "$ref"}}
    if "anyOf" in root or "oneOf" in root:
        raise NotStrict(["/ is a choice of schemas (put the choice in a property)"])
    strict = walk.convert(root | {"type": "object"}, ())
    definitions = {}
    while walk.wanted:
        name, path, target = walk.wanted.pop()
        definitions[name] = walk.convert(target, path)
    for count, limit, what in (
        (walk.properties, _MAX_PROPERTIES, "properties"),
        (walk.enum_values, _MAX_ENUM_VALUES, "enum values"),
        (walk.characters, _MAX_CHARACTERS, "characters of names and enum values"),
    ):
        if count > limit:
            walk.refuse((), f"has {count} {what} (the most is {limit})")
    if not walk.reasons and _levels(strict, definitions, {}) > _MAX_LEVELS:
        walk.refuse((), f"nests objects more than {_MAX_LEVELS} deep (flatten it)")
    if walk.reasons:
        raise NotStrict(walk.reasons)
    return strict | {"$defs": dict(sorted(definitions.items()))} if definitions else strict


def refusals(providers: Iterable[Provider], schema: dict[str, Any], description: str) -> list[str]:
    """Why these providers would reject a tool, strict mode aside, each with its fix."""
    found = []
    combinator = next((word for word in ("oneOf", "anyOf", "allOf") if word in schema), None)
    for provider in providers:
        if provider == "anthropic" and combinator:
            found.append(f"Anthropic refuses {combinator} at the root of a schema; move it into a property")
        if provider == "bedrock" and not description.strip():
            found.append("Bedrock refuses an empty description; add a docstring or description=")
    return found


class _Walk:
    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._names: dict[str, str] = {}
        self.wanted: list[tuple[str, _Path, Any]] = []
        self.reasons: list[str] = []
        self.properties = self.enum_values = self.characters = 0

    def refuse(self, path: _Path, why: str) -> dict[str, Any]:
        self.reasons.append(f"{pointer(path)} {why}")
        return {}

    def convert(self, node: Any, path: _Path) -> dict[str, Any]:
        if not isinstance(node, dict):
            return self.refuse(path, _ANY)
        node = _unwrapped(node)
        if word := next((word for word in _REFUSED if word in node), None):
            return self.refuse(path, f"uses {word} (move that rule into the tool's check)")
        notes = _notes(node)
        if node.get("default") is not None:
            default = json.dumps(node["default"], ensure_ascii=False)
            notes["description"] = f"{notes.get('description', '')} (default: {default})".lstrip()
        choice = next((word for word in ("anyOf", "oneOf") if word in node), None)
        if "properties" in node and (choice or "$ref" in node):
            return self.refuse(path, f"has both properties and {choice or '$ref'} (use one of them)")
        if "$ref" in node:
            reference = self._reference(node["$ref"], path)
            return {"anyOf": [reference], **notes} if notes else reference  # a $ref may have nothing beside it
        if choice:
            shared = {"type": node["type"]} if "type" in node else {}
            options = [shared | option if isinstance(option, dict) else option for option in node[choice]]
            return {"anyOf": [self.convert(o, (*path, choice, i)) for i, o in enumerate(options)], **notes}
        return self._typed(node, path) | notes

    def _reference(self, reference: str, path: _Path) -> dict[str, Any]:
        if reference == "#":
            return {"$ref": "#"}
        if (target := resolve(reference, self._root)) is None:
            return self.refuse(path, "has a $ref that is not a JSON Pointer (point it at #/$defs/NAME)")
        if reference not in self._names:
            steps = pointer_steps(unquote(reference))
            name = "".join(c if c.isascii() and c.isalnum() else "_" for c in steps[-1])
            while name in self._names.values():
                name += "_"
            self._names[reference] = name
            self.characters += len(name)
            self.wanted.append((name, steps, target))
        return {"$ref": f"#/$defs/{self._names[reference]}"}

    def _typed(self, node: dict[str, Any], path: _Path) -> dict[str, Any]:
        out = {k: v for k, v in node.items() if k in _KEPT or (k in _BOUNDS and not isinstance(v, bool))}
        if node.get("format") in _FORMATS:
            out["format"] = node["format"]
        values = node.get("enum", [node["const"]] if "const" in node else [])
        if any(type(value) not in _TYPES for value in values):
            return self.refuse(path, "lists objects or arrays as its values (use text or numbers)")
        characters = sum(len(value) for value in values if isinstance(value, str))
        self.enum_values += len(node.get("enum", ()))
        self.characters += characters
        if len(values) > _LONG_ENUM and characters > _MAX_LONG_ENUM_CHARACTERS:
            self.refuse(path, f"has an enum of {characters} characters (the most is {_MAX_LONG_ENUM_CHARACTERS})")
        implied = ["object"] if "properties" in node else ["array"] if "items" in node else []
        kinds = _listed(node.get("type")) or implied or sorted({_TYPES[type(value)] for value in values})
        if not kinds:
            return self.refuse(path, _ANY)
        out["type"] = kinds[0] if len(kinds) == 1 else kinds
        if "object" in kinds:
            out |= self._object(node, path)
        if "array" in kinds:
            out["items"] = self._items(node, path)
        return out

    def _object(self, node: dict[str, Any], path: _Path) -> dict[str, Any]:
        properties, required = node.get("properties", {}), node.get("required", [])
        others = node.get("additionalProperties")
        # At the root, an empty list of properties is how a tool with no arguments is written.
        unsaid = others is None and not properties and (bool(path) or "properties" not in node)
        if unsaid or others not in (None, False) or node.get("patternProperties"):
            return self.refuse(path, "is an object with free-form keys (name its properties, or use a list of pairs)")
        if missing := [name for name in required if name not in properties]:
            self.refuse(path, f"requires {missing[0]!r} and does not describe it (add it to the properties)")
        self.properties += len(properties)
        self.characters += sum(map(len, properties))
        converted = {}
        for name, schema in properties.items():
            if schema is not False:
                strict = self.convert(schema, (*path, "properties", name))
                converted[name] = strict if name in required else _nullable(strict)
        return {"properties": converted, "required": list(converted), "additionalProperties": False}

    def _items(self, node: dict[str, Any], path: _Path) -> dict[str, Any]:
        word = "prefixItems" if "prefixItems" in node else "items"
        if not isinstance(items := node.get(word), list):
            return self.convert(items, (*path, word))
        options = [self.convert(item, (*path, word, index)) for index, item in enumerate(items)]
        if word == "prefixItems" and isinstance(node.get("items"), dict):
            options.append(self.convert(node["items"], (*path, "items")))
        distinct = [option for index, option in enumerate(options) if option not in options[:index]]
        return distinct[0] if len(distinct) == 1 else {"anyOf": distinct}


def _levels(node: dict[str, Any], definitions: dict[str, Any], known: dict[str, int]) -> int:
    if "$ref" in node:
        name = node["$ref"].rpartition("/")[2]
        if name not in known:
            known[name] = 0  # recursion is allowed, and adds no level
            known[name] = _levels(definitions.get(name, {}), definitions, known)
        return known[name]
    inner = [*node.get("properties", {}).values(), *node.get("anyOf", ()), *filter(None, [node.get("items")])]
    return ("properties" in node) + max((_levels(child, definitions, known) for child in inner), default=0)


def _unwrapped(node: dict[str, Any]) -> dict[str, Any]:
    """Generators write an allOf of one schema to put a description beside a $ref."""
    parts = node.get("allOf")
    if isinstance(parts, list) and len(parts) == 1 and isinstance(parts[0], dict) and "properties" not in node:
        return _unwrapped(parts[0] | {key: value for key, value in node.items() if key != "allOf"})
    return node


def _nullable(node: dict[str, Any]) -> dict[str, Any]:
    null = {"type": "null"}
    if "anyOf" in node:
        return node if null in node["anyOf"] else node | {"anyOf": [*node["anyOf"], null]}
    if "null" in _listed(node.get("type")) and None in node.get("enum", [node.get("const")]):
        return node
    notes = _notes(node)
    return {"anyOf": [{key: value for key, value in node.items() if key not in notes}, null], **notes}


def _notes(node: dict[str, Any]) -> dict[str, Any]:
    return {key: node[key] for key in ("title", "description") if key in node}


def _listed(kind: Any) -> list[str]:
    return [kind] if isinstance(kind, str) else list(kind or ())
