"""Finding places inside a call's arguments or a schema. No I/O."""

import dataclasses
from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from pydantic import BaseModel

Path = tuple[str | int, ...]
"""The keys and indexes that lead to a value, such as `("items", 0, "sku")`."""


def value_at(value: Any, path: Path) -> Any:
    for step in path:
        value = value[step]
    return value


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each value that is not a container, with its path. Models and dataclasses count as containers."""
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, step))
    else:
        yield path, value


def pointer_steps(pointer: str) -> tuple[str, ...]:
    return tuple(step.replace("~1", "/").replace("~0", "~") for step in pointer.split("/")[1:])


def resolve(ref: str, root: Any) -> Any:
    """The part of a schema that a `$ref` points at, or None unless it is a JSON Pointer into `root`."""
    if ref != "#" and not ref.startswith("#/"):
        return None
    try:
        for step in pointer_steps(unquote(ref)):
            root = root[int(step) if isinstance(root, list) else step]
    except (LookupError, ValueError, TypeError):
        return None
    return root
