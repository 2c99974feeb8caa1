"""Which of a tool's arguments are secret, read from its option and its schema. No I/O."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from toolfleet.tools.errors import DefinitionError
from toolfleet_contracts import jsontext
from toolfleet_contracts.schemas import resolve

ANY_KEY = "*"
_LONGEST_HEADER = 4000
_SAME_PLACE = ("allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems", "additionalItems", "contains")

Path = tuple[str, ...]
Shape = dict[str, "Shape"] | bool
"""Which values are secret, such as `{"amount": False, "card": {"number": True}}`. A list has its items' shape."""


@dataclass(frozen=True)
class Secrets:
    shape: dict[str, Shape]
    names: frozenset[str] = frozenset()
    """Keys that are secret wherever they turn up, in the form that `plain` gives."""

    @cached_property
    def mention(self) -> re.Pattern[str]:
        """Finds one of `names` used as a key inside a text."""
        names = "|".join("[-_ ]?".join(map(re.escape, name)) for name in self.names if name)
        return re.compile(rf"""(?:{names})(?:\\*["']\s*[:=]|=)""" if names else "(?!)", re.IGNORECASE)

    def to_header(self) -> str:
        text = jsontext.dumps({"shape": self.shape, "names": sorted(self.names)}).decode()
        return text if len(text) <= _LONGEST_HEADER else EVERYTHING.to_header()

    @classmethod
    def from_header(cls, text: str) -> Self:
        try:
            fields = jsontext.loads(text)
            return cls(dict(fields["shape"]), frozenset(map(str, fields["names"])))
        except (ValueError, TypeError, KeyError):
            return cls({})


EVERYTHING = Secrets({})
"""For arguments that may have been meant for any tool. No key is declared, so no value is shown."""


def plain(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def find_secrets(
    option: str | Sequence[str] | None, schema: dict[str, Any], fixed: Collection[str] = ()
) -> Secrets | None:
    """None for a tool that has no secrets. The `fixed` keywords of a partial never travel, so they need no hiding."""
    named = [option] if isinstance(option, str) else [] if option is None else option
    if not isinstance(named, list | tuple) or not all(isinstance(name, str) for name in named):
        raise DefinitionError(f'secret is {option!r}; use a list such as ["password", "/card/number"]')
    named = [name for name in named if name.removeprefix("/").partition("/")[0] not in fixed]
    if not named and not re.search(rb'"writeOnly":true|"format":"password"', jsontext.dumps(schema)):
        return None
    places = list(_places(schema, schema, (), ()))
    declared = dict.fromkeys(path for path, _ in places if path)
    secret = {path for path, mark in places if mark == "secret"}
    if () in secret:
        return EVERYTHING
    for name in named:
        secret |= _paths_named(name, list(declared))
    if not secret:
        return None
    names = {_name(path) for path in secret}
    if not any(mark == "recurs" for _, mark in places):  # in a recursive schema, deep secrets are found only by name
        names -= {_name(path) for path in declared if not any(path[: len(s)] == s for s in secret)}
    return Secrets(_shape((), list(declared), secret), frozenset(names))


def _name(path: Path) -> str:
    return plain(next((step for step in reversed(path) if step != ANY_KEY), ""))


def _paths_named(name: str, declared: list[Path]) -> set[Path]:
    def keys(path: Path) -> Path:
        return tuple(step for step in path if step != ANY_KEY)

    if name.startswith("/"):
        found = {path for path in declared if keys(path) == keys(jsontext.pointer_steps(name))}
    else:
        found = {path for path in declared if path[-1] == name}
    if not found:
        known = ", ".join(map(jsontext.pointer, declared[:40])) or "(the schema declares none)"
        raise DefinitionError(f"secret names {name!r}, which is not an argument; use one of: {known}")
    return found


def _shape(at: Path, declared: list[Path], secret: set[Path]) -> dict[str, Shape]:
    shape: dict[str, Shape] = {}
    for path in (path for path in declared if path[:-1] == at):
        if path in secret:
            shape[path[-1]] = True
        elif any(other[: len(path)] == path for other in secret):
            shape[path[-1]] = _shape(path, declared, secret)
        elif path[-1] != ANY_KEY:
            shape[path[-1]] = False
    return shape


def _places(schema: Any, root: dict[str, Any], at: Path, refs: tuple[str, ...]) -> Iterator[tuple[Path, str]]:
    """Each place that a schema declares, marked "secret", "recurs" or not at all."""
    if isinstance(schema, list):
        for part in schema:
            yield from _places(part, root, at, refs)
        return
    yield at, ""
    if not isinstance(schema, dict):
        return
    if schema.get("writeOnly") is True or schema.get("format") == "password":
        yield at, "secret"
    if ref := schema.get("$ref") or schema.get("$dynamicRef"):
        if ref in refs:
            yield at, "recurs"
        elif (target := resolve(ref, root)) is None:
            yield at, "secret"  # the reference cannot be followed, so assume the worst
        else:
            yield from _places(target, root, at, (*refs, ref))
    yield from _places([schema[word] for word in _SAME_PLACE if word in schema], root, at, refs)
    yield from _places(list(schema.get("dependentSchemas", {}).values()), root, at, refs)
    for name, part in schema.get("properties", {}).items():
        yield from _places(part, root, (*at, name), refs)
    others = [schema.get("additionalProperties"), schema.get("unevaluatedProperties")]
    others += schema.get("patternProperties", {}).values()
    yield from _places([part for part in others if isinstance(part, dict)], root, (*at, ANY_KEY), refs)
