"""Every value that a handler will get, for the person who approves the call. No I/O.

The caller's arguments are only part of that: types fill in defaults, and validators may change what was sent.
"""

import dataclasses
import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal, TypedDict

from pydantic import AliasChoices, BaseModel, RootModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from toolfleet.tools.arguments.paths import Path
from toolfleet.tools.define.outline import Schema, description, required, shapes
from toolfleet.tools.secrets.marking import Secrets
from toolfleet.tools.secrets.redaction import REDACTED, Redaction
from toolfleet_contracts import jsontext

Source = Literal["sent", "default", "computed", "converted", "absent"]

_UNKNOWN: Any = object()
_SCALARS = str, int, float, bool, type(None)
_DEEPEST_NAME = 4


class Parameter(TypedDict):
    name: str
    """Such as `to` or `card.number`."""
    value: Any
    source: Source
    """`computed` is a default that is made anew for each run. `converted` was changed by the tool's validators."""
    description: str
    inside: dict[str, Source]
    """The parts of `value` that were not sent as they are, by JSON Pointer."""


def parameters_of(
    schema: Schema, sent: dict[str, Any], secrets: Secrets | None, bound: Any = _UNKNOWN
) -> list[Parameter]:
    """`bound` is what validation made of the arguments. Without it, only the schema's defaults are known."""
    filling = _Filling(schema, hides=secrets is not None)
    value = filling.fill(sent, bound, schema, ())
    shown = Redaction(secrets, value, jsontext.ANY_DEPTH).arguments if secrets else value
    return list(filling.rows(shown or {}, (), "", "sent"))


def from_descriptor(schema: Schema, shown: dict[str, Any], *, has_secrets: bool) -> list[Parameter]:
    """For arguments that are already redacted. A descriptor does not say which are secret, so any default may be."""
    filling = _Filling(schema, hides=has_secrets, hides_defaults=has_secrets)
    return list(filling.rows(filling.fill(shown, _UNKNOWN, schema, ()), (), "", "sent"))


class _Filling:
    """Adds defaults to the sent arguments, and notes where each value comes from.

    With `hides`, values that the tool's own code makes are not shown, since they may be made from a secret.
    """

    def __init__(self, root: Schema, *, hides: bool, hides_defaults: bool = False) -> None:
        self._root = root
        self._hides = hides
        self._hides_defaults = hides_defaults
        self._sources: dict[Path, Source] = {}
        self._declared: dict[Path, dict[str, str]] = {}
        """The properties of each object that is in no list, with their descriptions."""

    def fill(self, sent: Any, bound: Any, schema: Any, at: Path) -> Any:
        bound = bound.root if isinstance(bound, RootModel) else bound
        if isinstance(sent, dict):
            return self._object(sent, bound, self._shape(sent, bound, schema), at)
        if isinstance(sent, list) and (type(bound) not in (*_SCALARS, list) or _is_list_of_same_length(sent, bound)):
            form = next((one for one in shapes(schema, self._root) if "items" in one or "prefixItems" in one), {})
            first, members = (
                form.get("prefixItems", ()),
                bound if _is_list_of_same_length(sent, bound) else [_UNKNOWN] * len(sent),
            )
            return [
                self.fill(item, member, first[index] if index < len(first) else form.get("items"), (*at, index))
                for index, (item, member) in enumerate(zip(sent, members, strict=True))
            ]
        if type(bound) in (*_SCALARS, list) and bound != sent:
            self._sources[at] = "converted"
            return sent if self._hides else _plain(bound)
        return sent

    def _shape(self, sent: dict[str, Any], bound: Any, schema: Any) -> Schema:
        """Of a union's choices, the one that was meant."""

        def fit(form: Schema) -> tuple[bool, ...]:
            properties = form.get("properties", {})
            fixed = [
                (name, one["const"]) for name, one in properties.items() if isinstance(one, dict) and "const" in one
            ]
            return (
                form.get("title") == type(bound).__name__,
                all(sent.get(name, value) == value for name, value in fixed) and sent.keys() >= set(required(form)),
                sent.keys() <= properties.keys(),
                form.get("type") == "object" or bool(properties),
            )

        return max(shapes(schema, self._root), key=fit)

    def _object(self, sent: dict[str, Any], bound: Any, shape: Schema, at: Path) -> dict[str, Any]:
        properties, members, filled = shape.get("properties", {}), _members(bound) or {}, {}
        if properties and not any(isinstance(step, int) for step in at):
            self._declared[at] = {name: description(shapes(one, self._root)) for name, one in properties.items()}
        for name in {**properties, **sent}:
            schema, member = properties.get(name, shape.get("additionalProperties")), members.get(name, _UNKNOWN)
            if name in sent:
                filled[name] = self.fill(sent[name], member, schema, (*at, name))
            elif (value := self._default(schema, member, (*at, name))) is not _UNKNOWN:
                filled[name] = value
        return filled

    def _default(self, schema: Any, member: Any, at: Path) -> Any:
        stated = next((form["default"] for form in shapes(schema, self._root) if "default" in form), _UNKNOWN)
        if (value := stated if member is _UNKNOWN else _plain(member)) is _UNKNOWN:
            return value
        is_stated = value == stated or (value == REDACTED and stated is not _UNKNOWN)
        self._sources[at] = "default" if is_stated or value in ([], {}) else "computed"
        if value and value is not True and (self._hides_defaults or (self._hides and not is_stated)):
            return REDACTED
        if isinstance(value, dict) and member is not _UNKNOWN:
            self._object(value, _UNKNOWN, self._shape(value, member, schema), at)  # for its descriptions
        return value

    def rows(
        self, value: dict[str, Any], at: Path, prefix: str, source: Source, about: str = ""
    ) -> Iterator[Parameter]:
        declared = self._declared.get(at, {})
        for key in {**declared, **value}:
            path, said = (*at, key), declared.get(key) or about
            name = prefix + (key if key in declared or key.isidentifier() else jsontext.dumps(key).decode())
            own = self._sources.get(path, source) if key in value else "absent"
            member = value.get(key)
            if isinstance(member, dict) and member and path in self._declared and len(path) < _DEEPEST_NAME:
                yield from self.rows(member, path, f"{name}.", own, said)
            else:
                inside = dict(self._inside(member, path, len(path)))
                yield Parameter(name=name, value=member, source=own, description=said, inside=inside)

    def _inside(self, value: Any, at: Path, start: int) -> Iterator[tuple[str, Source]]:
        if isinstance(value, dict | list):
            for step, member in value.items() if isinstance(value, dict) else enumerate(value):
                if source := self._sources.get(path := (*at, step)):
                    yield jsontext.pointer(path[start:]), source
                else:
                    yield from self._inside(member, path, start)


def _is_list_of_same_length(sent: list[Any], bound: Any) -> bool:
    return isinstance(bound, list | tuple) and len(bound) == len(sent)


def _members(bound: Any) -> dict[Any, Any] | None:
    """An object's fields, by the names that a caller uses."""
    if isinstance(bound, BaseModel):
        fields = type(bound).model_fields
        return {_alias(name, fields[name].validation_alias if name in fields else None): one for name, one in bound}
    if dataclasses.is_dataclass(bound) and not isinstance(bound, type):
        return {field.name: getattr(bound, field.name, None) for field in dataclasses.fields(bound)}
    return bound if isinstance(bound, dict) else None


def _alias(name: str, alias: Any) -> str:
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)


def _plain(bound: Any) -> Any:
    """As JSON. What has no JSON form is named by its type, since its repr could show anything."""
    if isinstance(bound, SecretStr | SecretBytes | Secret):
        return REDACTED
    if isinstance(bound, RootModel):
        return _plain(bound.root)
    if isinstance(bound, BaseModel | dict):
        return {str(_plain(name)): _plain(member) for name, member in (_members(bound) or {}).items()}
    if isinstance(bound, list | tuple | set | frozenset):
        return list(map(_plain, bound))
    if isinstance(bound, float) and not math.isfinite(bound):
        return str(bound)
    with suppress(ValueError):
        if not isinstance(bound, Iterator):  # reading it here would use it up before the handler runs
            return to_jsonable_python(bound)
    return f"<{type(bound).__name__}>"
